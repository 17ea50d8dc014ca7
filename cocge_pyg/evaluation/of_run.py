"""Evaluate a run, or anyone's scores, under one protocol."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cocge_pyg._utils.distributed import Team, join_team
from cocge_pyg.core.masking import best_threshold
from cocge_pyg.core.metrics import CompositionMetric, Metrics
from cocge_pyg.core.rho import hard_mask as mask_by_feasibility
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.data.dataset import Dataset, Split, World
from cocge_pyg.errors import CocgeError
from cocge_pyg.models import CompositionModel
from cocge_pyg.nn import Execution
from cocge_pyg.runs.checkpoint import Checkpoint
from cocge_pyg.runs.folder import RunFolder
from cocge_pyg.runs.inputs import check_images_exist, open_dataset, split_inputs

_IMAGES_AT_ONCE = 8192


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Figures, with what they were measured on.

    Attributes:
        epoch: The one that was kept; 0 for a model that was not trained.
        outside_graph: Candidates that the model's graph lacks, and that were embedded from their primitives.
        threshold: The hard mask's, or ``None``.
        dropout_on: The form of dropout that the model was trained with, if it has the choice.
    """

    metrics: Metrics
    model: str
    split: str
    world: str
    epoch: int = 0
    candidates: int
    outside_graph: int = 0
    threshold: float | None = None
    dropout_on: str | None = None
    factors: tuple[str, str]

    def to_dict(self) -> dict[str, Any]:
        """All side by side, as ``--json`` prints it."""
        context = {name: value for name, value in vars(self).items() if name != "metrics"}
        return {**context, **self.metrics.to_dict()}


def evaluate(
    run: str | Path,
    *,
    split: str = "test",
    world: World | None = None,
    topk: int = 1,
    hard_mask: bool | None = None,
    mask_from: str | Path | None = None,
    data: str | Path | Dataset | None = None,
    features: str | Path | None = None,
    device: str = "auto",
    progress: bool = False,
) -> Evaluation:
    """Evaluate a run's kept epoch.

    Args:
        world: Which candidates compete; by default those of the training world.
        hard_mask: Whether to drop pairs under a feasibility threshold chosen on validation data; by default as trained.
        mask_from: Another run, whose feasibility makes the hard mask.
        data, features: Where the data set and its feature file are now, if they have moved.
    """
    if mask_from is not None:
        if hard_mask is False:
            raise CocgeError("--mask-from and --no-hard-mask exclude each other. Give one of them.")
        hard_mask = True
    with join_team(device) as team:
        job = RunOnData(run, data, team, progress, mask_from, world=world, hard_mask=hard_mask, features=features)
        return job.evaluate(split, topk)


class RunOnData:
    """A run's kept model with its data. ``changes`` that are not ``None`` replace its settings."""

    def __init__(
        self,
        run: str | Path,
        data: str | Path | Dataset | None,
        team: Team,
        progress: bool,
        mask_from: str | Path | None = None,
        **changes: object,
    ) -> None:
        self.checkpoint = Checkpoint.load(run).to(team.device)
        folder, given = RunFolder(run), {name: value for name, value in changes.items() if value is not None}
        if folder.description.is_file():  # The run may have been told of a new place after its best epoch.
            given.setdefault("features", folder.config().features)
        self.config = self.checkpoint.config.updated(**given)
        if data is None or isinstance(data, str | Path):
            data = folder.data(data)
        elif not isinstance(data, Dataset):
            raise CocgeError("A run keeps its own labels and split. As data, give only the path of its images.")
        self.dataset, self.team, self.progress = open_dataset(data, self.config), team, progress and team.leads
        self.model, self._features = self.checkpoint.model, dict[str, Tensor]()
        self.model.execution = Execution(team=team)
        self._mask, self.threshold = self.model.possible.cpu(), None
        if self.config.hard_mask:
            rho, self.threshold = _masking_feasibility(self.checkpoint, mask_from), self.checkpoint.threshold
            if self.threshold is None or mask_from is not None or self.config.world != self.checkpoint.config.world:
                self.threshold = choose_threshold(self.model, rho, *self.task("val"))
            self._mask = self._mask & mask_by_feasibility(self.model.space, rho, self.threshold).cpu()

    def task(self, split: str) -> tuple[Tensor, Tensor, Tensor]:
        """A split's features ``[N, F]``, labels ``[N]`` and candidates ``[S * O]``."""
        part, space = self.dataset.filled_split(split), self.model.space
        labels = space.encode(part.labels).to(self.team.device)
        if split not in self._features:
            if part.features is None:
                check_images_exist(self.dataset, [part])
            inputs = split_inputs(self.dataset, part, self.checkpoint.backbone, self.config, self.team, self.progress)
            self._features[split] = inputs.all_features()
        if (width := self._features[split].shape[1]) != self.checkpoint.feature_dim:
            raise CocgeError(
                f"The features are {width} wide, but the run was trained on {self.checkpoint.feature_dim}. "
                "Give the features that it was trained on."
            )
        return self._features[split], labels, candidate_mask(space, part, self.config.world) & self._mask

    def evaluate(self, split: str, topk: int = 1) -> Evaluation:
        features, labels, candidates = self.task(split)
        return Evaluation(
            metrics=evaluate_model(self.model, features, labels, candidates, topk=topk),
            model=self.config.model,
            split=split,
            world=self.config.world,
            epoch=self.checkpoint.epoch,
            candidates=int(candidates.sum()),
            outside_graph=int((candidates & ~self.model.space.mask(self.model.space.pair_ids)).sum()),
            threshold=self.threshold,
            dropout_on=self.config.options.get("dropout_on"),
            factors=self.checkpoint.factors,
        )


@torch.no_grad()
def evaluate_model(
    model: CompositionModel, features: Tensor, labels: Tensor, candidates: Tensor | None = None, *, topk: int = 1
) -> Metrics:
    """Stream ``features [N, F]`` with the pair ids ``labels [N]`` past the ``candidates``, a ``[S * O]`` bool mask."""
    candidates = model.space.mask(model.space.pair_ids) if candidates is None else candidates
    metric = CompositionMetric(model.space, candidates.cpu() & model.possible.cpu(), topk=topk)
    was_training = model.training
    model.eval()
    try:
        for inputs, target in zip(features.split(_IMAGES_AT_ONCE), labels.split(_IMAGES_AT_ONCE), strict=True):
            metric.update_from(model.scorer(inputs), target.to(inputs.device), team=model.execution.team)
    finally:
        model.train(was_training)
    return metric.compute()


def candidate_mask(space: CompositionSpace, split: Split, world: World) -> Tensor:
    """``[S * O]`` bool: every pair in the open world; the seen and the split's listed pairs in the closed."""
    if world == "open":
        return torch.ones(space.grid_size, dtype=torch.bool)
    return space.seen_mask | space.mask(space.encode(split.pairs))


def _masking_feasibility(checkpoint: Checkpoint, other_run: str | Path | None) -> Tensor:
    source = checkpoint if other_run is None else Checkpoint.load(other_run)
    if (source.space.states, source.space.objects) != (checkpoint.space.states, checkpoint.space.objects):
        raise CocgeError(f"{other_run} has other states or objects. Take the mask from a run on the same data.")
    return source.feasibility()


@torch.no_grad()
def choose_threshold(
    model: CompositionModel, rho: Tensor, features: Tensor, labels: Tensor, candidates: Tensor
) -> float:
    model.eval()
    return best_threshold(model.space, rho, model.scorer(features), labels, candidates, team=model.execution.team)
