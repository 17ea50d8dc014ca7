"""Evaluate a run, or anyone's scores, under one protocol."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.core.candidates import Candidates
from cocge_pyg.core.protocol import Metrics
from cocge_pyg.data.dataset import Dataset, Split
from cocge_pyg.data.earlier_split import relocated
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.evaluation.cross_validation import KEPT_ANSWERS, CrossValidation
from cocge_pyg.evaluation.deployed import (
    CROSS_VALIDATION,
    Answers,
    DeployedAccuracy,
    deployed_accuracy,
    held_out_names,
    shown_in_training,
)
from cocge_pyg.evaluation.moved_labels import located_by
from cocge_pyg.inference.answering import Contest, candidates_for
from cocge_pyg.inference.predictor import Predictor
from cocge_pyg.models import CompositionModel
from cocge_pyg.nn import Execution
from cocge_pyg.nn.embedder import dropout_form
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.tasks.inputs import check_images_exist, split_inputs
from cocge_pyg.tasks.reading import open_dataset
from cocge_pyg.utils.choices import World
from cocge_pyg.utils.distributed import Team, join_team


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Figures, with what they were measured on.

    Attributes:
        metrics: The research protocol's figures.
        model, split, world: The names of the method, of the split that was measured, and of its world.
        candidates: How many pairs competed for each image.
        factors: The run's words for "state" and "object", and for any further factors.
        epoch: The one that was kept; 0 for a model that was not trained.
        outside_graph: Candidates that the model's graph lacks, and that were embedded from their primitives.
        threshold: The hard mask's, or ``None``.
        dropout_on: The form of dropout that the model was trained with, if it has the choice.
        deployed: The accuracy of what ``predict`` answers, whatever ``world`` and ``threshold`` are. It is ``None`` for
            a model that was not trained.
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
    factors: tuple[str, ...]
    deployed: DeployedAccuracy | None = None

    def to_dict(self) -> dict[str, Any]:
        """All side by side, as ``--json`` prints it."""
        context = {name: value for name, value in vars(self).items() if name not in ("metrics", "deployed")}
        return {"deployed": self.deployed and self.deployed.to_dict(), **context, **self.metrics.to_dict()}


def evaluate(
    run: str | Path,
    *,
    split: str | None = None,
    world: World | None = None,
    topk: int = 1,
    hard_mask: bool | None = None,
    mask_from: str | Path | None = None,
    data: str | Path | Dataset | None = None,
    features: str | Path | None = None,
    device: str = "auto",
    progress: bool = False,
    unseen_share: float | None = None,
) -> Evaluation:
    """Measure a run: how often its answers are right, and the research protocol's figures.

    Args:
        run: A folder that training wrote. The protocol's figures are those of its model that saw only ``train``.
        split: ``train``, ``val`` or ``test``; by default the test, or validation if there is none. If the deployed
            model has learnt that held-out split, the run's cross-validation gives its accuracy.
        topk: An image counts as right if its label is among this many best candidates.
        device: ``auto``, ``cpu``, ``cuda`` or a card such as ``cuda:1``.
        progress: Whether to show a bar while features are extracted.
        world: Which candidates compete; by default those of the training world.
        hard_mask: Whether to drop pairs under a feasibility threshold chosen on validation data; by default as trained,
            but never unasked in the closed world.
        mask_from: Another run, whose feasibility makes the hard mask.
        data, features: Where the data set and its feature file are now, if they have moved.
        unseen_share: The share of unseen pairs that the deployed answers expect; by default the run's.
    """
    if mask_from is not None:
        if hard_mask is False:
            raise CocgeError("--mask-from and --no-hard-mask exclude each other. Give one of them.")
        hard_mask = True
    with join_team(device) as team:
        job = RunOnData.of(
            run, data, team, progress, mask_from, unseen_share, world=world, hard_mask=hard_mask, features=features
        )
        return job.evaluate(split or job.default_split, topk)


class RunOnData:
    """A run's models with its data.

    Attributes:
        checkpoint, model: Those that saw only the training split.
        answering: The deployed model, or where that has learnt the held-out images without being measured, the other.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        refitted: tuple[Checkpoint, CrossValidation] | None,
        dataset: Dataset,
        config: Config,
        team: Team,
        progress: bool = False,
        mask_from: str | Path | None = None,
    ) -> None:
        self.checkpoint, self.answering = checkpoint, refitted[0] if refitted else checkpoint
        self.cross_validation = refitted[1] if refitted else None
        self.dataset, self.config, self.team, self.progress = dataset, config, team, progress and team.leads
        self.default_split = "test" if len(dataset.test) else "val"
        self.model, self._features = checkpoint.to(team.device).model, dict[str, Tensor]()
        self.model.execution = Execution(team=team)
        self.threshold: float | None = None
        if config.hard_mask:
            self._rho, threshold = _masking_feasibility(checkpoint, mask_from), checkpoint.threshold
            if threshold is None or mask_from is not None or config.world != checkpoint.config.world:
                threshold = self.contest("val").choose_threshold(self._rho, *self.task("val"))
            self.threshold = threshold

    @classmethod
    def of(
        cls,
        run: str | Path,
        data: str | Path | Dataset | None,
        team: Team,
        progress: bool,
        mask_from: str | Path | None = None,
        unseen_share: float | None = None,
        **changes: object,
    ) -> "RunOnData":
        """From a run's folder. ``changes`` that are not ``None`` replace its settings."""
        folder, given = RunFolder(run), {name: value for name, value in changes.items() if value is not None}
        checkpoint, refitted = folder.validated().for_share(unseen_share), None
        if checkpoint.epoch == 0 and not isinstance(data, Dataset):
            raise CocgeError(
                f"{run} had no labels, so its accuracy is unknown. Measure it with cocge evaluate --labels."
            )
        if folder.held_out.exists() and (answering := folder.deployed()) and folder.cross_validation.exists():
            deployed = Checkpoint.load(answering).for_share(unseen_share).to(team.device)
            refitted = deployed, CrossValidation.load(folder.cross_validation)
        if given.get("world") == "closed" != checkpoint.config.world:  # Its listed pairs are known to occur.
            given.setdefault("hard_mask", False)
        config = checkpoint.config.updated(**given)
        if data is None or isinstance(data, str | Path):
            place, data = data, folder.data(data)
            if isinstance(data, Dataset) and place is not None and Path(place).is_file():
                data = located_by(Path(place), data, config)
        elif not isinstance(data, Dataset):
            raise CocgeError("A run keeps its own labels and split. As data, give only the path of its images.")
        return cls(checkpoint, refitted, open_dataset(data, config), config, team, progress, mask_from)

    def contest(self, split: str) -> Contest:
        """The pairs that compete for a split's images."""
        pairs = candidates_for(self.model.space, self.dataset.filled_split(split), self.config.world)
        contest = Contest.among(self.model, pairs)
        return contest if self.threshold is None else contest.masked(self._rho, self.threshold)

    def task(self, split: str) -> tuple[Tensor, Tensor]:
        """A split's features ``[N, F]`` and labels."""
        part = self.dataset.filled_split(split)
        if not all(map(all, part.labels)):
            raise CocgeError(f"The {split} split has rows with gaps, which cannot be judged. Choose another --split.")
        labels = self.dataset.encoded(part, self.model.space).to(self.team.device)
        return self.features(split), labels

    def features(self, split: str) -> Tensor:
        if split not in self._features:
            self._features[split] = self._extracted(split, self.checkpoint)
        return self._features[split]

    def _extracted(self, split: str, checkpoint: Checkpoint) -> Tensor:
        part = self.dataset.filled_split(split)
        if self.dataset.reads_files:
            self.dataset, lost = relocated(self.dataset, part.images)
            check_images_exist(self.dataset, [part])
            if lost:
                raise CocgeError(
                    f"{len(lost):,} of the run's photos have been replaced by others, and are nowhere in "
                    f"{self.dataset.image_folder}: {listing(lost, 3)}. Say with --data where they are now, or score "
                    "the new ones with cocge evaluate --labels."
                )
        inputs = split_inputs(self.dataset, part, checkpoint.encoder, self.config, self.team, self.progress)
        features = inputs.all_features()
        if (width := features.shape[1]) != checkpoint.feature_dim:
            raise CocgeError(
                f"The features are {width} wide, but the run was trained on {checkpoint.feature_dim}. "
                "Give the features that it was trained on."
            )
        return features

    def answers(self, split: str, topk: int = 1) -> Answers:
        """What ``predict`` answers on a split, or would if it had not learnt it."""
        checkpoint, measured, separator = self.answering, self.cross_validation, self.dataset.separator
        rows, is_learnt = self.dataset.rows(), measured and split != "train" and split in measured.splits
        if measured and is_learnt and all(image in rows for image in measured.images):
            split = CROSS_VALIDATION
            part = Split.of({image: rows[image][0] for image in measured.images}, separator)
            predictions, seen = measured.predictions(checkpoint, topk), measured.seen.tolist()
        else:
            checkpoint = self.checkpoint if is_learnt else checkpoint  # A program has given other splits.
            part, execution = self.dataset.filled_split(split), checkpoint.model.execution
            features = self.features(split) if checkpoint is self.checkpoint else self._extracted(split, checkpoint)
            try:
                predictions = Predictor(checkpoint, device=str(self.team.device)).predict_features(features, topk=topk)
            finally:  # A predictor works alone, without the team.
                checkpoint.model.execution = execution
            seen = shown_in_training(checkpoint.space, part.labels, separator)
        units = [self.dataset.units.get(image, "") for image in part.images]
        return Answers(
            split=part,
            predictions=predictions,
            seen=seen,
            units=units,
            separator=separator,
            measured_on=split,
            input=self.dataset.input,
        )

    def accuracy(self, split: str | None = None, topk: int = 1) -> DeployedAccuracy:
        answers, checkpoint = self.answers(split or self.default_split, topk), self.answering
        return deployed_accuracy(answers, checkpoint.space, checkpoint.factors, topk, checkpoint.unseen_share)

    def measured(self, found: DeployedAccuracy) -> Checkpoint:
        """The deployed model with that accuracy, and with what its thresholds are chosen on, which is never a test."""
        by_factor = [part.percent for part in (found.state, found.object, *found.further)]
        accuracy = asdict(found.pair) | {"by_factor": by_factor, "measured_on": found.measured_on}
        held_out = held_out_names(self.answers("val", KEPT_ANSWERS), len(found.factors))
        return replace(self.answering, accuracy=accuracy, held_out=held_out)

    def evaluate(self, split: str, topk: int = 1) -> Evaluation:
        contest = self.contest(split)
        space = self.model.space
        outside = 0 if space.is_open else contest.candidates.without(space.pair_ids).count
        dropout_on = self.config.options.get("dropout_on")
        return Evaluation(
            metrics=contest.metrics(*self.task(split), topk),
            model=self.config.model,
            split=split,
            world=self.config.world,
            epoch=self.checkpoint.epoch,
            candidates=contest.candidates.count,
            outside_graph=outside,
            threshold=self.threshold,
            dropout_on=dropout_on and dropout_form(dropout_on, self.config.path),
            factors=self.checkpoint.factors,
            deployed=self.accuracy(split, topk),
        )


def evaluate_model(
    model: CompositionModel, features: Tensor, labels: Tensor, candidates: Tensor | None = None, *, topk: int = 1
) -> Metrics:
    """The protocol's figures for a model of your own loop. No images x pairs matrix is held.

    Args:
        model: It is put in evaluation mode for the call.
        features: ``[N, F]``, on the model's device.
        labels: ``[N]`` pair ids, or sets of true names as a :class:`FeatureDataset` has them.
        candidates: A ``[S * O]`` bool mask of the pairs that compete; by default those of the model's space.
        topk: An image is right if its label is among this many best candidates.
    """
    was_training = model.training
    try:
        return Contest.among(model.eval(), Candidates.of(model.space, candidates)).metrics(
            features, labels, topk, warn=True
        )
    finally:
        model.train(was_training)


def _masking_feasibility(checkpoint: Checkpoint, other_run: str | Path | None) -> Tensor:
    source = checkpoint if other_run is None else RunFolder(other_run).validated()
    if (source.space.states, source.space.objects) != (checkpoint.space.states, checkpoint.space.objects):
        raise CocgeError(f"{other_run} has other states or objects. Take the mask from a run on the same data.")
    return source.feasibility()
