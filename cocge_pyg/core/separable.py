"""Sums and maxima over a whole grid, for scores of the form ``a[s] + b[o] + prior[s, o]``."""

import math

import torch
from torch import Tensor

from cocge_pyg.core.topk import RunningTopK, best_columns, check_scores

# A product of two factors that are at least e^-43 is still a normal float32 number.
_CUT = -43.0
_FLOORS = {torch.float32: -60.0, torch.float64: -600.0}
_TRUSTED_ERROR = 1e-6
_FIRST_LINES, _BLOCK_SCORES = 4, 2**20
# For a few samples, a round's overhead costs as much as reading this many scores.
_FIRST_SCORES = 2**16


class GridSoftmax:
    """The sums of a softmax over all S x O pairs, as one matrix product that gradients flow through.

    An entry of ``prior [S, O]`` that lies more than 60 (in float64, 600) under its row's greatest is raised to that.
    No row's sum can then underflow, however extreme the logits are.
    """

    def __init__(self, prior: Tensor) -> None:
        self.peaks = prior.amax(dim=1)
        self.odds = (prior - self.peaks[:, None]).clamp_(min=_FLOORS.get(prior.dtype, _CUT)).exp_()

    def log_rows(self, by_object: Tensor) -> Tensor:
        """``[B, O]`` -> ``[B, S]``, the log-sum-exp of ``by_object + prior`` along each of the prior's rows."""
        with torch.autocast(by_object.device.type, enabled=False):
            by_object = by_object.to(self.odds)
            peak = by_object.detach().amax(dim=1, keepdim=True)
            return ((by_object - peak).exp() @ self.odds.T).log() + self.peaks + peak


