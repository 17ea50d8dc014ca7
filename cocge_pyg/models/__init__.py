"""One file for each method, and the registry that names them."""

from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.cocge import CoCGE
from cocge_pyg.models.registry import create_model, list_models, model_options, register_model

__all__ = ["CoCGE", "CompositionModel", "create_model", "list_models", "model_options", "register_model"]
