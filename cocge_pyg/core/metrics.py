"""Collect what the protocol needs of each sample, in one streaming pass and from any number of processes."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from cocge_pyg.core.label_sets import shows_seen_pair, true_names
from cocge_pyg.core.protocol import GRID_OFFSET, Metrics, best_at, percent, sweep
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.core.topk import RunningTopK
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.distributed import ALONE, Team, current_team

logger = logging.getLogger(__name__)

# The grid's offset moves a few samples in any large test set. It is worth a warning beyond both of these.
_NOTABLE_POINTS, _NOTABLE_SHARE = 0.05, 0.02


class _Samples(NamedTuple):
    """``scores`` and ``ids`` ``[N, 2, k]``; ``target [N]``; the caller's ``sample_ids [N]``, or -1."""

    scores: Tensor
    ids: Tensor
    target: Tensor
    sample_ids: Tensor

    def without_repeats(self) -> "_Samples":
        ordered, order = self.sample_ids.sort(stable=True)
        kept = order[(ordered < 0) | (ordered != ordered.roll(1)) | (torch.arange(len(order)) == 0)]
        return _Samples(*(part[kept] for part in self))


class CompositionMetric:
    """Computes the protocol's :class:`Metrics` from batches of scores.

    It keeps only each sample's k best seen and k best unseen candidates. Of equal scores, the seen candidate wins
    over the unseen one, and otherwise the lower column.

    Args:
        seen: Which score columns are seen pairs. Give a space, whose pair ids are then the columns, or a ``[C]``
            bool mask. Only a space gives state and object accuracy.
        candidates: A ``[C]`` bool mask of the columns that compete. By default these are the space's pairs, or all.
        topk: A sample is right if its label is among this many best candidates.

    >>> metric = CompositionMetric(torch.tensor([True, False]))
    >>> metric.update(torch.tensor([[0.9, 0.1], [0.6, 0.4]]), target=torch.tensor([0, 1]))
    >>> metric.compute().best_unseen
    100.0
    """

    def __init__(self, seen: CompositionSpace | Tensor, candidates: Tensor | None = None, *, topk: int = 1) -> None:
        self._space = None
        if isinstance(seen, CompositionSpace):
            if candidates is None and not seen.is_open:
                candidates = seen.mask(seen.pair_ids)
            self._space, seen = seen, seen.seen_mask
        self._seen = seen.cpu()
        self._candidates = torch.ones_like(self._seen) if candidates is None else candidates.to("cpu", copy=True)
        for name, mask in ("seen", self._seen), ("candidates", self._candidates):
            if mask.dtype != torch.bool or mask.shape != (self._seen.numel(),):
                raise CocgeError(
                    f"{name} is {mask.dtype} of shape {tuple(mask.shape)}. Give one boolean for each score column."
                )
        if not 1 <= topk <= (count := int(self._candidates.count_nonzero())):
            raise CocgeError(f"topk is {topk}, with {count} candidates. Give 1 up to their number.")
        self.topk = topk
        self.reset()

    def reset(self) -> None:
        """Forget all samples, as at the start of another validation pass."""
        best, each = torch.empty(0, 2, self.topk), torch.empty(0, dtype=torch.long)
        self._batches = [_Samples(best.double(), best.long(), each, each)]

    def update(self, scores: Tensor, target: Tensor, *, sample_ids: Tensor | None = None) -> None:
        """Add a batch.

        Args:
            scores: ``[B, C]``, with a row for each sample. A score of -inf rules a candidate out.
            target: ``[B]``, the column of each sample's true pair.
            sample_ids: ``[B]``, each sample's index in its data set. Samples with the same index count once, which
                undoes the padding of a ``DistributedSampler``.
        """
        if scores.shape != (target.numel(), len(self._seen)):
            raise CocgeError(
                f"scores has the shape {tuple(scores.shape)}. "
                f"Give [{target.numel()}, {len(self._seen)}]: a row for each target and a column for each pair."
            )
        exact = scores if scores.is_floating_point() else scores.double()
        self.update_from(lambda columns: exact[:, columns], target.to(scores.device), sample_ids=sample_ids)

    @torch.no_grad()
    def update_from(
        self,
        scorer: Callable[[Tensor], Tensor],
        target: Tensor,
        *,
        sample_ids: Tensor | None = None,
        team: Team = ALONE,
    ) -> None:
        """Add a batch without ever holding all of its scores.

        Args:
            scorer: A function from columns ``[T]`` to the batch's scores ``[B, T]``, such as ``model.scorer(x)``.
            target: ``[B]``, the column of each sample's true pair, on the scorer's device.
            sample_ids: ``[B]``, as in :meth:`update`.
            team: Processes that all got this same batch, and split the columns between them.
        """
        check_target(target, len(self._seen))
        if len(target) == 0:
            return
        tops = [RunningTopK(len(target), self.topk, target.device) for _ in self._groups]
        for top, group in zip(tops, self._groups, strict=True):
            top.scan(scorer, group.to(target.device), team)
        scores, ids = torch.stack([top.scores for top in tops], 1), torch.stack([top.ids for top in tops], 1)
        self._add_best(scores, ids, target, sample_ids)

    def compute(self, *, across_ranks: bool = False) -> Metrics:
        """The figures of all samples so far. It logs a warning if the scores are too close for the published grid.

        Args:
            across_ranks: Whether to include the samples of all processes of ``torch.distributed``'s default group.
                Every process must then make this call, and all get the same figures. They may hold different
                numbers of samples, or none. Without a process group it changes nothing.
        """
        team = current_team() if across_ranks else ALONE
        samples = _Samples(*(team.concatenate(torch.cat(parts)) for parts in zip(*self._batches, strict=True)))
        scores, ids, target, _ = samples.without_repeats()
        if len(target) == 0:
            raise CocgeError("There are no samples to evaluate. Call update() first.")
        if self._space is not None:
            return metrics_of_best(self._space, scores, ids, target, warn=team.leads)
        return _swept(scores, ids, target, self._seen[target], warn=team.leads)

    def _add_best(self, scores: Tensor, ids: Tensor, target: Tensor, sample_ids: Tensor | None = None) -> None:
        """Add a batch by its best candidates, ``[B, 2, k]``: the seen (0) and unseen (1) ones' ``RunningTopK``."""
        if sample_ids is None:
            sample_ids = torch.full((len(target),), -1)
        elif sample_ids.shape != target.shape or sample_ids.is_floating_point() or (sample_ids < 0).any():
            raise CocgeError(
                "sample_ids must have one integer of 0 or more for each target. Give the samples' indices."
            )
        integers = (part.to("cpu", torch.long, copy=True) for part in (ids, target, sample_ids))
        self._batches.append(_Samples(scores.detach().to("cpu", torch.float64, copy=True), *integers))

    @cached_property
    def _groups(self) -> list[Tensor]:
        """The seen and the unseen candidates' columns. At 8 bytes a pair, they are listed only for a scan."""
        return [(self._candidates & group).nonzero()[:, 0] for group in (self._seen, ~self._seen)]


