"""Fit a calibration to labels that a model has not learnt."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from cocge_pyg.core.calibration import Calibration
from cocge_pyg.core.candidates import Candidates
from cocge_pyg.core.label_sets import are_plain, shows_seen_pair, true_names, true_pairs
from cocge_pyg.core.scores import Scores
from cocge_pyg.core.separable_scores import SeparableScores
from cocge_pyg.models import CompositionModel

_FIT_SCORES = 2**22
_LEAST_ROWS, _MOST_PRUNED_ROWS, _PRUNED_FIT_SCORES = 256, 4096, 2**30
_MOST_TEMPERATURE_ROUNDS, _FINEST_STEP, _BIAS_ROUNDS = 16, 1.04, 4
_ROWS_FOR_A_BIAS = 20

Totals = Callable[[Sequence[float]], Tensor]


@dataclass(frozen=True)
class Trial:
    """A model's scores of labels that it has not learnt.

    Attributes:
        true: ``[N]``, each label's score.
        is_unseen: ``[N]`` bool, whether the label's pair is new to the model.
        totals: The samples' totals at any temperatures; see :meth:`Scores.totals`.
        spread: How far scores lie apart, which sets the scale of the temperature.
    """

    true: Tensor
    is_unseen: Tensor
    totals: Totals
    spread: float

    @classmethod
    @torch.no_grad()
    def of(cls, model: CompositionModel, candidates: Candidates, features: Tensor, labels: Tensor) -> "Trial":
        labels = labels if are_plain(labels) else _best_true_pairs(model, features, labels)
        rows = _sample(model.scores(features[:1]), labels, candidates)
        features, labels = features[rows.to(features.device)].to(labels.device), labels[rows]
        true, spread = _true_scores(model, features, labels)
        features, true, is_unseen = (part[true.isfinite()] for part in (features, true, ~model.space.is_seen(labels)))
        totals = partial(model.scores(features).totals, candidates=candidates) if len(true) else lambda _: true
        return cls(true, is_unseen, totals, spread)


@torch.no_grad()
def fit_calibration(trials: Sequence[Trial], share: float, earlier: Calibration | None = None) -> Calibration:
    """The bias and temperature under which the labels are likeliest, if ``share`` of them were unseen pairs.

    As in Platt scaling, a label is trusted at (n + 1) / (n + 2), so that a validation set without a mistake does not
    make every answer certain. Labels of one kind only cannot place the bias: it then starts from 0, or from an
    ``earlier`` calibration, which also serves where one kind is rare.
    """
    start = (earlier or Calibration()).for_share(share)
    if not (trials := [trial for trial in trials if len(trial.true) and trial.spread > 0]):
        return start
    true, is_unseen = torch.cat([trial.true for trial in trials]), torch.cat([trial.is_unseen for trial in trials])
    unseen, seen = int(is_unseen.sum()), int((~is_unseen).sum())
    fixed = None if min(unseen, seen) >= (_ROWS_FOR_A_BIAS if earlier else 1) else start.bias / start.temperature
    weights = torch.where(is_unseen, share / max(1, unseen), (1 - share) / max(1, seen)).double()
    shifts: dict[float, float] = {}

    def loss(temperature: float, totals: Tensor) -> float:
        least, shifts[temperature] = _fit_shift(true / temperature, totals, is_unseen, weights, fixed)
        return least

    temperature = _best_temperature(loss, [trial.totals for trial in trials], fmean(t.spread for t in trials) / 8)
    return Calibration(bias=shifts[temperature] * temperature, temperature=temperature, unseen_share=share)


@torch.no_grad()
def fit_confidence(fit: Calibration, best: Tensor, is_right: Tensor, totals: Sequence[Totals]) -> Calibration:
    """With the temperature at which the answers' probabilities best tell which of them are right. They stay the same.

    Args:
        best, is_right: ``[N, 2]``, the score of each sample's best seen and best unseen pair, and whether it is true.
        totals: Of those samples, batch by batch.
    """
    offsets = best.new_tensor([0, fit.bias])
    scores, kinds = (best + offsets).max(dim=1)
    doubt = 1 / (len(best) + 2)
    trust = is_right.gather(1, kinds[:, None])[:, 0].double().clamp(doubt, 1 - doubt)

    def loss(temperature: float, sums: Tensor) -> float:
        sure = (scores / temperature - (sums.cpu() + offsets / temperature).logsumexp(dim=1)).clamp(max=-1e-7)
        return -float((-sure.expm1()).log().lerp(sure, trust).mean())

    return replace(fit, temperature=_best_temperature(loss, totals, fit.temperature))


def _best_temperature(loss: Callable[[float, Tensor], float], totals: Sequence[Totals], start: float) -> float:
    """The ``loss`` of a temperature and its totals has one minimum: walk towards it, then close in."""
    losses: dict[float, float] = {}
    temperature, step = start, 2.0
    for _ in range(_MOST_TEMPERATURE_ROUNDS):
        if grid := [value for value in (temperature, temperature / step, temperature * step) if value not in losses]:
            for value, sums in zip(grid, torch.cat([part(grid) for part in totals], dim=1), strict=True):
                losses[value] = loss(value, sums)
        temperature = min(losses, key=losses.__getitem__)
        if min(losses) < temperature < max(losses) and (step := step**0.5) < _FINEST_STEP:
            break
    return temperature


def _best_true_pairs(model: CompositionModel, features: Tensor, labels: Tensor) -> Tensor:
    """One id ``[N]`` to stand for each sample's true pairs: the seen one with the best score, if any is seen."""
    chosen = []
    for inputs, part in zip(features.split(_LEAST_ROWS), labels.split(_LEAST_ROWS), strict=True):
        pairs = true_pairs(model.space, part)[1].unique()
        is_true = true_names(model.space, part, pairs.expand(len(part), -1)).all(dim=0)
        is_true &= model.space.is_seen(pairs) | ~shows_seen_pair(model.space, part)[:, None]
        chosen.append(pairs[model.scores(inputs)(pairs).masked_fill(~is_true, -math.inf).argmax(dim=1)])
    return torch.cat(chosen)


