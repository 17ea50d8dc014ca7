"""A method of your own, in one file outside the package.

cocge train DATA --out RUN --import examples/own_method.py --model translation
cocge evaluate RUN --import examples/own_method.py
"""

from collections.abc import Callable
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from cocge_pyg import CompositionSpace
from cocge_pyg.models import CompositionModel, register_model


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
