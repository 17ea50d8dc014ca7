"""Put a model's candidates, mask and calibration together. Training, evaluation and prediction all do it here."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from cocge_pyg.core.masking import best_threshold
from cocge_pyg.core.metrics import CompositionMetric, Metrics
from cocge_pyg.core.rho import hard_mask
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.data.dataset import Split, World
from cocge_pyg.inference.calibration import Calibration, fit_calibration
from cocge_pyg.inference.search import Scan, Search, Tally, search_of
from cocge_pyg.models import CompositionModel
from cocge_pyg.runs.checkpoint import Checkpoint

_IMAGES_AT_ONCE = 8192


def candidate_mask(space: CompositionSpace, split: Split, world: World) -> Tensor:
    """``[S * O]`` bool: every pair in the open world; the seen and the split's listed pairs in the closed."""
    if world == "open":
        return torch.ones(space.grid_size, dtype=torch.bool)
    return space.seen_mask | space.mask(space.encode(split.pairs))


def own_pairs(space: CompositionSpace) -> Tensor:
    """``[S * O]`` bool: the pairs of the space."""
    return torch.ones(space.grid_size, dtype=torch.bool) if space.is_open else space.mask(space.pair_ids)


def calibration_of(checkpoint: Checkpoint) -> Calibration:
    return Calibration(
        bias=checkpoint.bias, temperature=checkpoint.calibration_temperature, unseen_share=checkpoint.unseen_share
    )


def with_unseen_share(checkpoint: Checkpoint, share: float | None) -> Checkpoint:
    """The same model, calibrated for ``share`` if that is given."""
    if share is None:
        return checkpoint
    return replace(checkpoint, bias=calibration_of(checkpoint).for_share(share).bias, unseen_share=share)


class Contest:
    """A model in evaluation mode, and the pairs that compete. Make a new one when the model's weights change.

    Attributes:
        candidates: ``[S * O]`` bool, on the CPU.
    """

    def __init__(self, model: CompositionModel, candidates: Tensor) -> None:
        self.model, self.candidates = model, candidates.cpu()

    @classmethod
    def among(cls, model: CompositionModel, pairs: Tensor | None = None) -> "Contest":
        """The ``pairs``, by default the model's own, less those that are known to be impossible."""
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
        return Contest(self.model, self.candidates & hard_mask(self.model.space, rho, threshold).cpu())

    @cached_property
    def search(self) -> Search:
        return search_of(self.model, self.candidates)

    @torch.no_grad()
    def choose_threshold(self, rho: Tensor, features: Tensor, labels: Tensor) -> float:
        """The hard mask's, on validation ``features [N, F]`` with their pair ids ``labels [N]``."""
        model = self.model
        return best_threshold(
            model.space, rho, model.scorer(features), labels, self.candidates, team=model.execution.team
        )

    def metrics(self, features: Tensor, labels: Tensor, topk: int = 1) -> Metrics:
        """The protocol's figures."""
        metric = CompositionMetric(self.model.space, self.candidates, topk=topk)
        for inputs, target in zip(features.split(_IMAGES_AT_ONCE), labels.split(_IMAGES_AT_ONCE), strict=True):
            if len(target):
                metric._add_best(*self.search.best(inputs, topk), target)
        return metric.compute()

    def calibrate(self, features: Tensor, labels: Tensor, unseen_share: float) -> Calibration:
        """Fit the probabilities to validation data, for that share of unseen pairs."""
        return fit_calibration(self.model, self.search, features, labels, self.candidates, unseen_share)

    def tally(self, features: Tensor, k: int, calibration: Calibration, only: Tensor | None = None) -> Tally:
        """The k best answers and all sums. The ascending ids ``only`` replace the candidates."""
        search = self.search if only is None else Scan(self.model, only)
        return search.tally(features, k, calibration.bias, calibration.temperature)
