"""From a search's tensors to the names and probabilities of an answer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cocge_pyg.core.candidates import Given
from cocge_pyg.core.scores import Tally
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.core.topk import best_columns
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.answers import Choice, FactorChoice, Prediction


@dataclass(frozen=True)
class Request:
    """The checked arguments of ``predict``. ``least`` has each factor's threshold, if labels are to be withheld."""

    topk: int
    unsure_below: float = 0
    above: float | None = None
    least: Sequence[float] = ()

    def __post_init__(self) -> None:
        if self.topk < 1:
            raise CocgeError(f"topk is {self.topk}. Give 1 or more.")
        if not 0 <= self.unsure_below <= 1:
            raise CocgeError(f"The confidence is {self.unsure_below}. Give a probability from 0 to 1.")
        if self.above is not None and not 0 <= self.above < 1:
            raise CocgeError(f"above is {self.above}. Give a probability from 0 to under 1.")
        if self.least and (self.topk > 1 or self.above is not None):
            raise CocgeError("A least accuracy holds for one answer. Leave out --topk and --above.")


def predictions_of(
    space: CompositionSpace,
    tally: Tally,
    rho: Mapping[tuple[int, int], Tensor],
    off_topic: Sequence[bool | None],
    given: Given,
    request: Request,
) -> Iterator[Prediction]:
    total = tally.total[:, None]
    pairs = choices(space, tally.ids, tally.logits - total, space.is_seen(tally.ids), rho)
    sides = zip(space.names, tally.by_factor, strict=True)
    factors = zip(
        *(factor_choices(names, sums - total, request.topk, request.above) for names, sums in sides), strict=True
    )
    least = [0 if given and given[side] is not None else value for side, value in enumerate(request.least)]
    for best, flag, own in zip(pairs, off_topic, factors, strict=True):
        sure = [side[0].name if side[0].probability >= value else None for side, value in zip(own, least, strict=False)]
        labels = tuple(sure) or (best[0].names if best else ())
        unsure = None in labels or (bool(best) and best[0].probability < request.unsure_below)
        yield Prediction(best, unsure, states=own[0], objects=own[1], off_topic=flag, further=own[2:], labels=labels)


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
