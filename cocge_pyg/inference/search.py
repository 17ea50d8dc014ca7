"""Search a model's scores over a set of candidates: by scoring all of them, or by pruning where that is exact."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from cocge_pyg.core.separable import SeparableGrid
from cocge_pyg.core.topk import RunningTopK
from cocge_pyg.models import CompositionModel
from cocge_pyg.nn.embedder import Scorer

_BLOCK_SCORES = 2**20
_BLOCK_COLUMNS = 8192

Totals = Callable[[Sequence[float]], Tensor]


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


class Search(Protocol):
    def best(self, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Scores and ids ``[B, 2, k]`` of the best seen (0) and the best unseen (1) candidates."""

    def totals(self, features: Tensor) -> Totals:
        """A map from T temperatures to ``[T, B, 2]``: the seen and the unseen candidates' log-sum-exp of score / it."""

    def tally(self, features: Tensor, k: int, bias: float, temperature: float) -> Tally:
        """All that an answer needs."""


def search_of(model: CompositionModel, candidates: Tensor) -> Search:
    """The cheapest exact search of ``candidates``, a ``[S * O]`` bool mask. It holds until the model changes."""
    candidates, prior = candidates.to(model.seen_ids.device), model._separable_prior()
    return Scan(model, candidates.nonzero()[:, 0]) if prior is None else _Pruned(model, prior, candidates)


def blocks(ids: Tensor, rows: int) -> Iterator[Tensor]:
    if len(ids):
        yield from ids.split(max(1, min(_BLOCK_COLUMNS, _BLOCK_SCORES // max(1, rows))))


class Scan:
    """Scores every one of the ascending ``ids``, block by block. This is the definition of a search."""

    def __init__(self, model: CompositionModel, ids: Tensor) -> None:
        self.model, ids = model, ids.to(model.seen_ids.device)
        is_seen = model._is_seen(ids)
        self.groups = ids[is_seen], ids[~is_seen]

    @torch.no_grad()
    def best(self, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        score, tops = self.model.scorer(features), [RunningTopK(len(features), k, features.device) for _ in self.groups]
        for top, group in zip(tops, self.groups, strict=True):
            top.scan(score, group, self.model.execution.team)
        return stacked(tops)

    @torch.no_grad()
    def totals(self, features: Tensor) -> Totals:
        score = self.model.scorer(features)
        return lambda grid: torch.stack([log_totals(score, group, features, grid) for group in self.groups], dim=2)

    @torch.no_grad()
    def tally(self, features: Tensor, k: int, bias: float, temperature: float) -> Tally:
        return self.tally_of(self.model.scorer(features), len(features), k, bias, temperature)

    def tally_of(self, score: Scorer, rows: int, k: int, bias: float, temperature: float) -> Tally:
        space, device = self.model.space, self.groups[0].device
        top = RunningTopK(rows, k, device)
        sums = [top.scores.new_zeros(rows, names) for names in space.shape]
        peak = top.scores.new_full((rows, 1), torch.finfo(torch.float64).min)
        for group, offset in zip(self.groups, (0, bias), strict=True):
            for block in blocks(group, rows):
                # In float64, where the bias that means "unseen only" leaves small differences intact.
                logits = (score(block).double() + offset).div_(temperature)
                top.add(logits, block)
                earlier, peak = peak, peak.maximum(top.scores[:, :1])
                odds, rescale = logits.sub_(peak).exp_(), (earlier - peak).exp_()
                for total, names in zip(sums, space.factorize(block), strict=True):
                    total.mul_(rescale).scatter_add_(1, names.expand_as(odds), odds)
        return Tally(top.scores, top.ids, [total.log() + peak for total in sums])


class _Pruned:
    """For separable scores. The seen pairs are few, and are scanned; the unseen ones form a :class:`SeparableGrid`."""

    def __init__(self, model: CompositionModel, prior: Tensor, candidates: Tensor) -> None:
        self.model = model
        self.seen = Scan(model, model.seen_ids[candidates[model.seen_ids]])
        self._seen_names, self._seen_prior = model.space.factorize(self.seen.groups[0]), prior.take(self.seen.groups[0])
        self.unseen = SeparableGrid(prior, (candidates & ~model.seen_mask).view(prior.shape))

    @torch.no_grad()
    def best(self, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        logits, seen = self._logits(features), RunningTopK(len(features), k, features.device)
        score = self._scorer(*logits)
        for block in blocks(self.seen.groups[0], len(features)):
            seen.add(score(block), block)
        return stacked([seen, self.unseen.best(*logits, k)])

    @torch.no_grad()
    def totals(self, features: Tensor) -> Totals:
        logits = self._logits(features)

        def at(temperatures: Sequence[float]) -> Tensor:
            seen = log_totals(self._scorer(*logits), self.seen.groups[0], features, temperatures)
            unseen = [
                self.unseen.log_sums(*logits, temperature, beside, both=False)[0].logsumexp(dim=1)
                for temperature, beside in zip(temperatures, seen, strict=True)
            ]
            return torch.stack([seen, torch.stack(unseen)], dim=2)

        return at

    @torch.no_grad()
    def tally(self, features: Tensor, k: int, bias: float, temperature: float) -> Tally:
        logits = self._logits(features)
        seen = self.seen.tally_of(self._scorer(*logits), len(features), k, bias, temperature)
        top = self.unseen.best(*logits, k)
        sums = self.unseen.log_sums(*logits, temperature, seen.total - bias / temperature)
        top.scores.add_(bias).div_(temperature)
        top.merge(slice(None), seen.logits, seen.ids)
        by_factor = [(part + bias / temperature).logaddexp(own) for part, own in zip(sums, seen.by_factor, strict=True)]
        return Tally(top.scores, top.ids, by_factor)

    def _logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        by_state, by_object = self.model._factor_logits(features)
        return by_state, by_object

    def _scorer(self, by_state: Tensor, by_object: Tensor) -> Scorer:
        """For blocks of the seen candidates, which are runs of the sorted ids. Their names and priors are at hand."""

        def score(ids: Tensor) -> Tensor:
            start = int(torch.searchsorted(self.seen.groups[0], ids[0]))
            states, objects, prior = (part[start : start + len(ids)] for part in (*self._seen_names, self._seen_prior))
            rows = len(by_state), -1
            return by_state.gather(1, states.expand(rows)) + by_object.gather(1, objects.expand(rows)) + prior

        return score


def stacked(tops: Sequence[RunningTopK]) -> tuple[Tensor, Tensor]:
    return torch.stack([top.scores for top in tops], dim=1), torch.stack([top.ids for top in tops], dim=1)


@torch.no_grad()
def log_totals(score: Scorer, ids: Tensor, features: Tensor, temperatures: Sequence[float]) -> Tensor:
    totals = torch.full((len(temperatures), len(features)), -math.inf, dtype=torch.float64, device=features.device)
    for block in blocks(ids, len(features)):
        scores = score(block)
        peak = scores.amax(dim=1)
        below = scores - peak.nan_to_num(neginf=0)[:, None]
        for at, temperature in enumerate(temperatures):
            sums = (below / temperature).clamp_(min=-60).exp_().sum(dim=1)
            totals[at] = totals[at].logaddexp(sums.double().log() + peak.double() / temperature)
    return totals
