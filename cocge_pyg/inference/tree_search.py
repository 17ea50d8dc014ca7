"""An exact search of a grid of three or more factors, which is too large to scan."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cocge_pyg.core.topk import RunningTopK, check_scores
from cocge_pyg.core.tree import PriorTree
from cocge_pyg.inference.search import Scan, Tally, Totals, blocks, log_totals, stacked
from cocge_pyg.models import CompositionModel
from cocge_pyg.nn.embedder import Scorer

_BLOCK_VALUES = 2**22
_FIRST_SPARE = 8


class TreeSearch:
    """The seen combinations are scanned. The unseen ones are all, by message passing, less the seen ones.

    It computes in float64, so that the difference keeps its digits. Only the combinations that have the ``given``
    names compete; those are indices, or ``None`` for a factor that is free.
    """

    def __init__(self, model: CompositionModel, tree: PriorTree, given: Sequence[int | None] = ()) -> None:
        self.model, self.tree, self.given = model, tree.scaled(1, torch.float64), given
        self.seen = Scan(model, model.seen_ids)

    @torch.no_grad()
    def best(self, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        logits, seen = self._logits(features), RunningTopK(len(features), k, features.device)
        for block in blocks(self.model.seen_ids, len(features)):
            seen.add(self._scorer(logits)(block), block)
        return stacked([seen, self._best_unseen(logits, k)])

    @torch.no_grad()
    def totals(self, features: Tensor) -> Totals:
        logits = self._logits(features)
        least = self._best_unseen(logits, 1).scores[:, 0]

        def at(temperatures: Sequence[float]) -> Tensor:
            seen = log_totals(self._scorer(logits), self.model.seen_ids, features, temperatures)
            whole = [self.tree.scaled(1 / t).log_total([part / t for part in logits]) for t in temperatures]
            unseen = _without(torch.stack(whole), seen).maximum(least / least.new_tensor(temperatures)[:, None])
            return torch.stack([seen, unseen], dim=2)

        return at

    @torch.no_grad()
    def tally(self, features: Tensor, k: int, bias: float, temperature: float) -> Tally:
        logits = self._logits(features)
        seen, top = (
            self.seen.tally_of(self._scorer(logits), len(features), k, 0, temperature),
            self._best_unseen(logits, k),
        )
        top.scores.add_(bias).div_(temperature)
        top.merge(slice(None), seen.logits, seen.ids)
        whole = self.tree.scaled(1 / temperature).log_marginals([part / temperature for part in logits])
        sums = [
            (_without(of_all, of_seen) + bias / temperature).logaddexp(of_seen)
            for of_all, of_seen in zip(whole, seen.by_factor, strict=True)
        ]
        return Tally(top.scores, top.ids, sums)

    def _logits(self, features: Tensor) -> list[Tensor]:
        logits = [part.double() for part in self.model._factor_logits(features)]
        for part in logits:
            check_scores(part)
        for side, name in enumerate(self.given):
            if name is not None:
                others = torch.arange(logits[side].shape[1], device=features.device) != name
                logits[side] = logits[side].masked_fill(others, -math.inf)
        return logits

    def _scorer(self, logits: Sequence[Tensor]) -> Scorer:
        return lambda ids: self.tree.scores(logits, self.model.space.factorize(ids))

    def _best_unseen(self, logits: Sequence[Tensor], k: int) -> RunningTopK:
        """The best of all combinations, ever more of them, until k are unseen."""
        space, device = self.model.space, logits[0].device
        top, waiting = RunningTopK(len(logits[0]), k, device), torch.arange(len(logits[0]), device=device)
        count, widest = k + _FIRST_SPARE, max(link.term.numel() for link in self.tree.links)
        while len(waiting):
            unfinished = []
            for rows in waiting.split(max(1, _BLOCK_VALUES // max(widest, count * max(space.shape)))):
                own = [part[rows] for part in logits]
                names = self.tree.best(own, count)
                ids, scores = space.combine(names), self.tree.scores(own, names)
                is_seen = self.model._is_seen(ids)
                done = ((~is_seen).sum(dim=1) >= k) | scores[:, -1].isinf() | (count >= space.grid_size)
                top.merge(rows[done], scores.masked_fill(is_seen, -math.inf)[done], ids[done])
                unfinished.append(rows[~done])
            waiting, count = torch.cat(unfinished), 4 * count
        return top


def _without(whole: Tensor, part: Tensor) -> Tensor:
    """log(exp(whole) - exp(part)), which is -inf where rounding has left nothing."""
    return whole + (part - whole).nan_to_num(nan=0, neginf=-math.inf).clamp(max=0).expm1().neg().log()
