"""Pieces that several models share, and that a model of your own may use."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace

__all__ = [
    "directions_from_mean",
    "distance",
    "negative_squared_distances",
    "other_index",
    "primitive_cross_entropy",
    "product_scorer",
    "trainable",
    "triplet",
]


def trainable(words: Tensor) -> nn.Parameter:
    """A copy of the word vectors ``words`` that the optimiser may change."""
    return nn.Parameter(words.detach().clone())


def directions_from_mean(words: Tensor, known: Tensor) -> Tensor:
    """Unit vectors that point from the mean of the rows ``known [K]`` to each row of ``words [N, F]``.

    The names of one factor, such as all colours, have much in common. This keeps only what tells them apart.
    """
    return F.normalize(words - words[known].mean(dim=0), dim=1)


def seen_counts(space: CompositionSpace, labels: Tensor) -> Tensor:
    """``[K]``: how many of the pair ids ``labels [N]`` show each of ``space.seen_ids``."""
    return torch.bincount(torch.searchsorted(space.seen_ids, labels.cpu()), minlength=len(space.seen_ids))


def distance(first: Tensor, second: Tensor) -> Tensor:
    """The Euclidean distance between ``first`` and ``second``, along the last axis."""
    length: Tensor = torch.linalg.vector_norm(first - second, dim=-1)
    return length


def triplet(anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 0.5) -> Tensor:
    """The hinge loss that wants each ``anchor`` nearer to its ``positive`` than its ``negative``, by ``margin``."""
    return (distance(anchor, positive) - distance(anchor, negative) + margin).relu().mean()


def negative_squared_distances(images: Tensor, pairs: Tensor) -> Tensor:
    """Scores ``[B, T]``: minus the squared distance between each of ``images [B, D]`` and each of ``pairs [T, D]``."""
    return torch.addmm(-pairs.square().sum(dim=1), images, pairs.T, alpha=2) - images.square().sum(dim=1, keepdim=True)


def other_index(index: Tensor, count: int) -> Tensor:
    """For each entry of ``index``, a uniform draw from the other numbers below ``count``: a negative example."""
    return (index + torch.randint_like(index, 1, max(2, count))) % count


def product_scorer(space: CompositionSpace, state_logits: Tensor, object_logits: Tensor) -> Scorer:
    """A scorer that gives p(state) p(object), from ``state_logits [B, S]`` and ``object_logits [B, O]``."""
    by_state, by_object = state_logits.softmax(dim=1), object_logits.softmax(dim=1)

    def score(ids: Tensor) -> Tensor:
        states, objects = space.factorize(ids)
        return by_state.index_select(1, states) * by_object.index_select(1, objects)

    return score


def primitive_cross_entropy(
    space: CompositionSpace, state_logits: Tensor, object_logits: Tensor, labels: Tensor
) -> Tensor:
    """The cross-entropy of ``state_logits [B, S]`` plus that of ``object_logits [B, O]``, for pair ids ``labels``."""
    states, objects = space.factorize(labels)
    return F.cross_entropy(state_logits, states) + F.cross_entropy(object_logits, objects)
