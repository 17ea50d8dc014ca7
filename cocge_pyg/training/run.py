"""A whole run: read the data, train and validate, refit on all labels, and say how accurate the model is."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cocge_pyg.config.settings import OWN_DATA_PRESET, PLACES, Config, for_own_labels, with_model_of
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.photos import photos_of
from cocge_pyg.data.sources import DataSource, is_benchmark
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.deployed import DeployedAccuracy
from cocge_pyg.evaluation.of_run import RunOnData
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.tasks.preparation import check_validation, configured_encoder, untrained_checkpoint
from cocge_pyg.tasks.reading import open_dataset
from cocge_pyg.training.callbacks import EpochCallback
from cocge_pyg.training.fitting import Fitting
from cocge_pyg.training.recording import Recording
from cocge_pyg.training.refitting import cross_validated, refit_task
from cocge_pyg.training.resuming import saved_state
from cocge_pyg.training.unlabelled import is_unlabelled, unlabelled_checkpoint
from cocge_pyg.utils.devices import choose_device
from cocge_pyg.utils.distributed import Team, join_team
from cocge_pyg.utils.seeding import derive_seed
from cocge_pyg.utils.storage import Record

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """What :func:`train` returns.

    Attributes:
        folder: The run.
        history: The rows of ``log.csv``.
        best: The kept epoch's row, with its validation figures.
        accuracy: How often the run's answers are right, as :func:`evaluate` gives it. It is ``None`` for a benchmark,
            whose test is yours to open, and in all but the leading process.
    """

    folder: Path
    history: list[Record]
    best: Record
    accuracy: DeployedAccuracy | None = None


def train(
    data: DataSource,
    out: str | Path,
    config: Config | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    callbacks: Sequence[EpochCallback] = (),
) -> TrainingResult:
    """Train on ``data`` into the folder ``out``. The model learns from every label that you have not held out.

    Args:
        data: A table of labels or a pandas frame, a folder of labelled folders, or a benchmark's folder.
            In a list of tables, a later row corrects an earlier table's.
            With a ``vocabulary`` it may be a folder of photos without labels.
        config: By default the resumed run's. On your own labels, settings that choose no model start from ``best``.
        resume: Go on from the last whole epoch, or start if there is none.
        overwrite: Replace the run in ``out``, once the new one is ready to start.
        callbacks: Functions that are called with an :class:`EpochReport` after each epoch.
        progress: Whether to show a progress bar.
    """
    folder = RunFolder(out)
    started = folder.config() if resume and folder.description.exists() else None
    config = config or started or Config.create()
    if not is_benchmark(data) and (started is None or started.preset == OWN_DATA_PRESET):
        config = for_own_labels(config)
    config = config if started is None else with_model_of(started, config)
    places = {name: place for name in PLACES if (place := getattr(config, name)) is not None}
    config = config.updated(**{name: Path(place).expanduser().resolve() for name, place in places.items()})
    device = choose_device(config.device)  # Reading a large data set takes minutes.
    if is_unlabelled(data, config):
        return _without_labels(Path(str(data)), folder, config, Team(device=device), overwrite, progress)
    dataset = open_dataset(data, config, resumed=folder if resume else None)
    check_validation(dataset)
    if dataset.own:
        logger.info("%s", "\n".join([*dataset.describe_names(), *dataset.describe_splits()]))
    if isinstance(data, Dataset) and data.own and dataset.reads_files:  # A program may have changed it.
        images = list(dataset.rows())
        dataset = replace(dataset, contents=dict(zip(images, photos_of(map(dataset.locate, images)), strict=True)))
    with join_team(str(device)) as team, folder.locked() if team.leads else nullcontext():
        _check_agreement(config, team)
        if team.leads:
            folder.check_start(resume=resume, overwrite=overwrite)
            if not folder.has_progress:
                folder.describe(config, dataset)
        refits = len(dataset.learnt_splits(config.refit)) > 1
        first = _started(dataset, folder, config, team, refits=refits, resume=resume, progress=progress)
        first.finish(callbacks)
        schedule, best = first.schedule, first.schedule.best()
        if config.tune_blocks and not schedule.tuned_epochs:
            logger.warning("max_minutes ended the run before any block was tuned. Raise it, and train with --resume.")
        elif config.tune_blocks and not best["tuned"]:
            logger.info("Tuning did not do better on validation data, so the frozen epoch %s is kept.", best["epoch"])
        if refits and not team.stack(torch.tensor(int(folder.result.exists())))[0]:
            _refit(first.fitting, folder, callbacks)
        accuracy = None
        if team.leads:
            kept = {name: value for name, value in best.items() if name != "seconds"}
            folder.finish({"split": "val", "world": config.world, "epochs_trained": len(first.history), **kept})
            if dataset.own:
                job = RunOnData.of(folder.path, dataset, Team(device=team.device), progress)
                measured = job.measured(accuracy := job.accuracy())
                if measured.accuracy != job.answering.accuracy:
                    measured.save(folder.deployed())
        team.stack(torch.tensor(0))  # No process goes on to read the run before the leader has written it.
        return TrainingResult(folder=folder.path, history=first.history, best=best, accuracy=accuracy)


def _without_labels(
    photos: Path, folder: RunFolder, config: Config, team: Team, overwrite: bool, progress: bool
) -> TrainingResult:
    with folder.locked():
        if folder.has_progress and not overwrite:
            raise CocgeError(f"{folder.path} holds a run. Choose another --out, or add --overwrite.")
        folder.check_start(resume=False, overwrite=overwrite)
        checkpoint = unlabelled_checkpoint(photos, config, team, progress)
        folder.clear()
        folder.split.unlink(missing_ok=True)
        folder.describe(config, photos, checkpoint.word_sources)
        checkpoint.save(folder.model)
        folder.finish({"epochs_trained": 0})
    return TrainingResult(folder=folder.path, history=[], best={})


def _started(
    dataset: Dataset, folder: RunFolder, config: Config, team: Team, *, refits: bool, resume: bool, progress: bool
) -> Recording:
    """The training that validates. Nothing in the folder changes until it is certain that it can go on."""
    state, kept = saved_state(folder, config, team) if resume else None, folder.held_out if refits else folder.model
    first = Recording(untrained_checkpoint(dataset, config, team), dataset, folder, kept, state, team, progress)
    if team.leads and state is None:
        folder.clear()
    elif team.leads:
        folder.arrange(
            configured_encoder(config, dataset.train.features)
            if first.schedule.tuned_epochs
            else first.fitting.checkpoint.encoder,
            refits=refits,
        )
        before = folder.config()
        stored = folder.own_labels() or dataset
        has_changed = _refit_terms(stored, before) != _refit_terms(dataset, config)
        if has_changed or not first.schedule.is_done() or folder.refit.description.exists():
            folder.reopen()
    if team.leads:
        folder.describe(config, dataset, first.fitting.checkpoint.word_sources)
    return first


def _refit_terms(dataset: Dataset, config: Config) -> tuple[object, ...]:
    """What a refit and its cross-validation depend on, beyond what the first training does."""
    splits = dataset.learnt_splits(config.refit)
    return splits, config.unseen_share, len(splits) > 1 and (dataset.rows(), dataset.units)


def _refit(first: Fitting, folder: RunFolder, callbacks: Sequence[EpochCallback]) -> None:
    """The run's model is replaced last of all."""
    (untrained, dataset), team = refit_task(first), first.team
    if team.leads:
        folder.refit.path.mkdir(exist_ok=True)
    state = saved_state(folder.refit, untrained.config, team)
    final = Recording(untrained, dataset, folder.refit, None, state, team, first.progress)
    final.finish(callbacks)
    checkpoint, measured = cross_validated(first, final.fitting)
    if team.leads:
        measured.save(folder.cross_validation)
        checkpoint.save(folder.model)


def default_preset(data: DataSource) -> str | None:
    return None if is_benchmark(data) else OWN_DATA_PRESET


def _check_agreement(config: Config, team: Team) -> None:
    """Machines may keep their files in different places, but must otherwise train the same thing."""
    settings = {name: value for name, value in config.to_dict().items() if name not in (*PLACES, "words", "device")}
    digests = team.stack(torch.tensor(derive_seed(settings)))
    if (digests != digests[0]).any():
        raise CocgeError("The processes have different settings. Give all the same flags, also when you resume.")