def _sample(scores: Scores, labels: Tensor, candidates: Candidates) -> Tensor:
    """The rows whose label is a candidate. In a large space, an even sample of the seen and of the unseen ones."""
    rows, most = candidates.has(labels).nonzero()[:, 0], _FIT_SCORES // max(1, candidates.count)
    if isinstance(scores, SeparableScores):
        most = min(_MOST_PRUNED_ROWS, _PRUNED_FIT_SCORES // sum(link.term.numel() for link in scores.prior.links))
    if len(rows) <= (most := max(most, _LEAST_ROWS)):
        return rows
    is_seen = scores.space.is_seen(labels[rows])
    return torch.cat([kind[:: max(1, math.ceil(2 * len(kind) / most))] for kind in (rows[is_seen], rows[~is_seen])])


def _true_scores(model: CompositionModel, features: Tensor, labels: Tensor) -> tuple[Tensor, float]:
    """Each label's score ``[N]``, and how far scores lie apart, which sets the scale of the temperature."""
    true, spreads = [labels.new_zeros(0).double()], []
    for inputs, ids in zip(features.split(_LEAST_ROWS), labels.split(_LEAST_ROWS), strict=True) if len(labels) else ():
        pairs, places = torch.cat([ids, model.seen_ids[:_LEAST_ROWS]]).unique(return_inverse=True)
        scores = model.scorer(inputs)(pairs).double()
        true.append(scores.gather(1, places[: len(ids), None])[:, 0])
        spreads.append(scores.amax(dim=1) - scores.masked_fill(scores.isinf(), math.nan).nanmean(dim=1))
    return torch.cat(true), float(torch.cat(spreads).nanmean()) if spreads else 0


def _fit_shift(
    true: Tensor, totals: Tensor, is_unseen: Tensor, weights: Tensor, fixed: float | None
) -> tuple[float, float]:
    """The least loss, and the unseen logits' shift that gives it, if not ``fixed``. ``totals`` is ``[N, 2]``."""
    gaps = (totals[:, 0] - totals[:, 1]).nan_to_num(0, 0, 0)
    centre, reach = (float(gaps.mean()), float(gaps.max() - gaps.min()) + 20) if fixed is None else (fixed, 0)
    doubt = 1 / (len(true) + 2)
    for _ in range(_BIAS_ROUNDS):
        shifts = centre + reach * torch.linspace(-1, 1, 17).to(true)[:, None]
        right = (true + shifts * is_unseen - totals[:, 0].logaddexp(totals[:, 1] + shifts)).clamp(max=-1e-7)
        losses = -right.lerp((-right.expm1()).log(), doubt) @ weights
        centre, reach = float(shifts[losses.argmin()]), reach / 8
    return float(losses.min()), centre
