"""The generalised zero-shot protocol: seen against unseen accuracy as a bias on the unseen pairs sweeps."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

GRID_OFFSET = 1e-4
_GRID_POINTS = 20
_UNSEEN_ONLY_BIAS = 1000.0


@dataclass(frozen=True)
class Curve:
    """How seen accuracy is traded for unseen accuracy. The three lists have one entry for each point.

    Attributes:
        bias: What is added to the score of every unseen candidate, in ascending order.
        seen: The accuracy at that bias on the samples of seen pairs, in percent.
        unseen: The accuracy at that bias on the samples of unseen pairs, in percent.
    """

    bias: list[float]
    seen: list[float]
    unseen: list[float]


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The protocol's figures, in percent. A figure is ``None`` if the labels lack the seen or unseen pairs it needs.

    Published figures are taken on a grid of about 20 biases. The ``exact_`` figures consider every bias.

    Attributes:
        topk: In every figure, a sample is right if its label is among this many best candidates.
        seen_samples: The number of samples whose label is a seen pair.
        unseen_samples: The number of samples whose label is an unseen pair.
        auc: The area under seen against unseen accuracy, on the grid.
        best_hm: The best harmonic mean of the two accuracies on the grid.
        best_seen: The best seen accuracy on the grid, which may stop short of ``seen_only``.
        best_unseen: The best unseen accuracy on the grid.
        exact_auc: The area under the whole curve.
        exact_hm: The best harmonic mean at any bias.
        exact_bias: A bias that reaches ``exact_hm``, or 0 if that is 0.
        seen_only: The accuracy on the samples of seen pairs when only seen candidates compete.
        bias: The grid's bias with the best harmonic mean, or 0 if that mean is 0 everywhere.
        seen: The seen accuracy at ``bias``.
        unseen: The unseen accuracy at ``bias``.
        state_accuracy: How often one of the ``topk`` best pairs at ``bias`` has the right state.
        object_accuracy: How often one of them has the right object.
        curve: The points of the grid.
        exact_curve: The whole curve, with a point for every change of either accuracy.
    """

    topk: int
    seen_samples: int
    unseen_samples: int
    auc: float | None = None
    best_hm: float | None = None
    best_seen: float | None = None
    best_unseen: float | None = None
    exact_auc: float | None = None
    exact_hm: float | None = None
    exact_bias: float | None = None
    seen_only: float | None = None
    bias: float = 0.0
    seen: float | None = None
    unseen: float | None = None
    state_accuracy: float | None = None
    object_accuracy: float | None = None
    curve: Curve | None = field(default=None, repr=False)
    exact_curve: Curve | None = field(default=None, repr=False)

    @property
    def criterion(self) -> float:
        """What model selection maximises: the AUC, or the one accuracy that exists."""
        return next(value for value in (self.auc, self.best_seen, self.best_unseen) if value is not None)

    def to_dict(self, *, whole_curve: bool = False) -> dict[str, Any]:
        """The figures as plain values, ready for JSON.

        Args:
            whole_curve: Whether to include ``exact_curve``, which can have as many points as there are samples.
        """
        if whole_curve:
            return asdict(self)
        return {name: value for name, value in asdict(replace(self, exact_curve=None)).items() if name != "exact_curve"}


