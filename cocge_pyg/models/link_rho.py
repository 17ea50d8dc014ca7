"""Link prediction as the feasibility of the paper's models."""

from typing import Literal

from torch import Tensor

from cocge_pyg.core.links import estimate_feasibility
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.parts import seen_counts

RhoSource = Literal["embeddings", "links"]


class LinkRho:
    """Estimates rho once, when it is first needed, from the word vectors as they were before training."""

    def __init__(self, space: CompositionSpace, state_features: Tensor, object_features: Tensor) -> None:
        self._space, self._words = space, (state_features.detach().clone(), object_features.detach().clone())
        self._counts: Tensor | None = None
        self._rho: Tensor | None = None

    def observe(self, labels: Tensor) -> None:
        self._counts, self._rho = seen_counts(self._space, labels), None

    def __call__(self) -> Tensor:
        if self._rho is None:
            self._rho = estimate_feasibility(self._space, *self._words, self._counts)
        return self._rho
