"""One model's epochs, in memory. It writes no file."""

import logging
import time

import torch
from torch import Tensor

from cocge_pyg._utils.distributed import Team
from cocge_pyg._utils.storage import Record
from cocge_pyg.backbones._blocks import LastBlocks
from cocge_pyg.backbones._tokens import TokenCache
from cocge_pyg.config.settings import Config
from cocge_pyg.core.pair_prior import unseen_share_of
from cocge_pyg.data.dataset import Dataset, Split
from cocge_pyg.inference.answering import Contest, candidate_mask
from cocge_pyg.inference.calibration import fit_temperature
from cocge_pyg.nn.memory import check_memory
from cocge_pyg.runs.checkpoint import Checkpoint
from cocge_pyg.runs.inputs import Inputs, split_inputs
from cocge_pyg.training.log_rows import FIGURES, fitted_calibration
from cocge_pyg.training.off_topic import fit_detector
from cocge_pyg.training.optimisation import Trainer
from cocge_pyg.training.schedule import Schedule
from cocge_pyg.training.tuning import Tuner

logger = logging.getLogger(__name__)


class Fitting:
    """Trains an untrained ``checkpoint`` in place. Without validation images, the last epoch is the one to keep."""

    def __init__(self, checkpoint: Checkpoint, dataset: Dataset, team: Team, *, progress: bool = False) -> None:
        self.checkpoint, self.dataset, self.team = checkpoint, dataset, team
        self.config, self.model, self.progress = checkpoint.config, checkpoint.model, progress and team.leads
        self.trainer, space = Trainer(checkpoint, team), checkpoint.space
        check_memory(space, team.device, self.model.step_bytes(self.config.batch_size))
        self.train_labels, self.val_labels = (dataset._encoded(part, space) for part in (dataset.train, dataset.val))
        self.model.check_labels(self.train_labels)
        self.schedule = Schedule(self.config, is_refit=len(dataset.val) == 0)
        self.history = self.schedule.history
        if self.config.tune_blocks:  # First, since that also gives the frozen features.
            paths = [path for split in (dataset.train, dataset.val, dataset.test) for path in dataset.paths(split)]
            TokenCache(self._last_blocks()).get(paths, progress=self.progress, team=team)
        first_stage = self.config.updated(tune_blocks=0)
        if len(dataset.test):  # Only made ready, so that a corrupt test image shows now and not after training.
            self.inputs(dataset.test, first_stage)
        self._open_inputs(first_stage)
        self.model.observe(self.train_inputs.fixed_features(), self.train_labels)

    def restore(self, tensors: dict[str, Tensor], history: list[Record]) -> None:
        self.history += history
        if self.schedule.tuned_epochs:
            self._start_tuning()
        self.trainer.load_state(tensors)

    def run_epoch(self) -> None:
        """Train, validate, and add a row to the history."""
        if self.schedule.tunes_next() and not isinstance(self.trainer, Tuner):
            self._start_tuning()
        epoch, started = len(self.history) + 1, time.perf_counter()
        loss = self.trainer.run_epoch(epoch, self.train_inputs, self.train_labels, progress=self.progress)
        figures = {} if self.val_inputs is None else self._validate(self.val_inputs.all_features())
        # All processes must agree on the time, since it can end the run.
        seconds = round(float(self.team.stack(torch.tensor(time.perf_counter() - started)).max()), 3)
        stage = {"tuned": 1} if isinstance(self.trainer, Tuner) else {}
        self.history.append({"epoch": epoch, "loss": loss, **figures, "seconds": seconds, **stage})

    def inputs(self, split: Split, config: Config) -> Inputs:
        return split_inputs(self.dataset, split, self.checkpoint.backbone, config, self.team, self.progress)

    def fit_detector(self) -> None:
        """On the features as they are now. Frozen ones need it only once."""
        if self.config.finetune or self.schedule.tuned_epochs or self.checkpoint.off_topic is None:
            self.checkpoint.off_topic = fit_detector(self.train_inputs, self.val_inputs)

    def unseen_share(self) -> float | None:
        """A resumed run keeps its own, which is none if release 0.1 started it."""
        if self.config.unseen_share is not None:
            return self.config.unseen_share
        if self.history and not self.schedule.is_refit:
            return self.schedule.best().get("unseen_share")
        return unseen_share_of(self.model.space, self.train_labels)

    def validation_contest(self, checkpoint: Checkpoint) -> Contest:
        return Contest.among(checkpoint.model, candidate_mask(checkpoint.space, self.dataset.val, self.config.world))

    def _open_inputs(self, config: Config) -> None:
        self.val_inputs = None if self.schedule.is_refit else self.inputs(self.dataset.val, config)
        self.train_inputs = self.inputs(self.dataset.train, config)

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

    def _validate(self, features: Tensor) -> Record:
        labels = self.val_labels.to(self.team.device)
        contest, threshold = self.validation_contest(self.checkpoint), None
        if self.config.hard_mask:
            rho = self.checkpoint.feasibility()
            threshold = contest.choose_threshold(rho, features, labels)
            contest = contest.masked(rho, threshold)
        metrics, share = contest.metrics(features, labels), self.unseen_share()
        figures = {name: getattr(metrics, name) for name in (*FIGURES, "seen_only", "bias", "criterion")}
        figures |= {"threshold": threshold, "calibration_temperature": None}
        if share is not None:
            figures |= {"calibration_bias": None, "unseen_share": share}
        if not self.schedule.would_keep(figures):
            return figures
        if share is not None:
            return figures | fitted_calibration(contest, features, labels, share)
        temperature = fit_temperature(self.model, features, labels, contest.mask(), metrics.bias)
        return figures | {"calibration_temperature": temperature}
