"""Scores that are a logit for each name plus a prior. Their searches are exact, and skip most of the grid."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from cocge_pyg.core.calibration import Calibration
from cocge_pyg.core.candidates import Candidates
from cocge_pyg.core.label_sets import allowed_names, are_plain
from cocge_pyg.core.scores import Scores, Tally, stacked
from cocge_pyg.core.separable import SeparableGrid
from cocge_pyg.core.space import CompositionSpace, contains
from cocge_pyg.core.topk import RunningTopK, check_scores
from cocge_pyg.core.tree import PriorTree

# So few listed candidates are scanned sooner than a grid is laid out for them.
_FEW_CANDIDATES = 2**16
_BLOCK_VALUES = 2**22
_FIRST_SPARE = 8


class SeparableScores(Scores):
    """A pair's score is the sum of its names' ``logits`` and of its ``prior``, with any number of factors.

    Args:
        space: The names and the seen pairs.
        logits: ``[B, names]`` for each factor.
        prior: What does not depend on the sample; by default nothing. Give the same object while its values stay
            the same, since searches keep what they derive from it.
    """

    def __init__(self, space: CompositionSpace, logits: Sequence[Tensor], prior: PriorTree | None = None) -> None:
        self.logits, self.prior = logits, prior or _no_prior(space.shape, logits[0].dtype, logits[0].device)
        tree = self.prior
        super().__init__(space, lambda ids: tree.scores(logits, space.factorize(ids)), logits[0])

    def cross_entropy(self, labels: Tensor) -> Tensor:
        """The mean loss of one softmax over all pairs. Where ``labels`` have gaps or sets, their cells add up."""
        if are_plain(labels):
            true = self.prior.scores(self.logits, self.space.factorize(labels[:, None]))[:, 0]
        else:
            allowed = zip(self.logits, allowed_names(self.space, labels), strict=True)
            true = self.prior.log_total([part.masked_fill(~mask, -math.inf) for part, mask in allowed])
        return (self.prior.log_total(self.logits) - true).mean()

    @torch.no_grad()
    def best(self, k: int, candidates: Candidates) -> tuple[Tensor, Tensor]:
        if (search := self._search(candidates)) is None:
            return super().best(k, candidates)
        return stacked([search.seen_scores(self)._top(k, candidates.seen), search.best(self.logits, k)])

    @torch.no_grad()
    def totals(self, temperatures: Sequence[float], candidates: Candidates) -> Tensor:
        if (search := self._search(candidates)) is None:
            return super().totals(temperatures, candidates)
        seen = search.seen_scores(self)._log_totals(candidates.seen, temperatures)
        return torch.stack([seen, search.log_totals(self.logits, temperatures, seen)], dim=2)

    @torch.no_grad()
    def tally(self, k: int, candidates: Candidates, calibration: Calibration) -> Tally:
        if (search := self._search(candidates)) is None:
            return super().tally(k, candidates, calibration)
        temperature, shift = calibration.temperature, calibration.bias / calibration.temperature
        seen, top = search.seen_scores(self)._tally(k, [(candidates.seen, 0)], temperature), search.best(self.logits, k)
        top.scores.add_(calibration.bias).div_(temperature)
        top.merge(slice(None), seen.logits, seen.ids)
        sums = zip(search.log_sums(self.logits, temperature, seen.total - shift), seen.by_factor, strict=True)
        totals = [(unseen + shift).logaddexp(own) for unseen, own in sums]
        for total, names in zip(totals, self.space.factorize(top.ids.clamp(min=0)), strict=True):
            total.scatter_reduce_(1, names, top.scores, "amax")  # Under a huge bias, rounding may have lost these.
        return Tally(top.scores, top.ids, totals)

    def _search(self, candidates: Candidates) -> "_GridSearch | _TreeSearch | None":
        is_listed, is_grid = candidates.listed is not None, len(self.prior.links) == 1
        if (is_listed and not is_grid) or ((is_listed or candidates.given) and candidates.count <= _FEW_CANDIDATES):
            return None
        return candidates.prepared(
            self.prior, lambda: (_GridSearch if is_grid else _TreeSearch)(self.prior, candidates)
        )


@lru_cache(maxsize=1)
def _no_prior(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> PriorTree:
    with torch.inference_mode(False):
        zero = torch.zeros((), dtype=dtype, device=device)
        return PriorTree([(0, side, zero.expand(shape[0], shape[side])) for side in range(1, len(shape))])


class _Search:
    """Of the unseen candidates. The seen ones are few, and are scanned with their names and priors at hand."""

    def __init__(self, prior: PriorTree, candidates: Candidates) -> None:
        self.space, self._seen = candidates.space, candidates.seen.to(prior.links[0].term.device)
        self._names = self.space.factorize(self._seen)
        self._priors = torch.stack([term[self._names[one], self._names[other]] for one, other, term in prior.links])

    def seen_scores(self, scores: SeparableScores) -> Scores:
        # Copying whole rows is many times quicker than gathering columns.
        by_name = [own.T.contiguous() for own in scores.logits]

        def score(ids: Tensor) -> Tensor:
            start = int(torch.searchsorted(self._seen, ids[0]))  # A block is a run of the sorted ids.
            run = slice(start, start + len(ids))
            first, *others = (own.index_select(0, names[run]) for own, names in zip(by_name, self._names, strict=True))
            return sum([*others, *self._priors[:, run, None]], first).T

        return Scores(self.space, score, scores.logits[0])


class _GridSearch(_Search):
    """One link's term is a grid that can be held, so any pairs can be masked in it."""

    def __init__(self, prior: PriorTree, candidates: Candidates) -> None:
        super().__init__(prior, candidates)
        term, unseen = prior.links[0].term, candidates.mask().index_fill_(0, self.space.seen_ids, False)
        self.grid = SeparableGrid(term, unseen.view(term.shape).to(term.device))

    def best(self, logits: Sequence[Tensor], k: int) -> RunningTopK:
        return self.grid.best(logits[0], logits[1], k)

    def log_totals(self, logits: Sequence[Tensor], temperatures: Sequence[float], beside: Tensor) -> Tensor:
        rows = zip(temperatures, beside, strict=True)
        return torch.stack([self.grid.log_sums(logits[0], logits[1], *row, both=False)[0].logsumexp(1) for row in rows])

    def log_sums(self, logits: Sequence[Tensor], temperature: float, beside: Tensor) -> list[Tensor]:
        return self.grid.log_sums(logits[0], logits[1], temperature, beside)


