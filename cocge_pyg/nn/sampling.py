"""An unbiased estimate of the softmax's denominator from a few of the unseen pairs."""

import math

import torch
from torch import Tensor


class PairSampler:
    """Draws unseen pairs, each with the offset that makes up for those left out.

    A pair's term in the denominator is ``exp(cosine / T + offset)``. Half of the draws follow ``exp(offset)``,
    the factor known in advance, and half are uniform, which bounds every pair's correction. A draw costs
    ``log P``: the work that grows with the grid is done here, once for each rho.

    Args:
        offset: ``[S * O]``, by pair id.
        seen: ``[S * O]`` bool. These are in every step's loss.
    """

    def __init__(self, offset: Tensor, seen: Tensor) -> None:
        self.seen_ids, self.unseen_ids = seen.nonzero()[:, 0], (~seen).nonzero()[:, 0]
        unseen_offset = offset[self.unseen_ids].double()
        probability = (unseen_offset.softmax(dim=0) + 1 / len(unseen_offset)) / 2
        self.cumulative = probability.cumsum(dim=0)
        self.corrected = (unseen_offset - probability.log()).to(offset.dtype)

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        """The ids and offsets, ``[K + count]``, of all seen pairs and ``count`` draws.

        One draw falls in each of ``count`` equal slices of the distribution, which spreads them over the states.
        """
        like = self.cumulative
        points = torch.rand(count, dtype=like.dtype, device=like.device).add_(torch.arange(count, device=like.device))
        drawn = torch.searchsorted(like, points / count).clamp_(max=len(like) - 1)
        offsets = [self.corrected.new_zeros(len(self.seen_ids)), self.corrected[drawn] - math.log(count)]
        return torch.cat([self.seen_ids, self.unseen_ids[drawn]]), torch.cat(offsets)
