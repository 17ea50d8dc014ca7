"""Put a model's candidates, mask and calibration together. Training, evaluation and prediction all do it here."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from cocge_pyg.core.calibration import Calibration
from cocge_pyg.core.masking import best_threshold
from cocge_pyg.core.metrics import check_target, metrics_of_best
from cocge_pyg.core.protocol import Metrics
from cocge_pyg.core.rho import hard_mask
from cocge_pyg.core.space import CompositionSpace, require_two_factors
from cocge_pyg.data.dataset import Split, World
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.calibration import Trial, fit_calibration
from cocge_pyg.inference.search import Scan, Search, Tally, search_of
from cocge_pyg.inference.tree_search import TreeSearch
from cocge_pyg.models import CompositionModel
from cocge_pyg.store.checkpoint import Checkpoint

_IMAGES_AT_ONCE = 8192

# For each factor, the index of a name that is known, or None.
Given = Sequence[int | None]


def candidate_mask(space: CompositionSpace, split: Split, world: World) -> Tensor | None:
    """``[S * O]`` bool: every pair in the open world; the seen and the split's listed pairs in the closed.

    With three or more factors it is ``None``: all combinations compete, and no mask is formed.
    """
    if world == "closed":
        require_two_factors(space, "The closed world", "Use the open one.")
    if len(space.shape) > 2:
        return None
    if world == "open":
        return torch.ones(space.grid_size, dtype=torch.bool)
    return space.seen_mask | space.mask(space.encode(split.pairs))


def own_pairs(space: CompositionSpace) -> Tensor:
    """``[S * O]`` bool: the pairs of the space."""
    return torch.ones(space.grid_size, dtype=torch.bool) if space.is_open else space.mask(space.pair_ids)


class Contest:
    """A model in evaluation mode, and the pairs that compete. Make a new one when the model's weights change.

    Attributes:
        candidates: ``[S * O]`` bool, on the CPU; ``None`` for all combinations of three or more factors.
    """

    def __init__(self, model: CompositionModel, candidates: Tensor | None) -> None:
        if candidates is not None:
            require_two_factors(model.space, "A mask of candidates")
        self.model, self.candidates = model, None if candidates is None else candidates.cpu()

    @classmethod
    def among(cls, model: CompositionModel, pairs: Tensor | None = None) -> "Contest":
        """The ``pairs``, by default the model's own, less those that are known to be impossible."""
        if len(model.space.shape) > 2:
            return cls(model, pairs)
        return cls(model, (own_pairs(model.space) if pairs is None else pairs.cpu()) & model.possible.cpu())

    @classmethod
    def deployed(cls, checkpoint: Checkpoint) -> "Contest":
        """What ``predict`` chooses from."""
        if checkpoint.candidates is not None:
            return cls(checkpoint.model, checkpoint.candidates)
        contest = cls.among(checkpoint.model)
        return (
            contest if checkpoint.threshold is None else contest.masked(checkpoint.feasibility(), checkpoint.threshold)
        )

    def masked(self, rho: Tensor, threshold: float) -> "Contest":
        """Without the unseen pairs whose feasibility ``rho [S, O]`` does not exceed ``threshold``."""
        return Contest(self.model, self.mask() & hard_mask(self.model.space, rho, threshold).cpu())

    def mask(self) -> Tensor:
        """The candidates, for what cannot do without their mask."""
        require_two_factors(self.model.space, "A hard mask")
        assert self.candidates is not None
        return self.candidates

    def count(self, given: Given = ()) -> int:
        """How many candidates have the ``given`` names."""
        if self.candidates is None:
            fixed = {side for side, name in enumerate(given) if name is not None}
            return math.prod(size for side, size in enumerate(self.model.space.shape) if side not in fixed)
        return int(self.candidates[self._cells(given)].count_nonzero()) if given else self._count

    @cached_property
    def search(self) -> Search:
        if self.candidates is None:
            return TreeSearch(self.model, self.model._prior_tree())
        return search_of(self.model, self.candidates)

    @torch.no_grad()
    def choose_threshold(self, rho: Tensor, features: Tensor, labels: Tensor) -> float:
        """The hard mask's, on validation ``features [N, F]`` with their pair ids ``labels [N]``."""
        if labels.dim() > 1:
            raise CocgeError("A hard mask is chosen on labels that have one name for each factor. Leave it out.")
        model = self.model
        return best_threshold(model.space, rho, model.scorer(features), labels, self.mask(), team=model.execution.team)

    def metrics(self, features: Tensor, labels: Tensor, topk: int = 1, *, warn: bool = False) -> Metrics:
        """The protocol's figures. ``warn`` is for a user's own model, whose scores they can scale."""
        if not len(labels) or not 1 <= topk <= self.count():
            raise CocgeError(f"topk is {topk}, for {len(labels)} samples. Give a sample, and 1 to {self.count():,}.")
        if labels.dim() != 3:
            check_target(labels, self.model.space.grid_size)
        if len(features) != len(labels):
            raise CocgeError(f"There are {len(features)} rows of features. Give one for each of {len(labels)} labels.")
        best = zip(*(self.search.best(inputs, topk) for inputs in features.split(_IMAGES_AT_ONCE)), strict=True)
        scores, ids = (torch.cat(parts).cpu() for parts in best)
        warn = warn and self.model.execution.team.leads
        return metrics_of_best(self.model.space, scores.double(), ids, labels.cpu().long(), warn=warn)

    def calibrate(self, features: Tensor, labels: Tensor, unseen_share: float) -> Calibration:
        """Fit the probabilities to validation data, for that share of unseen pairs."""
        return fit_calibration([self.trial(features, labels)], unseen_share)

    def trial(self, features: Tensor, labels: Tensor) -> Trial:
        return Trial.of(self.model, self.search, features, labels, self.candidates)

    def tally(self, features: Tensor, k: int, calibration: Calibration, given: Given = ()) -> Tally:
        """The k best answers and all sums, among the candidates with the ``given`` names; if none, among all such."""
        search: Search
        if not given:
            search = self.search
        elif self.candidates is None:
            search = TreeSearch(self.model, self.model._prior_tree(), given)
        else:
            ids = self._cells(given)
            search = Scan(self.model, ids[self.candidates[ids]] if self.count(given) else ids)
        return search.tally(features, max(1, min(k, self.count(given))), calibration.bias, calibration.temperature)

    @cached_property
    def _count(self) -> int:
        return int(self.mask().count_nonzero())

    def _cells(self, given: Given) -> Tensor:
        """The ascending ids of the pairs that have the given names."""
        states, objects = (
            torch.arange(size) if name is None else torch.tensor([name])
            for name, size in zip(given, self.model.space.shape, strict=True)
        )
        return self.model.space.combine([states[:, None], objects]).flatten()
