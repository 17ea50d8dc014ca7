"""Evaluate a run, or anyone's scores, under one protocol."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cocge_pyg.checkpoint import Checkpoint
from cocge_pyg.data.dataset import Dataset, Split, World
from cocge_pyg.distributed import join_team
from cocge_pyg.errors import CocgeError
from cocge_pyg.inputs import check_images_exist, open_dataset, split_inputs
from cocge_pyg.masking import best_threshold
from cocge_pyg.metrics import CompositionMetric, Metrics
from cocge_pyg.models import CompositionModel
from cocge_pyg.rho import hard_mask as mask_by_feasibility
from cocge_pyg.runs import RunFolder
from cocge_pyg.space import CompositionSpace

_IMAGES_AT_ONCE = 8192


@dataclass(frozen=True)
class Evaluation:
    """Figures, with what they were measured on.

    Attributes:
        outside_graph: Candidates that the model's graph lacks, and that were embedded from their primitives.
        threshold: The hard mask's, or ``None``.
        dropout_on: The form of dropout that the model was trained with, if it has the choice.
    """

    metrics: Metrics
    model: str
    split: str
    world: str
    epoch: int
    candidates: int
    outside_graph: int
    threshold: float | None
    dropout_on: str | None

    def to_dict(self) -> dict[str, Any]:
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
    checkpoint = Checkpoint.load(run)
    if mask_from is not None and hard_mask is False:
        raise CocgeError("--mask-from and --no-hard-mask exclude each other. Give one of them.")
    changes = {"world": world, "hard_mask": hard_mask if mask_from is None else True, "features": features}
    config = checkpoint.config.updated(**{name: value for name, value in changes.items() if value is not None})
    dataset = open_dataset(RunFolder(run).data() if data is None else data, config)
    with join_team(device) as team:
        model = checkpoint.to(team.device).model
        model.execution = config.execution(team)

        def task(name: str) -> tuple[Tensor, Tensor, Tensor]:
            part = dataset.split(name)
            if len(part) == 0:
                raise CocgeError(f"{dataset.source} has no {name} images. Choose another --split.")
            labels = model.space.encode(part.labels).to(team.device)
            if part.features is None:
                check_images_exist(dataset, [part])
            inputs = split_inputs(
                dataset, part, checkpoint.backbone, config, team, progress and team.leads
            ).all_features()
            if inputs.shape[1] != checkpoint.feature_dim:
                raise CocgeError(
                    f"The features are {inputs.shape[1]} wide, but the run was trained on {checkpoint.feature_dim}. "
                    "Give the features that it was trained on."
                )
            return inputs, labels, candidate_mask(model.space, part, config.world)

        inputs, labels, candidates = task(split)
        threshold = None
        if config.hard_mask:
            rho, threshold = _masking_feasibility(checkpoint, mask_from), checkpoint.threshold
            if threshold is None or mask_from is not None or config.world != checkpoint.config.world:
                threshold = choose_threshold(model, rho, *task("val"))
            candidates &= mask_by_feasibility(model.space, rho, threshold).cpu()
        metrics = evaluate_model(model, inputs, labels, candidates, topk=topk)
    outside = candidates & ~model.space.mask(model.space.pair_ids)
    return Evaluation(
        metrics=metrics,
        model=config.model,
        split=split,
        world=config.world,
        epoch=checkpoint.epoch,
        candidates=int(candidates.sum()),
        outside_graph=int(outside.sum()),
        threshold=threshold,
        dropout_on=config.options.get("dropout_on"),
    )


@torch.no_grad()
def evaluate_model(
    model: CompositionModel, features: Tensor, labels: Tensor, candidates: Tensor | None = None, *, topk: int = 1
) -> Metrics:
    """Stream ``features [N, F]`` with the pair ids ``labels [N]`` past the ``candidates``, a ``[S * O]`` bool mask."""
    metric = CompositionMetric(model.space, candidates, topk=topk)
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
