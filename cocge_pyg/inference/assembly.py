"""From a search's tensors to the names and probabilities of an answer."""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.core.topk import best_columns
from cocge_pyg.inference.answers import Choice, FactorChoice


def choices(
    space: CompositionSpace, ids: Tensor, log_chances: Tensor, seen: Tensor, rho: Mapping[tuple[int, int], Tensor]
) -> Iterator[tuple[Choice, ...]]:
    """For each row of the three ``[B, k]``. A combination is as feasible as the least feasible ``rho`` of its pairs."""
    names = space.factorize(ids.cpu())
    least = torch.stack([matrix[names[first], names[second]] for (first, second), matrix in rho.items()]).amin(dim=0)
    for row in zip(*(column.tolist() for column in (ids, log_chances.clamp(max=0).exp(), seen, least)), strict=True):
        labels = space.decode(pair for pair in row[0] if pair >= 0)
        yield tuple(
            Choice(label[0], label[1], chance, is_seen, value, label[2:])
            for label, chance, is_seen, value in zip(labels, *row[1:], strict=False)
        )


def factor_choices(
    names: Sequence[str], log_chances: Tensor, k: int, above: float | None
) -> Iterator[tuple[FactorChoice, ...]]:
    """For each row of ``[B, names]``, the k likeliest names, or all whose probability is ``above`` a value."""
    least = math.log(above) if above else -math.inf
    count = k if above is None else int((log_chances > least).sum(dim=1).max())
    best, columns = best_first(log_chances, count)
    for row, places in zip(best.clamp(max=0).tolist(), columns.tolist(), strict=True):
        yield tuple(
            FactorChoice(names[at], math.exp(value)) for value, at in zip(row, places, strict=True) if value > least
        )


def best_first(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k greatest values and their columns. Of equal values the lower column wins."""
    columns = best_columns(values, k)[1].sort(dim=1).values if k else values[:, :0].long()
    best, order = values.gather(1, columns).sort(dim=1, descending=True, stable=True)
    return best, columns.gather(1, order)
