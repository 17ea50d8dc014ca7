"""A predictor's answers as one fixed sequence of tensor operations, which is what ONNX can hold."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn

from cocge_pyg.core.candidates import Candidates
from cocge_pyg.core.separable_scores import SeparableScores
from cocge_pyg.core.tree import PriorTree
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.answering import Contest
from cocge_pyg.store.checkpoint import Checkpoint

# Ids, probabilities and seen flags, each [B, k]; and for each factor its names' probabilities [B, names].
_Best = tuple[Tensor, Tensor, Tensor, Sequence[Tensor]]


class Answers(nn.Module):
    """From features ``[B, F]`` and ``known`` names ``[B or 1, factors]``, -1 for none, to the ``outputs``.

    A place that no candidate fills has a negative probability.
    """

    def __init__(self, checkpoint: Checkpoint, candidates: Candidates, topk: int) -> None:
        super().__init__()
        self.model, self.detector = checkpoint.model, checkpoint.off_topic
        if not candidates.count:
            raise CocgeError("The model rules out every pair. Allow some candidates.")
        self.topk, self.temperature = min(topk, candidates.count), checkpoint.calibration_temperature
        # The bias is taken from the kind of pair that it disfavours, so a huge one does not round the others' scores.
        self.seen_offset, self.unseen_offset = -max(checkpoint.bias, 0.0), min(checkpoint.bias, 0.0)
        further = (f"factor_{number + 1}" for number in range(2, len(checkpoint.space.shape)))
        self.outputs = ("states", "objects", *further, "probabilities", "seen", *["off_topic"] * bool(self.detector))
        self.outputs += ("best_names", "best_probabilities")

    def forward(self, features: Tensor, known: Tensor) -> tuple[Tensor, ...]:
        sides = zip(known.split(1, dim=1), self.model.space.shape, strict=True)
        bans = [torch.where((name < 0) | (name == torch.arange(size)), 0.0, -math.inf) for name, size in sides]
        ids, probabilities, seen, by_factor = self.best(features, bans)
        chances, names = (torch.stack(part, dim=1) for part in zip(*(own.max(dim=1) for own in by_factor), strict=True))
        flags = [] if self.detector is None else [self.detector(features)]
        return *self.model.space.factorize(ids), probabilities, seen, *flags, names, chances.float()

    def best(self, features: Tensor, bans: Sequence[Tensor]) -> _Best:
        """``bans`` are added to each factor's names: 0, or -inf."""
        raise NotImplementedError

    def _logits(self, features: Tensor, bans: Sequence[Tensor]) -> list[Tensor]:
        return list(map(torch.add, cast(SeparableScores, self.model.scorer(features)).logits, bans))


@torch.no_grad()
def answers_of(checkpoint: Checkpoint, topk: int) -> Answers:
    scores = checkpoint.model.scores(torch.zeros(1, checkpoint.feature_dim))
    candidates = Contest.deployed(checkpoint).candidates
    prior = scores.prior if isinstance(scores, SeparableScores) and candidates.listed is None else None
    if prior is not None and len(prior.links) > 1:
        return _TreeAnswers(checkpoint, candidates, topk, prior)
    return _GridAnswers(checkpoint, candidates, topk, None if prior is None else prior.links[0].term)


class _GridAnswers(Answers):
    """Scores every candidate; with a separable ``prior [S, O]``, as one sum of the whole grid."""

    def __init__(self, checkpoint: Checkpoint, candidates: Candidates, topk: int, prior: Tensor | None) -> None:
        super().__init__(checkpoint, candidates, topk)
        self.ids = candidates.ids() if prior is None else None
        self.seen = checkpoint.space.seen_mask if self.ids is None else checkpoint.space.is_seen(self.ids)
        self.offsets = torch.where(self.seen, self.seen_offset, self.unseen_offset)
        if prior is not None:
            self.offsets = (self.offsets + prior.detach().flatten()).masked_fill(~candidates.mask(), -math.inf)
        self.sums = None if self.ids is None else _NameSums(checkpoint, self.ids)

    def best(self, features: Tensor, bans: Sequence[Tensor]) -> _Best:
        space = self.model.space
        if self.ids is None:
            by_state, by_object = self._logits(features, bans)
            scores = (by_state[:, :, None] + by_object[:, None, :]).flatten(1)
        else:
            banned = (ban[:, names] for ban, names in zip(bans, space.factorize(self.ids), strict=True))
            scores = sum(banned, self.model.scorer(features)(self.ids))
        logits = (scores + self.offsets) / self.temperature
        best, places = logits.topk(self.topk, dim=1)
        odds = (logits - best[:, :1]).exp().double()  # A float32 sum would lose the many small odds of a large grid.
        sums = [odds.unflatten(1, space.shape).sum(dim=at) for at in (2, 1)] if self.sums is None else self.sums(odds)
        total = sums[0].sum(dim=1, keepdim=True)
        chances = ((best - best[:, :1]).exp() / total.float()).masked_fill(best == -math.inf, -1)
        return places if self.ids is None else self.ids[places], chances, self.seen[places], [s / total for s in sums]


