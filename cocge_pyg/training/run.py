"""A whole run: prepare, train, validate, keep the best epoch, and survive being killed."""

import logging
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from cocge_pyg._utils.devices import choose_device
from cocge_pyg._utils.distributed import Team, join_team
from cocge_pyg._utils.seeding import derive_seed
from cocge_pyg._utils.storage import Record, fingerprint, restoring
from cocge_pyg.backbones._blocks import LastBlocks
from cocge_pyg.backbones._tokens import TokenCache
from cocge_pyg.backbones.features import file_digest
from cocge_pyg.config.settings import OWN_DATA_PRESET, Config, warn_if_unlike_command_line, with_model_of
from cocge_pyg.core.pair_prior import unseen_share_of
from cocge_pyg.data.dataset import NO_VALIDATION, Dataset, Split
from cocge_pyg.data.sources import DataSource, is_benchmark
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.answering import Contest, candidate_mask
from cocge_pyg.inference.calibration import fit_temperature
from cocge_pyg.nn.memory import check_memory
from cocge_pyg.runs.checkpoint import Checkpoint
from cocge_pyg.runs.folder import RunFolder
from cocge_pyg.runs.inputs import Inputs, open_dataset, split_inputs
from cocge_pyg.runs.preparation import untrained_checkpoint
from cocge_pyg.training.callbacks import EpochCallback, EpochReport
from cocge_pyg.training.log_rows import as_of, calibration_in, fitted_calibration, merit
from cocge_pyg.training.off_topic import fit_detector
from cocge_pyg.training.optimisation import Trainer
from cocge_pyg.training.resuming import PLACES, save_state, saved_state
from cocge_pyg.training.schedule import Schedule
from cocge_pyg.training.tuning import Tuner

logger = logging.getLogger(__name__)

_FIGURES = ("auc", "best_hm", "best_seen", "best_unseen")


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """``history`` has the rows of ``log.csv``; ``best`` is the kept epoch's row, with its validation figures."""

    folder: Path
    history: list[Record]
    best: Record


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
    """Train on ``data`` into the folder ``out``, and keep the epoch with the best validation AUC.

    Args:
        data: A table of labels or a pandas frame, a folder of labelled folders, or a benchmark's folder.
        config: By default the resumed run's; or else the preset ``best``, or for a benchmark ``Config()``.
        resume: Go on from the last whole epoch, or start if there is none.
        overwrite: Replace the run in ``out``, once the new one is ready to start.
        callbacks: Functions that are called with an :class:`EpochReport` after each epoch.
        progress: Whether to show a progress bar.
    """
    folder = RunFolder(out)
    if resume and folder.description.exists():
        config = folder.config() if config is None else with_model_of(folder.config(), config)
    elif config is None:
        config = Config.create(default_preset(data))
    places = {name: place for name in PLACES if (place := getattr(config, name)) is not None}
    config = config.updated(**{name: Path(place).expanduser().resolve() for name, place in places.items()})
    device = choose_device(config.device)  # Reading a large data set takes minutes.
    dataset = open_dataset(data, config, resumed=folder if resume else None)
    if len(dataset.val) == 0:
        raise CocgeError(f"{dataset.source}: {NO_VALIDATION}")
    if dataset.own:
        warn_if_unlike_command_line(config)
        logger.info("%s", "\n".join(dataset.describe_splits()))
        if not dataset.unseen_pairs("val"):
            logger.warning("Validation has no unseen pair, so epochs are chosen by the accuracy on seen ones.")
    with join_team(str(device)) as team, folder.locked() if team.leads else nullcontext():
        _check_agreement(config, team)
        if team.leads:
            folder.check_start(resume=resume, overwrite=overwrite)
            if not folder.has_progress:
                folder.describe(config, dataset)
        result = _Run(dataset, folder, config, team, resume=resume, progress=progress).finish(callbacks)
        if result.best["auc"] == 0:
            logger.warning("The validation AUC is 0: the model has not learnt to recognise unseen pairs.")
        schedule = Schedule(config, history=result.history)
        _warn_about_tuning(schedule)
        if config.refit:
            everything = dataset.merged()
            logger.info("Refitting on all %s images.", f"{len(everything.train):,}")
            if team.leads:
                folder.refit.path.mkdir(exist_ok=True)
            again = schedule.for_refit()
            refit = _Run(everything, folder.refit, again, team, resume=True, progress=progress, follows=result.best)
            refit.finish(callbacks)
        return result