class _TreeSearch(_Search):
    """The unseen candidates are all combinations, by message passing, less those that are seen or excluded.

    It computes in float64, so that the difference keeps its digits.
    """

    def __init__(self, prior: PriorTree, candidates: Candidates) -> None:
        super().__init__(prior, candidates)
        self.tree, self.given = prior.scaled(1, torch.float64), candidates.given
        self.aside = torch.cat([candidates.seen, candidates.excluded]).unique().to(self._seen.device)

    def best(self, logits: Sequence[Tensor], k: int) -> RunningTopK:
        """The best of all combinations, ever more of them, until k are not set aside."""
        logits, space, device = self._exact(logits).logits, self.space, logits[0].device
        top, waiting = RunningTopK(len(logits[0]), k, device), torch.arange(len(logits[0]), device=device)
        count, widest = k + _FIRST_SPARE, max(link.term.numel() for link in self.tree.links)
        while len(waiting):
            unfinished = []
            for rows in waiting.split(max(1, _BLOCK_VALUES // max(widest, count * max(space.shape)))):
                own = [part[rows] for part in logits]
                names = self.tree.best(own, count)
                ids, scores = space.combine(names), self.tree.scores(own, names)
                is_aside = contains(self.aside, ids)
                done = ((~is_aside).sum(dim=1) >= k) | scores[:, -1].isinf() | (count >= space.grid_size)
                top.merge(rows[done], scores.masked_fill(is_aside, -math.inf)[done], ids[done])
                unfinished.append(rows[~done])
            waiting, count = torch.cat(unfinished), 4 * count
        return top

    def log_totals(self, logits: Sequence[Tensor], temperatures: Sequence[float], beside: Tensor) -> Tensor:
        exact, least = self._exact(logits), self.best(logits, 1).scores[:, 0]
        whole = [self.tree.scaled(1 / t).log_total([part / t for part in exact.logits]) for t in temperatures]
        rest = _without(torch.stack(whole), exact._log_totals(self.aside, temperatures))
        return rest.maximum(least / least.new_tensor(temperatures)[:, None])

    def log_sums(self, logits: Sequence[Tensor], temperature: float, beside: Tensor) -> list[Tensor]:
        exact = self._exact(logits)
        whole = self.tree.scaled(1 / temperature).log_marginals([part / temperature for part in exact.logits])
        return list(map(_without, whole, exact._tally(1, [(self.aside, 0)], temperature).by_factor))

    def _exact(self, logits: Sequence[Tensor]) -> SeparableScores:
        logits = [part.double() for part in logits]
        for part in logits:
            check_scores(part)
        for side, name in self.given:
            others = torch.arange(logits[side].shape[1], device=logits[side].device) != name
            logits[side] = logits[side].masked_fill(others, -math.inf)
        return SeparableScores(self.space, logits, self.tree)


def _without(whole: Tensor, part: Tensor) -> Tensor:
    """log(exp(whole) - exp(part)), which is -inf where rounding has left nothing."""
    return whole + (part - whole).nan_to_num(nan=0, neginf=-math.inf).clamp(max=0).expm1().neg().log()