class _TreeAnswers(Answers):
    """Scores the combinations that are seen or excluded, and takes the others from the tree's best."""

    def __init__(self, checkpoint: Checkpoint, candidates: Candidates, topk: int, prior: PriorTree) -> None:
        super().__init__(checkpoint, candidates, topk)
        self.tree = prior.scaled(1 / self.temperature, torch.float64)
        self.tree.log_marginals([torch.zeros(1, size) for size in checkpoint.space.shape])  # Makes its matrices now.
        self.seen_count, self.aside = len(candidates.seen), torch.cat([candidates.seen, candidates.excluded])
        # An id that no combination has keeps the list from being empty.
        self.sorted_ids = torch.cat([torch.tensor([-1]), self.aside.sort().values])
        # Only a bias for the unseen ones can lift one of them over seen ones that the tree ranks higher.
        self.width = self.topk + len(candidates.excluded) + self.seen_count * (checkpoint.bias > 0)
        self.sums = _NameSums(checkpoint, self.aside)

    def best(self, features: Tensor, bans: Sequence[Tensor]) -> _Best:
        space, count = self.model.space, self.seen_count
        logits = [part.double() / self.temperature for part in self._logits(features, bans)]
        marginals = self.tree.log_marginals(logits)
        names, whole = self.tree.best(logits, self.width), marginals[0].logsumexp(dim=1, keepdim=True)
        ids = space.combine(names)
        of_seen, of_unseen = (math.exp(offset / self.temperature) for offset in (self.seen_offset, self.unseen_offset))
        scores = self.tree.scores(logits, names) - whole
        odds = (scores.exp() * of_unseen).masked_fill(self._is_aside(ids) | (scores == -math.inf), -1)
        sums = [(part - whole).exp() * of_unseen for part in marginals]
        if len(self.aside):
            scores = self.tree.scores(logits, space.factorize(self.aside)) - whole
            change = scores.exp() * ((torch.arange(len(self.aside)) < count).double() * of_seen - of_unseen)
            sums = list(map(torch.add, sums, self.sums(change)))
            seen = (scores.exp() * of_seen).masked_fill(scores == -math.inf, -1)[:, :count]
            odds, ids = torch.cat([seen, odds], dim=1), torch.cat([self.aside[:count].expand_as(seen), ids], dim=1)
        (best, places), total = odds.topk(self.topk, dim=1), sums[0].sum(dim=1, keepdim=True)
        chances = (best / total).masked_fill(best < 0, -1).float()
        return ids.gather(1, places), chances, places < count, [part / total for part in sums]

    def _is_aside(self, ids: Tensor) -> Tensor:
        """A binary search, since ONNX has no operator for it."""
        places, last = torch.zeros_like(ids), len(self.sorted_ids) - 1
        for power in reversed(range(last.bit_length())):
            probe = (places + 2**power).clamp(max=last)
            places = probe.where(self.sorted_ids[probe] <= ids, places)
        return self.sorted_ids[places] == ids


class _NameSums:
    """From values ``[B, T]`` of the combinations ``ids [T]`` to each factor's sums by name, through running sums."""

    def __init__(self, checkpoint: Checkpoint, ids: Tensor) -> None:
        sides = zip(checkpoint.space.factorize(ids), checkpoint.space.shape, strict=True)
        self.orders = [
            (n.argsort(), nn.functional.pad(n.bincount(minlength=size).cumsum(0), (1, 0))) for n, size in sides
        ]

    def __call__(self, values: Tensor) -> list[Tensor]:
        running = (nn.functional.pad(values[:, order].cumsum(dim=1), (1, 0))[:, ends] for order, ends in self.orders)
        return [part[:, 1:] - part[:, :-1] for part in running]
