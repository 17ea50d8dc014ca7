"""One file for each method, and the registry that names them."""

from cocge_pyg.core.candidates import Candidates
from cocge_pyg.core.scores import Scores
from cocge_pyg.core.separable_scores import SeparableScores
from cocge_pyg.core.tree import PriorTree
from cocge_pyg.models.aop import AttributesAsOperators
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.cge import CGE
from cocge_pyg.models.cocge import CoCGE
from cocge_pyg.models.cocge_cw import ClosedCoCGE
from cocge_pyg.models.cocge_plus import CoCGEPlus
from cocge_pyg.models.cocge_prior import CoCGEPrior
from cocge_pyg.models.compcos import ClosedCompCos, CompCos
from cocge_pyg.models.graph_model import GraphModel
from cocge_pyg.models.kg_sp import KGSP
from cocge_pyg.models.le_plus import LabelEmbedPlus
from cocge_pyg.models.margins import Margins
from cocge_pyg.models.registry import create_model, list_models, model_options, register_model
from cocge_pyg.models.symnet import SymNet
from cocge_pyg.models.tmn import TMN
from cocge_pyg.models.visual_product import VisualProduct
from cocge_pyg.models.word_embedding import WordEmbedding

__all__ = [
    "CGE",
    "KGSP",
    "TMN",
    "AttributesAsOperators",
    "Candidates",
    "ClosedCoCGE",
    "ClosedCompCos",
    "CoCGE",
    "CoCGEPlus",
    "CoCGEPrior",
    "CompCos",
    "CompositionModel",
    "GraphModel",
    "LabelEmbedPlus",
    "Margins",
    "PriorTree",
    "Scores",
    "SeparableScores",
    "SymNet",
    "VisualProduct",
    "WordEmbedding",
    "create_model",
    "list_models",
    "model_options",
    "register_model",
]
