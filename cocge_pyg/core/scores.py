"""A batch's scores, which know their own best pairs and totals."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cocge_pyg.core.calibration import Calibration
from cocge_pyg.core.candidates import Candidates
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.core.topk import RunningTopK
from cocge_pyg.utils.distributed import ALONE, Team

_BLOCK_SCORES = 2**20
_BLOCK_COLUMNS = 8192

Scorer = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Tally:
    """A batch's calibrated logits, (score + bias on unseen pairs) / temperature, in float64.

    Attributes:
        logits, ids: ``[B, k]``, best first. An empty place has -inf and -1.
        by_factor: For each factor ``[B, names]``, the log-sum-exp over each name's candidates.
    """

    logits: Tensor
    ids: Tensor
    by_factor: Sequence[Tensor]

    @property
    def total(self) -> Tensor:
        """``[B]``, the log of the softmax's denominator."""
        return self.by_factor[0].logsumexp(dim=1)


class Scores:
    """A batch's scores of any pairs. This class scores every candidate, block by block; a subclass may skip some.

    Args:
        space: The names and the seen pairs.
        scorer: A function from pair ids ``[T]`` to scores ``[B, T]``. Calling this object calls it.
        batch: Any tensor with a row for each sample, on the scores' device.
    """

    def __init__(self, space: CompositionSpace, scorer: Scorer, batch: Tensor) -> None:
        self.space, self._scorer, self._batch, self.device = space, scorer, batch, batch.device
        self.team: Team = ALONE

    def __call__(self, ids: Tensor) -> Tensor:
        return self._scorer(ids)

    def __len__(self) -> int:
        return len(self._batch)

    @torch.no_grad()
    def best(self, k: int, candidates: Candidates) -> tuple[Tensor, Tensor]:
        """Scores and ids ``[B, 2, k]`` of the ``k`` best seen (0) and unseen (1) ``candidates``."""
        return stacked([self._top(k, candidates.seen), self._top(k, candidates.unseen)])

    @torch.no_grad()
    def totals(self, temperatures: Sequence[float], candidates: Candidates) -> Tensor:
        """``[T, B, 2]``: the seen and the unseen ``candidates``' log-sum-exp of score / each of ``temperatures``."""
        return torch.stack([self._log_totals(ids, temperatures) for ids in (candidates.seen, candidates.unseen)], dim=2)

    @torch.no_grad()
    def tally(self, k: int, candidates: Candidates, calibration: Calibration) -> Tally:
        """The ``k`` best ``candidates`` under a ``calibration``, and each name's total: all that an answer needs."""
        return self._tally(k, [(candidates.seen, 0), (candidates.unseen, calibration.bias)], calibration.temperature)

    def _top(self, k: int, ids: Tensor) -> RunningTopK:
        top = RunningTopK(len(self), k, self.device)
        top.scan(self, ids.to(self.device), self.team)
        return top

    def _log_totals(self, ids: Tensor, temperatures: Sequence[float]) -> Tensor:
        totals = torch.full((len(temperatures), len(self)), -math.inf, dtype=torch.float64, device=self.device)
        for block in self._blocks(ids):
            scores = self(block)
            peak = scores.amax(dim=1)
            below = scores - peak.nan_to_num(neginf=0)[:, None]
            for at, temperature in enumerate(temperatures):
                sums = (below / temperature).clamp_(min=-60).exp_().sum(dim=1)
                totals[at] = totals[at].logaddexp(sums.double().log() + peak.double() / temperature)
        return totals

    def _tally(self, k: int, groups: Sequence[tuple[Tensor, float]], temperature: float) -> Tally:
        """Of ``groups`` of ascending ids, each with an offset to its scores."""
        top = RunningTopK(len(self), k, self.device)
        sums = [top.scores.new_zeros(len(self), names) for names in self.space.shape]
        peak = top.scores.new_full((len(self), 1), torch.finfo(torch.float64).min)
        for group, offset in groups:
            for block in self._blocks(group):
                # In float64, where the bias that means "unseen only" leaves small differences intact.
                logits = (self(block).double() + offset).div_(temperature)
                top.add(logits, block)
                earlier, peak = peak, peak.maximum(top.scores[:, :1])
                odds, rescale = logits.sub_(peak).exp_(), (earlier - peak).exp_()
                for total, names in zip(sums, self.space.factorize(block), strict=True):
                    total.mul_(rescale).scatter_add_(1, names.expand_as(odds), odds)
        return Tally(top.scores, top.ids, [total.log() + peak for total in sums])

    def _blocks(self, ids: Tensor) -> Iterator[Tensor]:
        if len(ids):
            yield from ids.to(self.device).split(max(1, min(_BLOCK_COLUMNS, _BLOCK_SCORES // max(1, len(self)))))


def stacked(tops: Sequence[RunningTopK]) -> tuple[Tensor, Tensor]:
    return torch.stack([top.scores for top in tops], dim=1), torch.stack([top.ids for top in tops], dim=1)