def default_preset(data: DataSource) -> str | None:
    return None if is_benchmark(data) else OWN_DATA_PRESET


def _warn_about_tuning(schedule: Schedule) -> None:
    if schedule.config.tune_blocks and not schedule.tuned_epochs:
        logger.warning("max_minutes ended the run before any block was tuned. Raise it, and train with --resume.")
    elif merit(frozen := max(schedule.history, key=merit)) > merit(schedule.best()):
        logger.warning(
            "The tuned model is kept, but the frozen epoch %s did better on validation data. "
            "Tuning may not help on these photos: compare with a run that has --tune-blocks 0.",
            frozen["epoch"],
        )


def _check_agreement(config: Config, team: Team) -> None:
    """Machines may keep their files in different places, but must otherwise train the same thing."""
    settings = {name: value for name, value in config.to_dict().items() if name not in (*PLACES, "words", "device")}
    digests = team.stack(torch.tensor(derive_seed(settings)))
    if (digests != digests[0]).any():
        raise CocgeError("The processes have different settings. Give all the same flags, also when you resume.")


class _Run:
    """One folder's training. A refit ``follows`` the validated run's kept epoch: it takes its calibration."""

    def __init__(
        self,
        dataset: Dataset,
        folder: RunFolder,
        config: Config,
        team: Team,
        *,
        resume: bool,
        progress: bool,
        follows: Record | None = None,
    ) -> None:
        self.dataset, self.folder, self.config, self.team = dataset, folder, config, team
        self.progress, self.follows = progress and team.leads, follows
        state = saved_state(folder, config, team) if resume else None
        self.checkpoint = untrained_checkpoint(dataset, config, team)
        if state is not None and (backbone := self.checkpoint.backbone):  # A run goes on with the view it began with.
            backbone.preprocessing = replace(backbone.preprocessing, crop_mode=state[1].get("crop_mode", "center"))
        self.trainer = Trainer(self.checkpoint, team)
        self.model, space = self.checkpoint.model, self.checkpoint.space
        check_memory(space, team.device, self.model.step_bytes(config.batch_size))
        self.train_labels, self.val_labels = (dataset._encoded(part, space) for part in (dataset.train, dataset.val))
        self.model.check_labels(self.train_labels)
        self.candidates = candidate_mask(space, dataset.val, config.world)
        self.inputs_digest = self._digest(self.checkpoint)
        if state is not None and state[1].get("inputs") != self.inputs_digest:
            raise CocgeError(
                f"The labels, images, word vectors, features or backbone have changed since {folder.path} was started. "
                "Restore them, or choose another --out."
            )
        if config.tune_blocks:  # First, since that also gives the frozen features.
            paths = [path for split in (dataset.train, dataset.val, dataset.test) for path in dataset.paths(split)]
            TokenCache(self._last_blocks()).get(paths, progress=self.progress, team=team)
        first_stage = config.updated(tune_blocks=0)
        if follows is None:  # Only made ready, so that a corrupt test image shows now and not after training.
            self._inputs(dataset.test, first_stage)
        self._open_inputs(first_stage)
        self.model.observe(self.train_inputs.fixed_features(), self.train_labels)
        self.schedule = Schedule(config, is_refit=follows is not None)
        self.history = self.schedule.history
        if state is not None:
            with restoring(folder.state):
                self.history += state[1]["history"]
                if self.schedule.tuned_epochs:
                    self._start_tuning()
                self.trainer.load_state(state[0])
            self._fit_detector()
            if team.leads:  # A kill may have come between the state and the files that follow from it.
                self._publish()
                self._check_kept_model()
            self._recalibrate()
        elif team.leads:
            folder.clear()

    def finish(self, callbacks: Sequence[EpochCallback]) -> TrainingResult:
        if self.team.leads:
            self.folder.describe(self.config, self.dataset)
            if not self.schedule.is_done():
                self.folder.reopen()
        while not self.schedule.is_done():
            if self.schedule.tunes_next() and not isinstance(self.trainer, Tuner):
                self._start_tuning()
            self.history.append(self._epoch(len(self.history) + 1))
            self._fit_detector()
            if self.team.leads:
                self._save_state()
                self._publish()
                self._report()
                for callback in callbacks:
                    callback(self._epoch_report())
        if self.team.leads:
            context = {} if self.follows else {"split": "val", "world": self.config.world}
            kept = {name: value for name, value in self.schedule.best().items() if name != "seconds"}
            self.folder.finish({**context, "epochs_trained": len(self.history), **kept})
        return TrainingResult(folder=self.folder.path, history=self.history, best=self.schedule.best())

    def _inputs(self, split: Split, config: Config) -> Inputs:
        return split_inputs(self.dataset, split, self.checkpoint.backbone, config, self.team, self.progress)

    def _open_inputs(self, config: Config) -> None:
        if self.follows is None:
            self.val_inputs = self._inputs(self.dataset.val, config)
        self.train_inputs = self._inputs(self.dataset.train, config)

    def _last_blocks(self) -> LastBlocks:
        assert self.checkpoint.backbone is not None
        return LastBlocks(self.checkpoint.backbone, self.config.tune_blocks)

    def _start_tuning(self) -> None:
        blocks = self._last_blocks()
        if self.config.tune_patch_dropout and not blocks.takes_some_tokens():
            logger.info("The blocks of %s need all patches, so none are dropped.", blocks.backbone.name)
        self.trainer = Tuner(self.checkpoint, blocks, self.team, self.schedule.first_epochs)
        self._open_inputs(self.config)
        for row in self.history:
            row.setdefault("tuned", 0)

    def _save_state(self) -> None:
        record = {"config": self.config.to_record(), "inputs": self.inputs_digest, "history": self.history}
        if (backbone := self.checkpoint.backbone) and backbone.preprocessing.crop_mode != "center":
            record["crop_mode"] = backbone.preprocessing.crop_mode
        save_state(self.folder, self.trainer.state(), record)

    def _check_kept_model(self) -> None:
        """The state holds only the last epoch, so an earlier best one cannot be written again."""
        best, model = self.schedule.best(), self.folder.model
        if best is not self.history[-1] and not (model.exists() and Checkpoint.load(model).epoch == best["epoch"]):
            raise CocgeError(
                f"{model} does not hold the best epoch, {best['epoch']}. Restore it from a copy, or use --overwrite."
            )

    def _digest(self, untrained: Checkpoint) -> str:
        dataset, given = self.dataset, {"words": untrained.words}
        if dataset.train.features is not None:
            given["features"] = dataset.train.features
        frozen = None if self.config.finetune else untrained.backbone
        # The run keeps a copy of own labels, so their test split must not change either.
        splits = [dataset.train, dataset.val, dataset.test][: 3 if dataset.own else 2]
        files = [file_digest(path) for split in splits if split.features is None for path in dataset.paths(split)]
        names = [untrained.space.to_dict(), [(split.images, split.labels) for split in splits], files]
        return fingerprint(given, [names, frozen and frozen.fingerprint()])

    def _epoch(self, epoch: int) -> Record:
        started = time.perf_counter()
        loss = self.trainer.run_epoch(epoch, self.train_inputs, self.train_labels, progress=self.progress)
        figures = self._validate() if self.follows is None else calibration_in(self.follows)
        # All processes must agree on the time, since it can end the run.
        seconds = round(float(self.team.stack(torch.tensor(time.perf_counter() - started)).max()), 3)
        stage = {"tuned": 1} if isinstance(self.trainer, Tuner) else {}
        return {"epoch": epoch, "loss": loss, **figures, "seconds": seconds, **stage}

    def _validate(self) -> Record:
        features, labels = self.val_inputs.all_features(), self.val_labels.to(self.team.device)
        contest, threshold = Contest.among(self.model, self.candidates), None
        if self.config.hard_mask:
            rho = self.checkpoint.feasibility()
            threshold = contest.choose_threshold(rho, features, labels)
            contest = contest.masked(rho, threshold)
        metrics, share = contest.metrics(features, labels), self._unseen_share()
        figures = {name: getattr(metrics, name) for name in (*_FIGURES, "seen_only", "bias", "criterion")}
        figures |= {"threshold": threshold, "calibration_temperature": None}
        if share is not None:
            figures |= {"calibration_bias": None, "unseen_share": share}
        if not self.schedule.would_keep(figures):
            return figures
        if share is not None:
            return figures | fitted_calibration(contest, features, labels, share)
        temperature = fit_temperature(self.model, features, labels, contest.mask(), metrics.bias)
        return figures | {"calibration_temperature": temperature}

    def _unseen_share(self) -> float | None:
        """A resumed run keeps its own, which is none if release 0.1 started it."""
        if self.config.unseen_share is not None:
            return self.config.unseen_share
        if self.history:
            return self.schedule.best().get("unseen_share")
        return unseen_share_of(self.model.space, self.train_labels)

    def _recalibrate(self) -> None:
        """Fit the kept model's probabilities again, if the run is resumed with another unseen share."""
        best, share = self.schedule.best(), self.follows.get("unseen_share") if self.follows else self._unseen_share()
        if share is None or share == best.get("unseen_share"):
            return
        if self.team.size > 1:
            raise CocgeError("The unseen share of a resumed run cannot change under torchrun. Resume it once without.")
        kept = Checkpoint.load(self.folder.model).to(self.team.device)
        if self.follows:
            best |= calibration_in(self.follows)
        else:
            contest = Contest.among(kept.model, self.candidates)
            contest = contest if kept.threshold is None else contest.masked(kept.feasibility(), kept.threshold)
            # The backbone may have learnt on since the kept epoch.
            inputs = split_inputs(self.dataset, self.dataset.val, kept.backbone, self.config, self.team, self.progress)
            best |= fitted_calibration(contest, inputs.all_features(), self.val_labels.to(self.team.device), share)
        # The model first: after a kill, the state still asks for all of this again.
        as_of(best, kept).save(self.folder.model)
        self._save_state()
        self.folder.write_log(self.history)

    def _fit_detector(self) -> None:
        """For an epoch that is kept. Frozen features need it only once."""
        learns = self.config.finetune or self.schedule.tuned_epochs
        if self.schedule.keeps_last() and (learns or self.checkpoint.off_topic is None):
            self.checkpoint.off_topic = fit_detector(self.train_inputs, None if self.follows else self.val_inputs)

    def _publish(self) -> None:
        if self.schedule.keeps_last():
            as_of(self.history[-1], self.checkpoint).save(self.folder.model)
        self.folder.write_log(self.history)

    def _epoch_report(self) -> EpochReport:
        last = self.history[-1]
        return EpochReport(
            epoch=last["epoch"],
            figures=dict(last),
            model=self.model.eval(),
            folder=self.folder.path,
            is_best=self.schedule.keeps_last(),
            is_last=self.schedule.is_done(),
            is_refit=self.follows is not None,
        )

    def _report(self) -> None:
        last = self.history[-1]
        figures = "  ".join(f"{name} {last[name]:.2f}" for name in _FIGURES if last.get(name) is not None)
        parts = [
            self.schedule.position(),
            f"loss {last['loss']:.4f}",
            figures and f"val {figures}",
        ]
        parts += [f"{last['seconds']:.1f} s", "(kept)" if figures and self.schedule.keeps_last() else ""]
        logger.info("%s", "  ".join(filter(None, parts)))
