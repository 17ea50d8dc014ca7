"""Feasibility margins for a loss over all pairs (Eq. 11 and 12)."""

import warnings
from typing import Self

import torch
from torch import Tensor

from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.nn.derived import DerivingModule
from cocge_pyg.nn.sampling import PairSampler

_STEPS_OF_AN_EPOCH = 10


class Margins(DerivingModule):
    """Counts epochs, and says which pairs a step's softmax covers and what is added to their logits.

    Args:
        alpha: The full margin, reached linearly after ``warmup`` epochs.
        negatives: Unseen pairs to draw in each step; 0 takes them all.
    """

    epoch: Tensor

    def __init__(self, *, alpha: float, temperature: float, warmup: int, negatives: int) -> None:
        super().__init__()
        self.alpha, self.temperature, self.warmup, self.negatives = alpha, temperature, warmup, negatives
        self.register_buffer("epoch", torch.tensor(0))
        self._steps_without_rho = 0

    def train(self, mode: bool = True) -> Self:
        """A loop that forgets ``end_epoch()`` trains a closed-world model, and nothing else would show it."""
        if not mode and self._steps_without_rho >= _STEPS_OF_AN_EPOCH:
            self._steps_without_rho = 0
            warnings.warn(
                "This open-world model is evaluated after training, but end_epoch() was never called, so it has no "
                "feasibility and no margins. Call model.end_epoch() after each epoch's steps, before validation.",
                stacklevel=2,
            )
        return super().train(mode)

    def advance(self) -> None:
        """Call it whenever rho has been recomputed."""
        self.epoch += 1
        self._steps_without_rho = 0
        self.forget()

    def most_pairs(self, space: CompositionSpace) -> int:
        """How many pairs a step's softmax covers, at most."""
        if not space.is_open:
            return len(space.seen_ids)
        return min(space.grid_size, len(space.seen_ids) + (self.negatives or space.grid_size))

    def pairs(
        self, rho: Tensor, seen_ids: Tensor, seen_mask: Tensor, *, is_open: bool = True
    ) -> tuple[Tensor | None, Tensor | None]:
        """Ids ``[P]`` (``None``: the whole grid) and logit offsets ``[P]`` (``None``: zero).

        Args:
            rho: The feasibility ``[S, O]``.
            seen_ids, seen_mask: The model's.
            is_open: Whether the model trains in the open world. Otherwise the seen pairs alone compete.
        """
        epoch = self.derived("epoch", lambda: int(self.epoch))
        if epoch == 0:  # There is no rho yet.
            self._steps_without_rho += is_open and self.training
            return seen_ids, None
        alpha = self.alpha * min(1, epoch / max(1, self.warmup))
        scale = -alpha / self.temperature
        offset = self.derived("offset", lambda: (rho.flatten() * scale).masked_fill(seen_mask, 0), rho)
        if not 0 < self.negatives < len(offset) - len(seen_ids):
            return None, offset
        return self.derived("sampler", lambda: PairSampler(offset, seen_mask), rho).draw(self.negatives)
