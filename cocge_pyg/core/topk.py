"""Each row's k best columns, kept while blocks of scores stream past."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.distributed import ALONE, Team

_CPU_BLOCK_SCORES = 2**20  # Larger blocks leave the cache, and are then several times slower.
_GPU_BLOCK_SCORES = 2**26
_MAX_BLOCK_COLUMNS = 8192


class RunningTopK:
    """``scores`` and ``ids``, ``[N, k]``, best first. Of equal scores the lower id wins, whatever the blocks are.

    An empty place has the score -inf and the id -1. A column that scores -inf never takes a place.
    """

    def __init__(self, rows: int, k: int, device: torch.device) -> None:
        self.k = k
        self.scores = torch.full((rows, k), -math.inf, dtype=torch.float64, device=device)
        self.ids = torch.full((rows, k), -1, device=device)

    def add(self, scores: Tensor, ids: Tensor) -> None:
        """Take in ``scores [N, T]`` of the columns ``ids [T]``, which ascend."""
        peak = scores.amax(dim=1)
        check_scores(peak)
        # A maximum costs a fraction of a maximum with its index, and after a few blocks few rows improve.
        rows = (peak >= self.scores[:, -1]).nonzero()[:, 0]
        if len(rows):
            best, columns = best_columns(scores if len(rows) == len(scores) else scores[rows], self.k)
            self.merge(rows, best, ids[columns])

    def scan(self, scorer: Callable[[Tensor], Tensor], ids: Tensor, team: Team = ALONE) -> None:
        """Take in the ascending columns ``ids``, block by block. A team's processes split the blocks."""
        if len(ids) == 0:
            return
        budget = _CPU_BLOCK_SCORES if ids.device.type == "cpu" else _GPU_BLOCK_SCORES
        blocks = ids.split(min(_MAX_BLOCK_COLUMNS, max(1, budget // len(self.ids))))
        fresh = self if team.size == 1 else RunningTopK(len(self.ids), self.k, ids.device)
        for block in team.share(blocks):
            fresh.add(scorer(block), block)
        if team.size > 1:
            for scores, best in zip(team.stack(fresh.scores), team.stack(fresh.ids), strict=True):
                self.merge(slice(None), scores, best)

    def merge(self, rows: Tensor | slice, scores: Tensor, ids: Tensor) -> None:
        """Take in ``scores`` and ``ids``, both ``[R, T]`` and in any order, for the samples ``rows``."""
        ids, by_id = torch.cat([self.ids[rows], ids], dim=1).sort(dim=1)
        scores = torch.cat([self.scores[rows], scores.double()], dim=1).gather(1, by_id)
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        best = scores[:, : self.k]
        self.scores[rows] = best
        self.ids[rows] = ids.gather(1, order[:, : self.k]).masked_fill_(best == -math.inf, -1)


def check_scores(scores: Tensor) -> None:
    if not (scores < math.inf).all():
        raise CocgeError("Some scores are NaN or +inf. Give finite scores, or -inf for a pair that is ruled out.")


def best_columns(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k best scores and their columns. At the cut, the lower column wins a tie."""
    if k == 1:
        first = scores.max(dim=1, keepdim=True)
        return first.values, first.indices
    best, columns = scores.topk(min(k + 1, scores.shape[1]), dim=1)
    if best.shape[1] > k:  # topk breaks ties at will, which matters only at the cut.
        tied = (best[:, k - 1] == best[:, k]).nonzero()[:, 0]
        columns[tied] = scores[tied].sort(dim=1, descending=True, stable=True).indices[:, : k + 1]
    return best[:, :k], columns[:, :k]
