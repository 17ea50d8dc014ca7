"""Two methods of your own, in one file outside the package.

cocge train DATA --out RUN --import examples/own_method.py --model translation
cocge train TABLE --factors colour,article,gender --out RUN --import examples/own_method.py --model prototypes
cocge evaluate RUN --import examples/own_method.py
"""

from collections.abc import Callable
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from cocge_pyg import CompositionSpace
from cocge_pyg.models import CompositionModel, SeparableScores, register_model


@register_model("translation", lr=3e-3)
class Translation(CompositionModel):
    """A pair is its object's vector, moved by its state's. An image belongs to the nearest pair."""

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        embedding: Annotated[int, Field(gt=0)] = 64,
        norm: Literal["L1", "L2"] = "L2",
    ) -> None:
        super().__init__(space)
        self.power = 1 if norm == "L1" else 2
        self.head = nn.Sequential(nn.LayerNorm(feature_dim), nn.Linear(feature_dim, embedding))
        self.states, self.objects = (nn.Parameter(0.1 * torch.randn(count, embedding)) for count in space.shape)

    def scorer(self, features: Tensor) -> Callable[[Tensor], Tensor]:
        images = self.head(features)

        def score(ids: Tensor) -> Tensor:
            states, objects = self.space.factorize(ids)
            return -torch.cdist(images, self.states[states] + self.objects[objects], self.power)

        return score

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self(features, self.seen_ids), self.seen_position(labels))


@register_model("prototypes", lr=3e-3)
class Prototypes(CompositionModel):
    """Each name has a prototype, and a combination scores the sum of its names' cosines with the image.

    Such a sum is separable, so the package finds the best combinations and the exact loss without forming the grid.
    """

    takes_any_labels = True

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        embedding: Annotated[int, Field(gt=0)] = 64,
        temperature: Annotated[float, Field(gt=0)] = 0.1,
    ) -> None:
        super().__init__(space)
        self.temperature = temperature
        self.head = nn.Sequential(nn.BatchNorm1d(feature_dim), nn.Linear(feature_dim, embedding))
        self.prototypes = nn.ParameterList(0.1 * torch.randn(count, embedding) for count in space.shape)

    def scorer(self, features: Tensor) -> SeparableScores:
        images = F.normalize(self.head(features), dim=1) / self.temperature
        return SeparableScores(self.space, [images @ F.normalize(names, dim=1).T for names in self.prototypes])

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.scorer(features).cross_entropy(labels)
