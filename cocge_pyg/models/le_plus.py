"""LabelEmbed+ (Nagarajan and Grauman, ECCV 2018, after Misra, Gupta and Hebert, CVPR 2017)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.parts import negative_squared_distances, other_index, trainable, triplet
from cocge_pyg.models.registry import register_model
from cocge_pyg.utils.typed import PositiveInt


@register_model("le-plus", batch_size=512)
class LabelEmbedPlus(CompositionModel):
    """A small network embeds a pair's two trainable words. A triplet loss trains it; the score is -distance^2.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.
    """

    primitive_tensors: Mapping[str, str] = {"states": "state", "objects": "object"}

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        embedding: PositiveInt = 300,
    ) -> None:
        super().__init__(space)
        self.states, self.objects = trainable(state_features), trainable(object_features)
        both = 2 * state_features.shape[1]
        self.head = nn.Sequential(nn.Linear(feature_dim, embedding), nn.ReLU())
        self.compose = nn.Sequential(nn.Linear(both, both), nn.ReLU(), nn.Linear(both, embedding), nn.ReLU())

    def embed_pairs(self, ids: Tensor) -> Tensor:
        """The embeddings ``[T, D]`` of the pair ids ``ids [T]``."""
        states, objects = self.space.factorize(ids)
        z: Tensor = self.compose(
            torch.cat([self.states.index_select(0, states), self.objects.index_select(0, objects)], 1)
        )
        return z

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        position = self.seen_position(labels)
        wanted = torch.cat([position, other_index(position, len(self.seen_ids))])
        if len(self.seen_ids) < len(wanted):
            pairs = self.embed_pairs(self.seen_ids).index_select(0, wanted)
        else:
            pairs = self.embed_pairs(self.seen_ids[wanted])
        positive, negative = pairs.chunk(2)
        return triplet(self.head(features), positive, negative)

    def scorer(self, features: Tensor) -> Scorer:
        images = self.head(features)
        return lambda ids: negative_squared_distances(images, self.embed_pairs(ids))
