"""A predictor's answers as one fixed sequence of tensor operations, which is what ONNX can hold."""

import math

import torch
from torch import Tensor, nn

from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.answering import Contest
from cocge_pyg.store.checkpoint import Checkpoint


class Answers(nn.Module):
    """Features ``[B, F]`` -> the ``outputs``: ``[B, k]`` each, and ``off_topic [B]`` if the run has a detector."""

    def __init__(self, checkpoint: Checkpoint, topk: int) -> None:
        super().__init__()
        self.model, self.detector, self.contest = checkpoint.model, checkpoint.off_topic, Contest.deployed(checkpoint)
        if not self.contest.count():
            raise CocgeError("The model rules out every pair. Allow some candidates.")
        self.topk, self.temperature = min(topk, self.contest.count()), checkpoint.calibration_temperature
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


def answers_of(checkpoint: Checkpoint, topk: int) -> Answers:
    return (_GridAnswers if len(checkpoint.space.shape) == 2 else _TreeAnswers)(checkpoint, topk)


class _GridAnswers(Answers):
    """Scores every candidate."""

    def __init__(self, checkpoint: Checkpoint, topk: int) -> None:
        super().__init__(checkpoint, topk)
        candidates, prior = self.contest.mask(), self.model._separable_prior()
        offsets = torch.where(self.model.seen_mask, self.seen_offset, self.unseen_offset)
        if prior is None:
            self.ids: Tensor | None = candidates.nonzero()[:, 0]
            self.offsets = offsets[self.ids]
        else:
            self.ids, self.offsets = None, (offsets + prior.detach().flatten()).masked_fill(~candidates, -math.inf)

    def best(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.ids is None:
            by_state, by_object = self.model._factor_logits(features)
            scores = (by_state[:, :, None] + by_object[:, None, :]).flatten(1)
        else:
            scores = self.model.scorer(features)(self.ids)
        logits = (scores + self.offsets) / self.temperature
        best, places = logits.topk(self.topk, dim=1)
        # A float32 sum would lose the many small odds of a large grid.
        total = (logits - best[:, :1]).exp().double().sum(dim=1, keepdim=True).float()
        ids = places if self.ids is None else self.ids[places]
        return ids, (best - best[:, :1]).exp() / total, self.model.seen_mask[ids]


class _TreeAnswers(Answers):
    """Scores the seen combinations, and takes the unseen ones from the tree's best."""

    def __init__(self, checkpoint: Checkpoint, topk: int) -> None:
        super().__init__(checkpoint, topk)
        self.tree = self.model._prior_tree().scaled(1 / self.temperature, torch.float64)
        self.tree.log_total([torch.zeros(1, size) for size in checkpoint.space.shape])  # Makes its matrices now.
        # An id that no combination has keeps the list from being empty.
        self.sorted_ids = torch.cat([torch.tensor([-1]), self.model.seen_ids])
        # Only a bias for the unseen ones can lift one of them over seen ones that the tree ranks higher.
        self.width = self.topk + len(self.model.seen_ids) * (checkpoint.bias > 0)

    def best(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        space, seen_ids = self.model.space, self.model.seen_ids
        logits = [part.double() / self.temperature for part in self.model._factor_logits(features)]
        names, whole = self.tree.best(logits, self.width), self.tree.log_total(logits)[:, None]
        ids = space.combine(names)
        of_seen, of_unseen = (math.exp(offset / self.temperature) for offset in (self.seen_offset, self.unseen_offset))
        odds = ((self.tree.scores(logits, names) - whole).exp() * of_unseen).masked_fill(self._is_seen(ids), -1)
        total = torch.ones_like(whole) * of_unseen
        if len(seen_ids):
            shares = (self.tree.scores(logits, space.factorize(seen_ids)) - whole).exp()
            total = total + shares.sum(dim=1, keepdim=True) * (of_seen - of_unseen)
            odds, ids = torch.cat([shares * of_seen, odds], dim=1), torch.cat([seen_ids.expand_as(shares), ids], dim=1)
        best, places = odds.topk(self.topk, dim=1)
        return ids.gather(1, places), (best / total).float(), places < len(seen_ids)

    def _is_seen(self, ids: Tensor) -> Tensor:
        """A binary search, since ONNX has no operator for it."""
        places, last = torch.zeros_like(ids), len(self.sorted_ids) - 1
        for power in reversed(range(last.bit_length())):
            probe = (places + 2**power).clamp(max=last)
            places = probe.where(self.sorted_ids[probe] <= ids, places)
        return self.sorted_ids[places] == ids