def sweep(scores: Tensor, ids: Tensor, target: Tensor, is_seen: Tensor, *, grid_offset: float = GRID_OFFSET) -> Metrics:
    """The figures, from the best ``scores`` and ``ids``, ``[N, 2, k]``, of the seen (0) and unseen (1) candidates.

    ``target`` is the true id ``[N]``. Where several are true, it is ``[N, 2, k]`` bool, true at those among ``ids``.
    """
    k, rows, own = scores.shape[2], torch.arange(len(target)), (~is_seen).long()
    hits = target if target.dtype == torch.bool else ids == target[:, None, None]
    reachable, rank = hits[rows, own].any(dim=1), hits[rows, own].byte().argmax(dim=1)
    true_score = scores[rows, own, rank]
    # With `rank` of its own group ahead, a label is in the top k while it beats this member of the other group.
    lead = true_score - scores[rows, 1 - own, k - 1 - rank]
    seen_until = lead[reachable & is_seen].sort().values
    unseen_after = (-lead)[reachable & ~is_seen].sort().values
    # A sample of a seen pair turns right again at a high bias, if an unseen candidate is true as well.
    other_rank = hits[:, 1].byte().argmax(dim=1)
    again = scores[rows, 0, k - 1 - other_rank] - scores[rows, 1, other_rank]
    seen_again = again.maximum(lead.masked_fill(~reachable, -math.inf))[is_seen & hits[:, 1].any(dim=1)].sort().values
    turns = torch.cat([seen_until, unseen_after, seen_again])
    turns = turns[turns.isfinite()].unique()
    # The protocol's last bias means "unseen only", also for scores so large that 1000 would not do that.
    last = max(_UNSEEN_ONLY_BIAS, 2 * float(turns.abs().max())) if len(turns) else _UNSEEN_ONLY_BIAS

    num_seen, num_unseen = int(is_seen.sum()), int((~is_seen).sum())
    seen_only = percent(reachable[is_seen]) if num_seen else None
    counts = Metrics(topk=k, seen_samples=num_seen, unseen_samples=num_unseen, seen_only=seen_only)
    if not num_unseen:
        right = (reachable & (lead >= 0)) | (hits[:, 1].any(dim=1) & (again < 0))
        return replace(counts, best_seen=seen_only, seen=percent(right))
    if not num_seen:
        return replace(counts, best_unseen=percent(reachable), unseen=percent(reachable & (lead > 0)))

    def seen_right(bias: Tensor, just_above: bool = False) -> Tensor:
        lost, regained = (torch.searchsorted(edges, bias, right=just_above) for edges in (seen_until, seen_again))
        return len(seen_until) - lost + regained

    def accuracies(bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        seen = 100 * seen_right(bias).double() / num_seen
        unseen = 100 * torch.searchsorted(unseen_after, bias).double() / num_unseen
        return seen, unseen, (2 * seen * unseen / (seen + unseen)).nan_to_num(0)

    gaps = (scores[:, 0, -1] - true_score - grid_offset)[reachable & ~is_seen].sort().values
    grid = torch.cat([gaps[:: max(len(gaps) // _GRID_POINTS, 1)].clamp(-last, last), gaps.new_tensor([last])])
    seen, unseen, harmonic = accuracies(grid)
    bias = _best_bias(grid, harmonic)
    seen_at_bias, unseen_at_bias, _ = accuracies(grid.new_tensor([bias]))
    every_bias = _between(turns, last)
    exact_seen, exact_unseen, exact_harmonic = accuracies(every_bias)
    # Each unseen sample adds a strip as high as the seen accuracy where it turns right; ties share the strip.
    turning = unseen_after[unseen_after > -math.inf]
    still_right = seen_right(turning) + seen_right(turning, just_above=True)
    return replace(
        counts,
        auc=float(torch.trapezoid(seen, unseen)) / 100,
        best_hm=float(harmonic.max()),
        best_seen=float(seen.max()),
        best_unseen=float(unseen.max()),
        exact_auc=50 * float(still_right.sum()) / (num_seen * num_unseen),
        exact_hm=float(exact_harmonic.max()),
        exact_bias=_best_bias(every_bias, exact_harmonic),
        bias=bias,
        seen=float(seen_at_bias),
        unseen=float(unseen_at_bias),
        curve=Curve(grid.tolist(), seen.tolist(), unseen.tolist()),
        exact_curve=Curve(every_bias.tolist(), exact_seen.tolist(), exact_unseen.tolist()),
    )


def best_at(bias: float, scores: Tensor, ids: Tensor) -> Tensor:
    """``[N, k]``, in no order: the best ids of both groups, ``[N, 2, k]``, when the unseen one gets ``bias``."""
    # Of the r-th best seen and the r-th last unseen candidate, exactly one is among the k best.
    return torch.where(bias > scores[:, 0] - scores[:, 1].flip(1), ids[:, 1].flip(1), ids[:, 0])


def percent(right: Tensor) -> float:
    return 100 * int(right.sum()) / len(right)


def _best_bias(biases: Tensor, harmonic: Tensor) -> float:
    """Where the mean is 0 throughout, the biases may be only "unseen only", which is none to predict with."""
    return float(biases[harmonic.argmax()]) if harmonic.any() else 0.0


def _between(turns: Tensor, last: float) -> Tensor:
    """One bias inside each of the intervals that the ascending ``turns`` cut, so that no rounding can move it out."""
    lower, upper = turns[:-1], turns[1:]
    middle = lower.lerp(upper, 0.5)
    # A tie goes to the seen candidate, so an interval holds its upper end.
    return torch.cat([turns.new_tensor([-last]), middle.where(middle > lower, upper), turns.new_tensor([last])])
