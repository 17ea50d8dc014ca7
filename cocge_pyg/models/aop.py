"""Attributes as Operators (Nagarajan and Grauman, ECCV 2018)."""

from typing import Any

import torch
from torch import Tensor, nn

from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.parts import (
    distance,
    negative_squared_distances,
    other_index,
    primitive_cross_entropy,
    trainable,
    triplet,
)
from cocge_pyg.models.registry import register_model
from cocge_pyg.utils.typed import NonNegativeFloat


@register_model("aop", batch_size=512)
class AttributesAsOperators(CompositionModel):
    """A state is a matrix that acts on an object's trainable word. The score is -distance^2.

    The second state of the commutation and inverse terms comes from training pairs alone.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.

    Args:
        auxiliary_weight, commutation_weight, inverse_weight, antonym_weight: Of the terms beside the triplet loss.
        antonyms: Opposite states, such as ``{"old": "new"}``; each entry holds both ways.
    """

    opposite: Tensor

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        auxiliary_weight: NonNegativeFloat = 1.0,
        commutation_weight: NonNegativeFloat = 1.0,
        inverse_weight: NonNegativeFloat = 1.0,
        antonym_weight: NonNegativeFloat = 1.0,
        antonyms: dict[str, str] | None = None,
    ) -> None:
        super().__init__(space)
        width = object_features.shape[1]
        self.auxiliary, self.commutation, self.inverse = auxiliary_weight, commutation_weight, inverse_weight
        self.antonym = antonym_weight if antonyms else 0.0
        self.head = nn.Sequential(nn.Linear(feature_dim, width), nn.ReLU())
        self.objects = trainable(object_features)
        self.operators = nn.Parameter(torch.eye(width).repeat(len(space.states), 1, 1))
        self.state_head, self.object_head = (nn.Linear(width, count) for count in space.shape)
        opposite = torch.full((len(space.states),), -1)
        for names in (antonyms or {}).items():
            for stranger in set(names) - set(space.states):
                raise CocgeError(unknown("state in antonyms", stranger, space.states))
            first, second = map(space.states.index, names)
            opposite[first], opposite[second] = second, first
        self.register_constant("opposite", opposite)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        x, operators = self.head(features), self.operators.unbind()
        (s, o), negatives = self.space.factorize(labels), other_index(self.seen_position(labels), len(self.seen_ids))
        t, v = self._other_state(s, o), self.objects.index_select(0, o)
        pair, other = _operate(operators, s, v), _operate(operators, t, v)
        loss = triplet(x, pair, self._embed(operators, self.seen_ids[negatives]))
        auxiliary = primitive_cross_entropy(self.space, self.state_head(pair), self.object_head(pair), labels)
        commutation = distance(_operate(operators, s, other), _operate(operators, t, pair)).square().mean()
        loss = loss + self.auxiliary * auxiliary + self.commutation * commutation
        if self.inverse or self.antonym:
            bare = _operate(operators, s, x, inverse=True)
            loss = loss + self.inverse * triplet(_operate(operators, t, bare), other, pair)
            if self.antonym:
                gap = distance(_operate(operators, self.opposite[s].clamp(min=0), x), bare).square()
                loss = loss + self.antonym * (gap * (self.opposite[s] >= 0)).mean()
        return loss

    def scorer(self, features: Tensor) -> Scorer:
        images, operators = self.head(features), self.operators.unbind()
        return lambda ids: negative_squared_distances(images, self._embed(operators, ids))

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        others = [weight for weight in self.parameters() if weight is not self.operators]
        return [{"params": others, "lr": lr}, {"params": [self.operators], "lr": lr / 10}]

    def _embed(self, operators: tuple[Tensor, ...], ids: Tensor) -> Tensor:
        states, objects = self.space.factorize(ids)
        return _operate(operators, states, self.objects.index_select(0, objects))

    def _other_state(self, states: Tensor, objects: Tensor) -> Tensor:
        """Another state that is seen with the object, or any other if there is none."""
        seen_with = self.seen_mask.view(self.space.shape).T[objects]
        return (torch.rand(seen_with.shape, device=states.device) + seen_with).scatter(1, states[:, None], -1).argmax(1)


def _operate(operators: tuple[Tensor, ...], states: Tensor, vectors: Tensor, inverse: bool = False) -> Tensor:
    """``relu(M_s v)`` row by row. Grouping by state spares a copy of a matrix for each row."""
    ordered, order = states.sort(stable=True)
    present, counts = ordered.unique_consecutive(return_counts=True)
    groups = zip(present.tolist(), vectors.index_select(0, order).split(counts.tolist()), strict=True)
    parts = [
        torch.linalg.solve(operators[s], rows.T.to(operators[s].dtype)).T if inverse else rows @ operators[s].T
        for s, rows in groups
    ]
    return torch.cat(parts).index_select(0, order.argsort()).relu()
