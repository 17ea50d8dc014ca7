"""SymNet (Li, Xu, Mao and Lu, CVPR 2020)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.parts import distance, other_index, product_scorer, triplet
from cocge_pyg.models.registry import register_model
from cocge_pyg.nn.dropout import Dropout
from cocge_pyg.utils.typed import NonNegativeFloat, PositiveInt

_TILE_CELLS = 4096


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), Dropout(0.5), nn.Linear(hidden, outputs))


class _Transform(nn.Module):
    """Adds or removes a state. Embeddings ``[..., D]`` broadcast against words ``[..., F]``."""

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.attention = _mlp(words, 512, width)
        self.mix = nn.Linear(width + words, 768)
        self.rest = nn.Sequential(nn.ReLU(), Dropout(0.5), nn.Linear(768, width))

    def forward(self, x: Tensor, words: Tensor) -> Tensor:
        # The map of the concatenation, as two: the words' half is shared by all images.
        for_x, for_words = self.mix.weight.split([x.shape[-1], words.shape[-1]], dim=1)
        gated = x * (1 + self.attention(words).sigmoid())
        moved: Tensor = self.rest(F.linear(gated, for_x) + F.linear(words, for_words, self.mix.bias))
        return moved


@register_model("symnet", batch_size=512)
class SymNet(CompositionModel):
    """An image has the state whose removal moves it far, and whose addition does not.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.

    Args:
        object_weight, symmetry_weight, axiom_weight, triplet_weight: Of the terms added to the states' loss.
    """

    words: Tensor

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        embedding: PositiveInt = 300,
        object_weight: NonNegativeFloat = 1.0,
        symmetry_weight: NonNegativeFloat = 0.01,
        axiom_weight: NonNegativeFloat = 0.03,
        triplet_weight: NonNegativeFloat = 0.5,
    ) -> None:
        super().__init__(space)
        self.term_weights = (1.0, object_weight, symmetry_weight, axiom_weight, triplet_weight)
        self.register_buffer("words", state_features.detach().clone())
        self.head = nn.Linear(feature_dim, embedding)
        self.add, self.remove = (_Transform(state_features.shape[1], embedding) for _ in range(2))
        self.state_head, self.object_head = (_mlp(embedding, 512, count) for count in space.shape)

    def moving_distances(self, x: Tensor) -> Tensor:
        """``[B, D]`` -> ``[B, S]``."""
        x = x[:, None]
        return distance(x, self.remove(x, self.words)) - distance(x, self.add(x, self.words))

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        x, (states, objects) = self.head(features), self.space.factorize(labels)
        s, t = self.words[states], self.words[other_index(states, len(self.words))]
        add, remove = self.add, self.remove
        plus_s, minus_s, plus_t, minus_t = add(x, s), remove(x, s), add(x, t), remove(x, t)

        # -log(1 - p(s)), from the other states' logits, which stays finite where p(s) rounds to 1.
        logits = self.state_head(minus_s)
        others = logits.scatter(1, states[:, None], -math.inf) if len(self.words) > 1 else logits
        gone = (logits.logsumexp(dim=1) - others.logsumexp(dim=1)).mean()
        axioms = [
            (remove(plus_s, s), minus_s),
            (add(minus_t, t), plus_t),
            (add(minus_s, s), x),
            (remove(plus_t, t), x),
            (remove(plus_s, t), add(minus_t, s)),
        ]
        terms = [
            F.cross_entropy(self.state_head(x), states) + F.cross_entropy(self.moving_distances(x), states) + gone,
            3 * F.cross_entropy(self.object_head(torch.cat([x, minus_s, plus_t])), objects.repeat(3)),
            (distance(plus_s, x) + distance(minus_t, x)).mean(),
            torch.stack([distance(*sides).mean() for sides in axioms]).sum(),
            triplet(x, plus_s, minus_s) + triplet(x, minus_t, plus_t),
        ]
        return torch.stack([weight * term for weight, term in zip(self.term_weights, terms, strict=True)]).sum()

    def scorer(self, features: Tensor) -> Scorer:
        x = self.head(features)
        moved = torch.cat([self.moving_distances(part) for part in x.split(max(1, _TILE_CELLS // len(self.words)))])
        return product_scorer(self.space, moved, self.object_head(x))

    def step_bytes(self, batch_size: int) -> tuple[int, str]:
        return 4 * batch_size * len(self.words) * 8 * (768 + self.head.out_features), "Lower batch_size."