def check_target(target: Tensor, columns: int) -> None:
    if target.dim() != 1 or target.is_floating_point() or target.dtype == torch.bool:
        raise CocgeError(f"target is {target.dtype} of shape {tuple(target.shape)}. Give one integer a sample.")
    if len(target):
        least, most = map(int, target.long().aminmax())
        if least < 0 or most >= columns:
            raise CocgeError(f"target runs from {least} to {most}. Columns are 0 to {columns - 1}.")


def metrics_of_best(space: CompositionSpace, scores: Tensor, ids: Tensor, labels: Tensor, *, warn: bool) -> Metrics:
    """From the best candidates ``[N, 2, k]``, on the CPU. Any of a sample's true pairs is right."""
    hits = true_names(space, labels, ids.flatten(1)).all(dim=0).view(ids.shape)
    metrics = _swept(scores, ids, hits, shows_seen_pair(space, labels), warn=warn)
    right = true_names(space, labels, best_at(metrics.bias, scores, ids)).any(dim=2)
    return replace(metrics, state_accuracy=percent(right[0]), object_accuracy=percent(right[1]))


def _swept(scores: Tensor, ids: Tensor, target: Tensor, is_seen: Tensor, *, warn: bool) -> Metrics:
    metrics = sweep(scores, ids, target, is_seen)
    if warn:
        _warn_of_offset(metrics, sweep(scores, ids, target, is_seen, grid_offset=0))
    return metrics


def _warn_of_offset(published: Metrics, without: Metrics) -> None:
    pairs = [(getattr(published, name), getattr(without, name)) for name in ("auc", "best_hm")]
    if published.auc is not None and any(abs(a - b) > max(_NOTABLE_POINTS, _NOTABLE_SHARE * b) for a, b in pairs):
        logger.warning(
            "These scores lie so close together that the published grid's offset of %g changes the result: the AUC "
            "is %.2f with it and %.2f without, and the best harmonic mean %.2f and %.2f. "
            "Multiply the scores by a large number, or use exact_auc and exact_hm.",
            GRID_OFFSET,
            *pairs[0],
            *pairs[1],
        )
