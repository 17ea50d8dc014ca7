"""Feasibility margins for a loss over all pairs (Eq. 11 and 12)."""

import torch
from torch import Tensor

from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.nn.derived import DerivingModule
from cocge_pyg.nn.sampling import PairSampler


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

    def advance(self) -> None:
        """Call it whenever rho has been recomputed."""
        self.epoch += 1
        self.forget()

    def most_pairs(self, space: CompositionSpace) -> int:
        """How many pairs a step's softmax covers, at most."""
        if not space.is_open:
            return len(space.seen_ids)
        return min(space.grid_size, len(space.seen_ids) + (self.negatives or space.grid_size))

    def pairs(self, rho: Tensor, seen_ids: Tensor, seen_mask: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Ids ``[P]`` (``None``: the whole grid) and logit offsets ``[P]`` (``None``: zero)."""
        epoch = self.derived("epoch", lambda: int(self.epoch))
        if epoch == 0:  # There is no rho yet.
            return seen_ids, None
        alpha = self.alpha * min(1, epoch / max(1, self.warmup))
        scale = -alpha / self.temperature
        offset = self.derived("offset", lambda: (rho.flatten() * scale).masked_fill(seen_mask, 0), rho)
        if not 0 < self.negatives < len(offset) - len(seen_ids):
            return None, offset
        return self.derived("sampler", lambda: PairSampler(offset, seen_mask), rho).draw(self.negatives)
