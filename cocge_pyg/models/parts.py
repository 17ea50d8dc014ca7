"""Pieces that several models share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.nn.embedder import Scorer


def trainable(words: Tensor) -> nn.Parameter:
    return nn.Parameter(words.detach().clone())


def directions_from_mean(words: Tensor, known: Tensor) -> Tensor:
    """Unit vectors ``[N, F]`` from the mean of the rows ``known [K]``. The names of one factor share all else."""
    return F.normalize(words - words[known].mean(dim=0), dim=1)


def distance(first: Tensor, second: Tensor) -> Tensor:
    """Euclidean, along the last axis."""
    length: Tensor = torch.linalg.vector_norm(first - second, dim=-1)
    return length


def triplet(anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 0.5) -> Tensor:
    return (distance(anchor, positive) - distance(anchor, negative) + margin).relu().mean()


def negative_squared_distances(images: Tensor, pairs: Tensor) -> Tensor:
    """``[B, D]``, ``[T, D]`` -> ``[B, T]``."""
    return torch.addmm(-pairs.square().sum(dim=1), images, pairs.T, alpha=2) - images.square().sum(dim=1, keepdim=True)


def other_index(index: Tensor, count: int) -> Tensor:
    """For each entry, a uniform draw from the other ``count - 1``."""
    return (index + torch.randint_like(index, 1, max(2, count))) % count


def product_scorer(space: CompositionSpace, state_logits: Tensor, object_logits: Tensor) -> Scorer:
    """p(s) p(o), from logits ``[B, S]`` and ``[B, O]``."""
    by_state, by_object = state_logits.softmax(dim=1), object_logits.softmax(dim=1)

    def score(ids: Tensor) -> Tensor:
        states, objects = space.factorize(ids)
        return by_state.index_select(1, states) * by_object.index_select(1, objects)

    return score


def primitive_cross_entropy(
    space: CompositionSpace, state_logits: Tensor, object_logits: Tensor, labels: Tensor
) -> Tensor:
    states, objects = space.factorize(labels)
    return F.cross_entropy(state_logits, states) + F.cross_entropy(object_logits, objects)
