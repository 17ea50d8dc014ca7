"""Co-CGE as an optional part of another model."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from cocge_pyg.core.knowledge import Knowledge
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.cocge import CoCGE

_WORD_LENGTH = 4.0


class CosineBranch(CoCGE):
    """It projects that model's hidden layer, which is ``width`` wide. The names' vectors have unit length."""

    _gets_embeddings: ClassVar = True

    def __init__(
        self, space: CompositionSpace, states: Tensor, objects: Tensor, width: int, settings: Mapping[str, Any]
    ) -> None:
        # Runs do not store these, so they must not follow Co-CGE's defaults.
        fixed: dict[str, Any] = {"dropout": 0.5, "dropout_on": "primitives", "rho_mix": "mean", "similarity": "cosine"}
        super().__init__(
            space, _WORD_LENGTH * states, _WORD_LENGTH * objects, settings["embedding"], **fixed, **settings
        )
        self.head = nn.Sequential(nn.Linear(width, settings["embedding"]))

    def take_related(self, knowledge: Knowledge) -> None:
        self.graph.set_extra_edges(knowledge.edges(self.space))
