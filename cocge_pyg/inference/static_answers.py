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


class Answers(nn.Module):
    """Features ``[B, F]`` -> the ``outputs``: ``[B, k]`` each, and ``off_topic [B]`` if the run has a detector."""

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

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        ids, probabilities, seen = self.best(features)
        answers = *self.model.space.factorize(ids), probabilities, seen
        return answers if self.detector is None else (*answers, self.detector(features))

    def best(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The best pairs' ids and probabilities, and whether they are seen."""
        raise NotImplementedError

    def _logits(self, features: Tensor) -> Sequence[Tensor]:
        return cast(SeparableScores, self.model.scorer(features)).logits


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

    def best(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.ids is None:
            by_state, by_object = self._logits(features)
            scores = (by_state[:, :, None] + by_object[:, None, :]).flatten(1)
        else:
            scores = self.model.scorer(features)(self.ids)
        logits = (scores + self.offsets) / self.temperature
        best, places = logits.topk(self.topk, dim=1)
        # A float32 sum would lose the many small odds of a large grid.
        total = (logits - best[:, :1]).exp().double().sum(dim=1, keepdim=True).float()
        return places if self.ids is None else self.ids[places], (best - best[:, :1]).exp() / total, self.seen[places]


class _TreeAnswers(Answers):
    """Scores the combinations that are seen or excluded, and takes the others from the tree's best."""

    def __init__(self, checkpoint: Checkpoint, candidates: Candidates, topk: int, prior: PriorTree) -> None:
        super().__init__(checkpoint, candidates, topk)
        self.tree = prior.scaled(1 / self.temperature, torch.float64)
        self.tree.log_total([torch.zeros(1, size) for size in checkpoint.space.shape])  # Makes its matrices now.
        self.seen_count, self.aside = len(candidates.seen), torch.cat([candidates.seen, candidates.excluded])
        # An id that no combination has keeps the list from being empty.
        self.sorted_ids = torch.cat([torch.tensor([-1]), self.aside.sort().values])
        # Only a bias for the unseen ones can lift one of them over seen ones that the tree ranks higher.
        self.width = self.topk + len(candidates.excluded) + self.seen_count * (checkpoint.bias > 0)

    def best(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        space, count = self.model.space, self.seen_count
        logits = [part.double() / self.temperature for part in self._logits(features)]
        names, whole = self.tree.best(logits, self.width), self.tree.log_total(logits)[:, None]
        ids = space.combine(names)
        of_seen, of_unseen = (math.exp(offset / self.temperature) for offset in (self.seen_offset, self.unseen_offset))
        odds = ((self.tree.scores(logits, names) - whole).exp() * of_unseen).masked_fill(self._is_aside(ids), -1)
        total = torch.ones_like(whole) * of_unseen
        if len(self.aside):
            shares = (self.tree.scores(logits, space.factorize(self.aside)) - whole).exp()
            seen = shares[:, :count] * of_seen
            total = total + seen.sum(dim=1, keepdim=True) - shares.sum(dim=1, keepdim=True) * of_unseen
            odds, ids = torch.cat([seen, odds], dim=1), torch.cat([self.aside[:count].expand_as(seen), ids], dim=1)
        best, places = odds.topk(self.topk, dim=1)
        return ids.gather(1, places), (best / total).float(), places < count

    def _is_aside(self, ids: Tensor) -> Tensor:
        """A binary search, since ONNX has no operator for it."""
        places, last = torch.zeros_like(ids), len(self.sorted_ids) - 1
        for power in reversed(range(last.bit_length())):
            probe = (places + 2**power).clamp(max=last)
            places = probe.where(self.sorted_ids[probe] <= ids, places)
        return self.sorted_ids[places] == ids