class SeparableGrid:
    """The pairs ``among [S, O]`` with their ``prior [S, O]``, laid out so that a search can skip most of them.

    The grid is held as one line for each name of the larger factor. No score in a line exceeds the line's own logit,
    plus its best prior, plus the other factor's best logit. Lines are read best first, until that bound is beaten.
    """

    def __init__(self, prior: Tensor, among: Tensor) -> None:
        self.objects, self.is_turned = prior.shape[1], prior.shape[1] > prior.shape[0]
        prior, among = (prior.T, among.T) if self.is_turned else (prior, among)
        self.lines = prior.clone(memory_format=torch.contiguous_format).masked_fill_(~among, -math.inf)
        # Moving each column's usual prior into its logit tightens the bound.
        self.usual = prior.mean(dim=0).nan_to_num_(0, 0, 0)
        self.peaks = (self.lines - self.usual).amax(dim=1)
        self._odds: tuple[float, Tensor] | None = None

    def best(self, by_state: Tensor, by_object: Tensor, k: int) -> RunningTopK:
        """The k best of ``(by_state [B, S] + by_object [B, O]) + prior``, exactly as a full scan gives them."""
        own, other = (by_object, by_state) if self.is_turned else (by_state, by_object)
        top, reach = RunningTopK(len(own), k, own.device), other + self.usual
        bounds = own + self.peaks + reach.amax(dim=1, keepdim=True)
        check_scores(bounds)
        # The bound adds in another order than the score, and so rounds differently.
        sizes = (part.nan_to_num(neginf=0).abs().amax(dim=-1) for part in (own, other, self.usual, self.peaks))
        bounds += 16 * torch.finfo(own.dtype).eps * torch.stack(torch.broadcast_tensors(*sizes)).sum(dim=0)[:, None]
        waiting = torch.arange(len(own), device=own.device)
        count = max(_FIRST_LINES, min(_FIRST_SCORES // max(1, other.numel()), len(self.lines) // 16))
        while len(waiting):
            count = min(count, len(self.lines), max(1, _BLOCK_SCORES // other.shape[1]))
            for rows in waiting.split(max(1, _BLOCK_SCORES // (count * other.shape[1]))):
                hopes, lines = bounds[rows].topk(count, dim=1)
                bounds[rows[:, None], lines] = -math.inf
                self._read(top, rows, lines, own[rows].gather(1, lines).masked_fill_(hopes.isinf(), -math.inf), other)
            hopes = bounds[waiting].amax(dim=1)
            waiting, count = waiting[(hopes >= top.scores[waiting, -1]) & hopes.isfinite()], 2 * count
        return top

    def _read(self, top: RunningTopK, rows: Tensor, lines: Tensor, own: Tensor, other: Tensor) -> None:
        """Take in the ``lines [R, M]`` of the samples ``rows [R]``, with the lines' logits ``own [R, M]``."""
        scores = own[..., None] + other[rows, None]
        scores += self.lines.index_select(0, lines.flatten()).view_as(scores)
        if lines.shape[1] > top.k:  # The k best lie in the lines with the k best maxima, so only those are ranked.
            maxima, order = scores.amax(dim=2).sort(dim=1, descending=True)
            kept = order[:, : int((maxima >= maxima[:, top.k - 1, None]).sum(dim=1).max())]
            scores, lines = scores[torch.arange(len(kept), device=kept.device)[:, None], kept], lines.gather(1, kept)
        best, places = (part.reshape(*lines.shape, -1) for part in best_columns(scores.flatten(0, 1), top.k))
        states, objects = (places, lines[..., None]) if self.is_turned else (lines[..., None], places)
        top.merge(rows, best.flatten(1), (states * self.objects + objects).flatten(1))

    def log_sums(
        self, by_state: Tensor, by_object: Tensor, temperature: float, beside: Tensor, *, both: bool = True
    ) -> list[Tensor]:
        """The log-sum-exp of score / temperature for each state ``[B, S]`` and each object ``[B, O]``, in float64.

        Without ``both``, only the larger factor's is given. Terms are lost only if they vanish against the total,
        which includes ``beside [B]``, the log-sum-exp of any other pairs.
        """
        own, other = (by_object, by_state) if self.is_turned else (by_state, by_object)
        (lines, line_peak), (columns, column_peak) = (
            _below_peak((logits.double() + offsets) / temperature)
            for logits, offsets in ((own, self.peaks), (other, self.usual))
        )
        odds, shift = self._odds_at(temperature), line_peak + column_peak
        sums = [(_exp(columns.to(odds)) @ odds.T).double().log_() + lines + shift]
        if both:
            sums.append((_exp(lines.to(odds)) @ odds).double().log_() + columns + shift)
        margin = math.log(odds.numel() / _TRUSTED_ERROR)
        # Where the logits favour pairs that the prior all but rules out, the whole product can underflow.
        lost = (sums[0].logsumexp(dim=1).logaddexp(beside) < shift[:, 0] + _CUT + margin).nonzero()[:, 0]
        if len(lost):
            best = self.best(by_state[lost], by_object[lost], 1).scores / temperature
            matter = (lines + shift)[lost] > best - margin
            for part, exact in zip(
                sums, self._sum_lines(own[lost], other[lost], temperature, best, matter), strict=False
            ):
                part[lost] = exact
        return sums[::-1] if self.is_turned else sums

    def _sum_lines(self, own: Tensor, other: Tensor, temperature: float, best: Tensor, matter: Tensor) -> list[Tensor]:
        """Add up, term by term, the lines that ``matter [B, L]``. ``best [B, 1]`` is the greatest term's log."""
        sums, best = [best.new_zeros(own.shape), best.new_zeros(other.shape)], best.nan_to_num(neginf=0)
        for cells in matter.nonzero().split(max(1, _BLOCK_SCORES // other.shape[1])):
            rows, lines = cells.T
            terms = (
                (own[rows, lines, None] + other[rows] + self.lines[lines]).double() / temperature - best[rows]
            ).exp_()
            sums[0][rows, lines] = terms.sum(dim=1)
            sums[1].index_add_(0, rows, terms)
        return [part.log() + best for part in sums]

    def _odds_at(self, temperature: float) -> Tensor:
        if self._odds is None or self._odds[0] != temperature:
            self._odds = None  # Frees the old matrix first.
            below = (self.lines - self.usual).sub_(self.peaks.nan_to_num(neginf=0)[:, None]).div_(temperature)
            self._odds = temperature, _exp(below)
        return self._odds[1]


def _below_peak(logits: Tensor) -> tuple[Tensor, Tensor]:
    peak = logits.amax(dim=1, keepdim=True)
    return logits - peak.nan_to_num(neginf=0), peak


def _exp(values: Tensor) -> Tensor:
    return torch.nn.functional.threshold(values, _CUT, -math.inf).exp_()
