"""One model's epochs, in memory. It writes no file."""

import logging
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.core.calibration import Calibration
from cocge_pyg.core.pair_prior import unseen_share_of
from cocge_pyg.data.dataset import Dataset, Split
from cocge_pyg.encoders.blocks import LastBlocks
from cocge_pyg.inference.answering import Contest, candidates_for
from cocge_pyg.nn.memory import check_memory
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.tasks.inputs import FrozenInputs, Inputs, fill_caches, split_inputs
from cocge_pyg.training.callbacks import EpochReport
from cocge_pyg.training.off_topic import fit_detector
from cocge_pyg.training.optimisation import Trainer
from cocge_pyg.training.schedule import Schedule
from cocge_pyg.training.tuning import Tuner
from cocge_pyg.utils.distributed import Team
from cocge_pyg.utils.storage import Record

logger = logging.getLogger(__name__)

_FIGURES = ("auc", "best_hm", "best_seen", "best_unseen")
_CALIBRATION = ("calibration_temperature", "calibration_bias", "unseen_share")


class Fitting:
    """Trains an untrained ``checkpoint`` in place. Without validation images, the last epoch is the one to keep.

    The checkpoint's weights are those of the last epoch; its number, calibration and threshold those of the best.
    """

    def __init__(self, checkpoint: Checkpoint, dataset: Dataset, team: Team, *, progress: bool = False) -> None:
        self.checkpoint, self.dataset, self.team = checkpoint, dataset, team
        self.config, self.model, self.progress = checkpoint.config, checkpoint.model, progress and team.leads
        self.trainer, space = Trainer(checkpoint, team), checkpoint.space
        check_memory(space, team.device, self.model.step_bytes(self.config.batch_size))
        self.train_labels, self.val_labels = (dataset.encoded(part, space) for part in (dataset.train, dataset.val))
        self.model.check_labels(self.train_labels)
        self.schedule = Schedule(self.config, is_refit=len(dataset.val) == 0, images=len(dataset.train))
        self.history = self.schedule.history
        listed = self.model.knowledge.listed(space)[0]
        self.unseen_share = self.config.unseen_share or unseen_share_of(space, self.train_labels, listed)
        checkpoint.calibration = Calibration().for_share(self.unseen_share)
        fill_caches(dataset, checkpoint.encoder, self.config, team, self.progress)
        self._open_inputs(self.config.updated(tune_blocks=0))
        self.model.observe(self.train_inputs.fixed_features(), self.train_labels)

    def state(self) -> tuple[dict[str, Tensor], Record]:
        """All that changes while training."""
        kept = self.checkpoint
        best = {"epoch": kept.epoch, "calibration": asdict(kept.calibration), "threshold": kept.threshold}
        return self.trainer.state(), {"history": self.history, "passed_over": self.schedule.passed_over, "kept": best}

    def restore(self, tensors: dict[str, Tensor], record: Record) -> None:
        checkpoint, best = self.checkpoint, record["kept"]
        self.history += record["history"]
        self.schedule.passed_over = record["passed_over"]
        checkpoint.epoch, checkpoint.threshold = best["epoch"], best["threshold"]
        checkpoint.calibration = Calibration(**best["calibration"])
        self.unseen_share = self.config.unseen_share or checkpoint.unseen_share
        if self.schedule.tuned_epochs:
            self._start_tuning()
        self.trainer.load_state(tensors)

    def epochs(self, folder: Path | None = None) -> Iterator[EpochReport]:
        """Train and validate until the schedule ends. The reports name the ``folder``."""
        inputs = self.train_inputs
        inputs = inputs.mapped(self.model.condensed) if isinstance(inputs, FrozenInputs) else inputs
        while not self.schedule.is_done():
            if self.schedule.tunes_next() and not isinstance(self.trainer, Tuner):
                self._start_tuning()
                inputs = self.train_inputs
            epoch, started = len(self.history) + 1, time.perf_counter()
            loss = self.trainer.run_epoch(epoch, inputs, self.train_labels, progress=self.progress)
            figures = {} if self.val_inputs is None else self._validate(self.val_inputs.all_features())
            # All processes must agree on the time, since it can end the run.
            seconds = round(float(self.team.stack(torch.tensor(time.perf_counter() - started)).max()), 3)
            stage = {"tuned": 1} if isinstance(self.trainer, Tuner) else {}
            self.history.append({"epoch": epoch, "loss": loss, **figures, "seconds": seconds, **stage})
            self.checkpoint.epoch = self.schedule.best()["epoch"]
            yield EpochReport(
                epoch=epoch,
                figures=dict.fromkeys(_FIGURES) | self.history[-1],
                model=self.model.eval(),
                folder=folder,
                is_best=self.schedule.keeps_last(),
                is_last=self.schedule.is_done(),
                is_refit=self.schedule.is_refit,
            )

    def log(self, report: EpochReport) -> None:
        last = report.figures
        figures = "  ".join(f"{name} {last[name]:.2f}" for name in _FIGURES if last.get(name) is not None)
        parts = [self.schedule.position(), f"loss {last['loss']:.4f}", figures and f"val {figures}"]
        parts += [f"{last['seconds']:.1f} s", "(kept)" if figures and report.is_best else ""]
        logger.info("%s", "  ".join(filter(None, parts)))

    def calibrate(self, contest: Contest, features: Tensor) -> Record:
        """On the validation ``features``. Returns the log's cells for it."""
        fit = contest.calibrate(features, self.val_labels.to(self.team.device), self.unseen_share)
        self.checkpoint.calibration = fit
        return dict(zip(_CALIBRATION, (fit.temperature, fit.bias, fit.unseen_share), strict=True))

    def inputs(self, split: Split, config: Config) -> Inputs:
        return split_inputs(self.dataset, split, self.checkpoint.encoder, config, self.team, self.progress)

    def fit_detector(self) -> None:
        """On the features as they are now. Frozen ones need it only once."""
        if self.config.finetune or self.schedule.tuned_epochs or self.checkpoint.off_topic is None:
            self.checkpoint.off_topic = fit_detector(self.train_inputs, self.val_inputs)

    def validation_contest(self, checkpoint: Checkpoint) -> Contest:
        return Contest.among(checkpoint.model, candidates_for(checkpoint.space, self.dataset.val, self.config.world))

    def _open_inputs(self, config: Config) -> None:
        self.val_inputs = None if self.schedule.is_refit else self.inputs(self.dataset.val, config)
        self.train_inputs = self.inputs(self.dataset.train, config)

    def _last_blocks(self) -> LastBlocks:
        return LastBlocks(self.checkpoint.backbone, self.config.tune_blocks)

    def _start_tuning(self) -> None:
        blocks = self._last_blocks()
        if self.config.tune_patch_dropout and not blocks.takes_some_tokens():
            logger.info("The blocks of %s need all patches, so none are dropped.", blocks.backbone.name)
        self.trainer = Tuner(self.checkpoint, blocks, self.team, self.schedule.first_epochs)
        self._open_inputs(self.config)
        for row in self.history:
            row.setdefault("tuned", 0)

    def _validate(self, features: Tensor) -> Record:
        labels = self.val_labels.to(self.team.device)
        contest, threshold = self.validation_contest(self.checkpoint), None
        if self.config.hard_mask:
            rho = self.checkpoint.feasibility()
            threshold = contest.choose_threshold(rho, features, labels)
            contest = contest.masked(rho, threshold)
        metrics = contest.metrics(features, labels)
        figures = {name: getattr(metrics, name) for name in (*_FIGURES, "seen_only", "bias", "criterion")}
        figures |= {"threshold": threshold, **dict.fromkeys(_CALIBRATION), "unseen_share": self.unseen_share}
        if not self.schedule.would_keep(figures):
            return figures
        self.checkpoint.threshold = threshold
        return figures | self.calibrate(contest, features)
