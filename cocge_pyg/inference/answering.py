"""Put a model's candidates, mask and calibration together. Training, evaluation and prediction all do it here."""

import torch
from torch import Tensor

from cocge_pyg.core.calibration import Calibration
from cocge_pyg.core.candidates import Candidates
from cocge_pyg.core.label_sets import are_plain
from cocge_pyg.core.masking import best_threshold
from cocge_pyg.core.metrics import check_target, metrics_of_best
from cocge_pyg.core.protocol import Metrics
from cocge_pyg.core.rho import hard_mask
from cocge_pyg.core.space import CompositionSpace, require_two_factors
from cocge_pyg.data.dataset import Split
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.calibration import Trial, fit_calibration
from cocge_pyg.models import CompositionModel
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.utils.choices import World

_IMAGES_AT_ONCE = 8192


def candidates_for(space: CompositionSpace, split: Split, world: World) -> Candidates:
    """Every pair in the open world; the seen and the split's listed pairs in the closed."""
    return Candidates(space, None if world == "open" else torch.cat([space.seen_ids, space.encode(split.pairs)]))


class Contest:
    """A model in evaluation mode, and the pairs that compete."""

    def __init__(self, model: CompositionModel, candidates: Candidates) -> None:
        self.model, self.candidates = model, candidates

    @classmethod
    def among(cls, model: CompositionModel, pairs: Candidates | None = None) -> "Contest":
        """The ``pairs``, by default the model's own, less those that are known to be impossible."""
        return cls(model, (pairs or Candidates.of(model.space)).without(model.knowledge.ruled_out(model.space)))

    @classmethod
    def deployed(cls, checkpoint: Checkpoint) -> "Contest":
        """What ``predict`` chooses from."""
        if checkpoint.candidates is not None:
            return cls(checkpoint.model, Candidates.of(checkpoint.space, checkpoint.candidates))
        contest, threshold = cls.among(checkpoint.model), checkpoint.threshold
        return contest if threshold is None else contest.masked(checkpoint.feasibility(), threshold)

    def masked(self, rho: Tensor, threshold: float) -> "Contest":
        """Without the unseen pairs whose feasibility ``rho [S, O]`` does not exceed ``threshold``."""
        space = self.model.space
        return Contest(
            self.model, Candidates.of(space, self.candidates.mask() & hard_mask(space, rho, threshold).cpu())
        )

    @torch.no_grad()
    def choose_threshold(self, rho: Tensor, features: Tensor, labels: Tensor) -> float:
        """The hard mask's, on validation ``features [N, F]`` with their pair ids ``labels [N]``."""
        model = self.model
        require_two_factors(model.space, "A hard mask")
        if not are_plain(labels):
            raise CocgeError("A hard mask is chosen on labels that have one name for each factor. Leave it out.")
        scores, mask = model.scores(features), self.candidates.mask()
        return best_threshold(model.space, rho, scores, labels, mask, team=model.execution.team)

    @torch.no_grad()
    def metrics(self, features: Tensor, labels: Tensor, topk: int = 1, *, warn: bool = False) -> Metrics:
        """The protocol's figures. ``warn`` is for a user's own model, whose scores they can scale."""
        if not len(labels) or not 1 <= topk <= self.candidates.count:
            count = self.candidates.count
            raise CocgeError(f"topk is {topk}, for {len(labels)} samples. Give a sample, and 1 to {count:,}.")
        if are_plain(labels):
            check_target(labels, self.model.space.grid_size)
        if len(features) != len(labels):
            raise CocgeError(f"There are {len(features)} rows of features. Give one for each of {len(labels)} labels.")
        best = (self.model.scores(part).best(topk, self.candidates) for part in features.split(_IMAGES_AT_ONCE))
        scores, ids = (torch.cat(parts).cpu() for parts in zip(*best, strict=True))
        warn = warn and self.model.execution.team.leads
        return metrics_of_best(self.model.space, scores, ids, labels.cpu().long(), warn=warn)

    def calibrate(self, features: Tensor, labels: Tensor, unseen_share: float) -> Calibration:
        """Fit the probabilities to validation data, for that share of unseen pairs."""
        return fit_calibration([Trial.of(self.model, self.candidates, features, labels)], unseen_share)
