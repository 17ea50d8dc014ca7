"""The generalised zero-shot protocol: seen against unseen accuracy as a bias sweeps, in one streaming pass."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from cocge_pyg._utils.distributed import ALONE, Team
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.core.topk import RunningTopK
from cocge_pyg.errors import CocgeError

_GRID_POINTS = 20
_GRID_OFFSET = 1e-4
_UNSEEN_ONLY_BIAS = 1000.0


@dataclass(frozen=True)
class Curve:
    """Accuracies in percent at each bias, ascending."""

    bias: list[float]
    seen: list[float]
    unseen: list[float]


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """Figures in percent; ``None`` where the labels hold no seen or no unseen pair to define one.

    Attributes:
        auc, best_hm, best_seen, best_unseen: On the grid of about 20 biases that published figures use.
        exact_auc: The area under the whole curve.
        seen_only: The accuracy on seen labels with seen candidates alone. The grid may stop short of it.
        bias: Where the harmonic mean is best, or 0 if that is 0 everywhere. ``seen``, ``unseen`` and the top-1
            ``state_accuracy`` and ``object_accuracy`` are taken there.
    """

    topk: int
    seen_samples: int
    unseen_samples: int
    auc: float | None = None
    best_hm: float | None = None
    best_seen: float | None = None
    best_unseen: float | None = None
    exact_auc: float | None = None
    seen_only: float | None = None
    bias: float = 0.0
    seen: float | None = None
    unseen: float | None = None
    state_accuracy: float | None = None
    object_accuracy: float | None = None
    curve: Curve | None = field(default=None, repr=False)

    @property
    def criterion(self) -> float:
        """What model selection maximises: the AUC, or the one accuracy that exists."""
        return next(value for value in (self.auc, self.best_seen, self.best_unseen) if value is not None)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class CompositionMetric:
    """Keeps each sample's k best seen and k best unseen candidates, which is all that the protocol needs.

    Of equal scores, the seen candidate wins over the unseen one, and otherwise the lower column.

    Args:
        seen: A space, whose pair ids are then the columns, or the ``[C]`` bool mask of seen columns. Only a space
            gives state and object accuracy.
        candidates: ``[C]`` bool, the columns that compete. By default the space's pairs, or all columns.
        topk: A sample is right if its label is among the k best.

    >>> metric = CompositionMetric(torch.tensor([True, False]))
    >>> metric.update(torch.tensor([[0.9, 0.1], [0.6, 0.4]]), target=torch.tensor([0, 1]))
    >>> metric.compute().best_unseen
    100.0
    """

    def __init__(self, seen: CompositionSpace | Tensor, candidates: Tensor | None = None, *, topk: int = 1) -> None:
        self._space = None
        if isinstance(seen, CompositionSpace):
            candidates = seen.mask(seen.pair_ids) if candidates is None else candidates
            self._space, seen = seen, seen.seen_mask
        self._seen = seen.cpu()
        candidates = torch.ones_like(self._seen) if candidates is None else candidates.cpu()
        for name, mask in ("seen", self._seen), ("candidates", candidates):
            if mask.dtype != torch.bool or mask.shape != (self._seen.numel(),):
                raise CocgeError(
                    f"{name} is {mask.dtype} of shape {tuple(mask.shape)}. Give one boolean for each score column."
                )
        if not 1 <= topk <= int(candidates.sum()):
            raise CocgeError(f"topk is {topk}, with {int(candidates.sum())} candidates. Give 1 up to their number.")
        self.topk = topk
        self._groups = [(candidates & group).nonzero()[:, 0] for group in (self._seen, ~self._seen)]
        self.reset()

    def reset(self) -> None:
        self._batches: list[tuple[Tensor, Tensor, Tensor]] = []

    def update(self, scores: Tensor, target: Tensor) -> None:
        """Add a batch: ``scores [B, C]`` and the true columns ``target [B]``."""
        if scores.shape != (target.numel(), len(self._seen)):
            raise CocgeError(
                f"scores has the shape {tuple(scores.shape)}. "
                f"Give [{target.numel()}, {len(self._seen)}]: a row for each target and a column for each pair."
            )
        exact = scores if scores.is_floating_point() else scores.double()
        self.update_from(lambda columns: exact[:, columns], target.to(scores.device))

    @torch.no_grad()
    def update_from(self, scorer: Callable[[Tensor], Tensor], target: Tensor, *, team: Team = ALONE) -> None:
        """Add a batch without holding its scores: ``scorer`` maps columns ``[T]`` to scores ``[B, T]``.

        The processes of a ``team`` get the same batch and split the columns.
        """
        if target.dim() != 1 or target.is_floating_point() or target.dtype == torch.bool:
            raise CocgeError(f"target is {target.dtype} of shape {tuple(target.shape)}. Give one integer a sample.")
        if len(target) == 0:
            return
        target = target.long()
        if target.min() < 0 or target.max() >= len(self._seen):
            raise CocgeError(
                f"target runs from {int(target.min())} to {int(target.max())}. Columns are 0 to {len(self._seen) - 1}."
            )
        tops = [RunningTopK(len(target), self.topk, target.device) for _ in self._groups]
        for top, group in zip(tops, self._groups, strict=True):
            top.scan(scorer, group.to(target.device), team)
        scores, ids = torch.stack([top.scores for top in tops], 1), torch.stack([top.ids for top in tops], 1)
        self._batches.append((scores.cpu(), ids.cpu(), target.cpu().clone()))

    def compute(self) -> Metrics:
        if not self._batches:
            raise CocgeError("There are no samples to evaluate. Call update() first.")
        scores, ids, target = (torch.cat(parts) for parts in zip(*self._batches, strict=True))
        metrics = sweep(scores, ids, target, self._seen[target])
        if self._space is None:
            return metrics
        predicted = torch.where(metrics.bias > scores[:, 0, 0] - scores[:, 1, 0], ids[:, 1, 0], ids[:, 0, 0])
        state, object_ = (
            _percent((guess == truth) & (predicted >= 0))
            for guess, truth in zip(self._space.factorize(predicted), self._space.factorize(target), strict=True)
        )
        return replace(metrics, state_accuracy=state, object_accuracy=object_)


def sweep(scores: Tensor, ids: Tensor, target: Tensor, is_seen: Tensor) -> Metrics:
    """The figures, from the best ``scores`` and ``ids``, ``[N, 2, k]``, of the seen (0) and unseen (1) candidates."""
    k, rows, own = scores.shape[2], torch.arange(len(target)), (~is_seen).long()
    match = ids[rows, own] == target[:, None]
    reachable, rank = match.any(dim=1), match.byte().argmax(dim=1)
    true_score = scores[rows, own, rank]
    # With `rank` of its own group ahead, a label is in the top k while it beats this member of the other group.
    lead = true_score - scores[rows, 1 - own, k - 1 - rank]
    seen_until = lead[reachable & is_seen].sort().values
    unseen_after = (-lead)[reachable & ~is_seen].sort().values
    turns = torch.cat([seen_until, unseen_after])
    turns = turns[turns.isfinite()]
    # The protocol's last bias means "unseen only", also for scores so large that 1000 would not do that.
    last = max(_UNSEEN_ONLY_BIAS, 2 * float(turns.abs().max())) if len(turns) else _UNSEEN_ONLY_BIAS

    num_seen, num_unseen = int(is_seen.sum()), int((~is_seen).sum())
    seen_only = _percent(reachable[is_seen]) if num_seen else None
    counts = Metrics(topk=k, seen_samples=num_seen, unseen_samples=num_unseen, seen_only=seen_only)
    if not num_unseen:
        at_zero = _percent((reachable & (lead >= 0))[is_seen])
        return replace(counts, best_seen=seen_only, seen=at_zero)
    if not num_seen:
        at_zero = _percent(reachable & (lead > 0))
        return replace(counts, best_unseen=_percent(reachable), unseen=at_zero)

    gaps = (scores[:, 0, -1] - true_score - _GRID_OFFSET)[reachable & ~is_seen].sort().values
    bias = torch.cat([gaps[:: max(len(gaps) // _GRID_POINTS, 1)].clamp(-last, last), gaps.new_tensor([last])])
    seen = 100 * (len(seen_until) - torch.searchsorted(seen_until, bias)).double() / num_seen
    unseen = 100 * torch.searchsorted(unseen_after, bias).double() / num_unseen
    harmonic = (2 * seen * unseen / (seen + unseen)).nan_to_num(0)
    best = int(harmonic.argmax())
    at_best = float(bias[best]), float(seen[best]), float(unseen[best])
    if harmonic[best] == 0:  # The grid may then hold only "unseen only", which is no bias to predict with.
        at_best = 0.0, _percent((reachable & (lead >= 0))[is_seen]), _percent((reachable & (lead > 0))[~is_seen])
    # Each unseen sample adds a strip as high as the seen accuracy where it turns right; ties share the strip.
    turning = unseen_after[unseen_after > -math.inf]
    still_right = sum(len(seen_until) - torch.searchsorted(seen_until, turning, right=side) for side in (False, True))
    return replace(
        counts,
        auc=float(torch.trapezoid(seen, unseen)) / 100,
        best_hm=float(harmonic[best]),
        best_seen=float(seen.max()),
        best_unseen=float(unseen.max()),
        exact_auc=50 * float(torch.as_tensor(still_right).sum()) / (num_seen * num_unseen),
        bias=at_best[0],
        seen=at_best[1],
        unseen=at_best[2],
        curve=Curve(bias.tolist(), seen.tolist(), unseen.tolist()),
    )


def _percent(right: Tensor) -> float:
    return 100 * int(right.sum()) / len(right)
