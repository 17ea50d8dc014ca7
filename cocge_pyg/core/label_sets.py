"""Labels with gaps or with several true names.

Plain labels are pair ids, ``[N]``. Otherwise they are ``[N, F, M]``: for each sample and each of the F factors, the
indices of its true names, filled up with -1. A factor that has only -1 is unknown. Every function here takes both.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from cocge_pyg.core.space import CompositionSpace


def encode_sets(space: CompositionSpace, rows: Sequence[Sequence[Sequence[str]]]) -> Tensor:
    """From each sample's true names for each factor. The result is plain if every factor has exactly one."""
    if all(len(names) == 1 for row in rows for names in row):
        return space.encode(tuple(names[0] for names in row) for row in rows)
    most = max(1, *(len(names) for row in rows for names in row))
    labels = torch.full((len(rows), len(space.shape), most), -1)
    for side in range(len(space.shape)):
        filled = torch.arange(most) < torch.tensor([len(row[side]) for row in rows])[:, None]
        labels[:, side][filled] = space.indices(side, [name for row in rows for name in row[side]])
    return labels


def are_plain(labels: Tensor) -> bool:
    return labels.dim() != 3


def as_sets(space: CompositionSpace, labels: Tensor) -> Tensor:
    return torch.stack(space.factorize(labels), dim=1)[..., None] if are_plain(labels) else labels


def allowed_names(space: CompositionSpace, labels: Tensor) -> list[Tensor]:
    """For each factor, ``[N, names]`` bool: the true names, or all names where the factor is unknown."""
    masks = []
    for size, indices in zip(space.shape, as_sets(space, labels).unbind(dim=1), strict=True):
        mask = indices.new_zeros(len(indices), size + 1, dtype=torch.bool).scatter_(1, indices + 1, True)[:, 1:]
        masks.append(mask | ~mask.any(dim=1, keepdim=True))
    return masks


def true_names(space: CompositionSpace, labels: Tensor, ids: Tensor) -> Tensor:
    """``[F, N, T]`` bool: whether each name of each sample's answers ``ids [N, T]`` is true. -1 is no answer."""
    names = torch.stack(space.factorize(ids))[..., None]
    return (names == as_sets(space, labels).transpose(0, 1)[:, :, None]).any(dim=3) & (ids >= 0)


def true_pairs(space: CompositionSpace, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The sample ``[T]`` and the id ``[T]`` of every true pair. A sample with a gap has none."""
    rows = torch.arange(len(labels), device=labels.device)
    if are_plain(labels):
        return rows, labels
    ids = torch.zeros_like(rows)
    for size, indices in zip(space.shape, labels.unbind(dim=1), strict=True):
        kept, places = (indices[rows] >= 0).nonzero().T
        rows, ids = rows[kept], ids[kept] * size + indices[rows[kept], places]
    return rows, ids


def shows_seen_pair(space: CompositionSpace, labels: Tensor) -> Tensor:
    """``[N]`` bool: whether any of a sample's true pairs is seen."""
    rows, ids = true_pairs(space, labels)
    found = rows[space.is_seen(ids)]
    return labels.new_zeros(len(labels), dtype=torch.bool).index_fill_(0, found, True)
