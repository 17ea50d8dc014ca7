"""Task-driven modular networks (Purushwalkam, Nickel, Gupta and Ranzato, ICCV 2019)."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.parts import trainable
from cocge_pyg.models.registry import register_model
from cocge_pyg.utils.typed import Count, PositiveInt

_TILE_VALUES = 2**21


@register_model("tmn", batch_size=256, lr=1e-3)
class TMN(CompositionModel):
    """One network of small modules scores an image against a pair, and the pair's words set its wiring.

    Activations are ``[pairs, modules x width, images]``: then a gate is a batched product, and a layer of
    modules is one grouped convolution.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.

    Args:
        negatives: Other seen pairs in each image's softmax; 0 takes them all.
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
        modules: PositiveInt = 24,
        width: PositiveInt = 16,
        negatives: Count = 600,
    ) -> None:
        super().__init__(space)
        self.count, self.width, self.negatives = modules, width, negatives or len(space.seen_ids)
        self.states, self.objects = trainable(state_features), trainable(object_features)
        channels = modules * width
        self.first = nn.Sequential(nn.Linear(feature_dim, channels), nn.BatchNorm1d(channels), nn.ReLU())
        self.second, self.third = (
            nn.Sequential(
                nn.BatchNorm1d(channels),
                nn.Conv1d(channels, channels, 1, groups=modules),
                nn.BatchNorm1d(channels),
                nn.ReLU(inplace=True),
            )
            for _ in range(2)
        )
        self.output = nn.Sequential(nn.BatchNorm1d(width), nn.Conv1d(width, 1, 1))
        reader = nn.Linear(2 * state_features.shape[1], 64, bias=False)
        logits = nn.Linear(64, (2 * modules + 1) * modules, bias=False)
        nn.init.normal_(reader.weight, std=0.1)
        nn.init.zeros_(logits.weight)
        self.gate_network = nn.Sequential(reader, nn.BatchNorm1d(64), nn.ReLU(), logits)

    def gates(self, ids: Tensor) -> Tensor:
        """``[T, 2M + 1, M]``: the weights of the inputs of layer 2's modules, layer 3's, and the output."""
        states, objects = self.space.factorize(ids)
        words = torch.cat([self.states.index_select(0, states), self.objects.index_select(0, objects)], dim=1)
        logits: Tensor = self.gate_network(words)
        return logits.view(len(ids), -1, self.count).softmax(dim=2)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        hidden, gates, position = self.first(features), self.gates(self.seen_ids), self.seen_position(labels)
        if len(self.seen_ids) - 1 <= self.negatives:
            return F.cross_entropy(self._all_against_all(hidden, gates), position)
        # Each image's label sorts first, and a uniform draw of the others after it.
        order = torch.rand(len(labels), len(gates), device=labels.device).scatter(1, position[:, None], 2)
        chosen = gates.index_select(0, order.topk(self.negatives + 1).indices.flatten())
        mixed = chosen[:, : self.count].reshape(len(labels), -1, self.count) @ hidden.view(-1, self.count, self.width)
        scores = self._rest(mixed.view(len(chosen), self.count, self.width), chosen)
        return F.cross_entropy(scores.view(len(labels), -1), torch.zeros_like(labels))

    def scorer(self, features: Tensor) -> Scorer:
        cells = max(1, _TILE_VALUES // (self.count * self.width))
        image_tiles = self.first(features).split(min(256, cells))

        def score(ids: Tensor) -> Tensor:
            pair_tiles = self.gates(ids).split(cells // len(image_tiles[0]))
            return torch.cat(
                [torch.cat([self._all_against_all(tile, gates) for gates in pair_tiles], 1) for tile in image_tiles]
            )

        return score

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        gating = [self.states, self.objects, *self.gate_network.parameters()]
        scoring = [w for part in (self.first, self.second, self.third, self.output) for w in part.parameters()]
        return [{"params": scoring, "lr": lr}, {"params": gating, "lr": 10 * lr}]

    def step_bytes(self, batch_size: int) -> tuple[int, str]:
        per_cell = 12 * self.count * self.width + 4 * self.count**2
        return 4 * batch_size * min(len(self.seen_ids), self.negatives + 1) * per_cell, "Lower batch_size or negatives."

    def _all_against_all(self, hidden: Tensor, gates: Tensor) -> Tensor:
        """``[B, M x W]``, ``[T, 2M + 1, M]`` -> ``[B, T]``."""
        return self._rest(gates[:, : self.count] @ hidden.T.reshape(self.count, -1), gates).T

    def _rest(self, mixed: Tensor, gates: Tensor) -> Tensor:
        """Layer 2's inputs ``[T, M, W x B]`` -> scores ``[T, B]``."""
        by_channel = len(gates), self.count * self.width, -1
        hidden = self.second(mixed.reshape(by_channel)).reshape(mixed.shape)
        hidden = self.third((gates[:, self.count : -1] @ hidden).view(by_channel)).reshape(mixed.shape)
        scores: Tensor = self.output((gates[:, -1:] @ hidden).view(len(gates), self.width, -1))
        return scores[:, 0]
