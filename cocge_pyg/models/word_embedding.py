"""The baselines of the Co-CGE paper's Table III that have words but no graph."""

from collections.abc import Mapping
from typing import Literal

import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.registry import register_model


@register_model("word-embedding")
class WordEmbedding(CompositionModel):
    """The dot product of a linear map of the image with the ``mean`` or the ``concat`` of a pair's fixed words.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.
    """

    primitive_tensors: Mapping[str, str] = {"states": "state", "objects": "object"}
    states: Tensor
    objects: Tensor

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        combine: Literal["mean", "concat"] = "mean",
    ) -> None:
        super().__init__(space)
        states, objects, width = state_features.detach(), object_features.detach(), state_features.shape[1]
        # Either way a pair's vector is a sum of two, so its score is too.
        self.register_buffer("states", states / 2 if combine == "mean" else F.pad(states, (0, width)))
        self.register_buffer("objects", objects / 2 if combine == "mean" else F.pad(objects, (width, 0)))
        self.head = nn.Linear(feature_dim, self.states.shape[1])

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        return F.cross_entropy(self(features, self.seen_ids), self.seen_position(labels))

    def scorer(self, features: Tensor) -> Scorer:
        images: Tensor = self.head(features)
        by_state, by_object = images @ self.states.T, images @ self.objects.T

        def score(ids: Tensor) -> Tensor:
            states, objects = self.space.factorize(ids)
            return by_state.index_select(1, states) + by_object.index_select(1, objects)

        return score
