"""Compositional zero-shot learning with Co-CGE, on PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cocge_pyg.checkpoint import Checkpoint
    from cocge_pyg.config import Config
    from cocge_pyg.errors import CocgeError
    from cocge_pyg.evaluation import Evaluation, evaluate, evaluate_model
    from cocge_pyg.fitting import fit
    from cocge_pyg.graph import (
        AddEdges,
        ApplyFeasibility,
        EdgeType,
        EdgeWeights,
        NodeType,
        build_graph,
        to_heterogeneous,
    )
    from cocge_pyg.inspection import Inspection, inspect_data
    from cocge_pyg.knowledge import Knowledge
    from cocge_pyg.metrics import CompositionMetric, Curve, Metrics
    from cocge_pyg.models import CoCGE
    from cocge_pyg.nn import Execution, GCNEncoder
    from cocge_pyg.predictor import Choice, Match, Prediction, Predictor
    from cocge_pyg.report import write_report
    from cocge_pyg.rho import feasibility, hard_mask
    from cocge_pyg.space import CompositionSpace
    from cocge_pyg.training import TrainingResult, train
    from cocge_pyg.zero_shot import evaluate_zero_shot

__version__ = "0.1.0"

__all__ = [
    "AddEdges",
    "ApplyFeasibility",
    "Checkpoint",
    "Choice",
    "CoCGE",
    "CocgeError",
    "CompositionMetric",
    "CompositionSpace",
    "Config",
    "Curve",
    "EdgeType",
    "EdgeWeights",
    "Evaluation",
    "Execution",
    "GCNEncoder",
    "Inspection",
    "Knowledge",
    "Match",
    "Metrics",
    "NodeType",
    "Prediction",
    "Predictor",
    "TrainingResult",
    "build_graph",
    "evaluate",
    "evaluate_model",
    "evaluate_zero_shot",
    "feasibility",
    "fit",
    "hard_mask",
    "inspect_data",
    "to_heterogeneous",
    "train",
    "write_report",
]

# From the lightest up. Names load on first use, so that `cocge --help` need not wait for torch.
_HOMES = (
    "errors",
    "space",
    "rho",
    "metrics",
    "graph",
    "knowledge",
    "nn",
    "models",
    "config",
    "checkpoint",
    "evaluation",
    "training",
    "inspection",
    "predictor",
    "fitting",
    "report",
    "zero_shot",
)


def __getattr__(name: str) -> Any:
    if name in ("captioning", "cli", "models", "nn"):
        return import_module(f"{__name__}.{name}")
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
