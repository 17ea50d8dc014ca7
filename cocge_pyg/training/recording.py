"""A fitting that writes each epoch to a folder, and so survives being killed."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from cocge_pyg._utils.distributed import Team
from cocge_pyg._utils.storage import Record, fingerprint, restoring
from cocge_pyg.data.dataset import Dataset, Split
from cocge_pyg.data.digests import digest_number, file_digest
from cocge_pyg.errors import CocgeError
from cocge_pyg.runs.checkpoint import Checkpoint
from cocge_pyg.runs.folder import RunFolder
from cocge_pyg.runs.inputs import split_inputs
from cocge_pyg.training.callbacks import EpochCallback, EpochReport
from cocge_pyg.training.fitting import Fitting
from cocge_pyg.training.log_rows import FIGURES, as_of, fitted_calibration
from cocge_pyg.training.resuming import State, save_state

logger = logging.getLogger(__name__)


class Recording:
    """Goes on from a ``state`` if it is given one. The best epoch is written to ``kept``, unless that is ``None``."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        dataset: Dataset,
        folder: RunFolder,
        kept: Path | None,
        state: State | None,
        team: Team,
        progress: bool,
    ) -> None:
        self.folder, self.kept, self.team = folder, kept, team
        if state is not None and (backbone := checkpoint.backbone):  # A run goes on with the view it began with.
            backbone.preprocessing = replace(backbone.preprocessing, crop_mode=state.record.get("crop_mode", "center"))
        self.inputs_digest = _digest(checkpoint, dataset)
        if state is not None and state.record.get("inputs") != self.inputs_digest:
            raise CocgeError(
                f"The labels, images, word vectors, features or backbone have changed since {folder.path} was started. "
                "Restore them, or choose another --out."
            )
        if files := _files(dataset, dataset.train):
            checkpoint.trained_on = torch.tensor(list(map(digest_number, files))).unique()
        self.fitting = Fitting(checkpoint, dataset, team, progress=progress)
        self.schedule, self.history = self.fitting.schedule, self.fitting.history
        if state is not None:
            with restoring(folder.state):
                self.fitting.restore(state.tensors, state.record["history"])
                self.schedule.passed_over = state.record["passed_over"]

    def finish(self, callbacks: Sequence[EpochCallback]) -> None:
        if self.history:  # A kill may have come between the state and the files that follow from it.
            self._publish()
            self._check_kept_model()
            self._recalibrate()
        while not self.schedule.is_done():
            self.fitting.run_epoch()
            self._save_state()
            self._publish()
            if self.team.leads:
                self._report()
                for callback in callbacks:
                    callback(self._epoch_report())

    def _save_state(self) -> None:
        checkpoint = self.fitting.checkpoint
        record: Record = {"config": checkpoint.config.to_record(), "inputs": self.inputs_digest}
        record |= {"history": self.history, "passed_over": self.schedule.passed_over}
        if checkpoint.backbone:
            record["crop_mode"] = checkpoint.backbone.preprocessing.crop_mode
        if self.team.leads:
            save_state(self.folder, State(self.fitting.trainer.state(), record))

    def _publish(self) -> None:
        if self.kept and self.schedule.keeps_last():
            self.fitting.fit_detector()
            if self.team.leads:
                as_of(self.history[-1], self.fitting.checkpoint).save(self.kept)
        if self.team.leads:
            self.folder.write_log(self.history)

    def _check_kept_model(self) -> None:
        """The state holds only the last epoch, so an earlier best one cannot be written again."""
        if self.kept is None or self.schedule.keeps_last() or not self.team.leads:
            return
        best = self.schedule.best()["epoch"]
        if not (self.kept.exists() and Checkpoint.load(self.kept).epoch == best):
            raise CocgeError(
                f"{self.kept} does not hold the best epoch, {best}. Restore it from a copy, or use --overwrite."
            )

    def _recalibrate(self) -> None:
        """Fit the kept model's probabilities again, if the run is resumed with another unseen share."""
        fitting, best, share = self.fitting, self.schedule.best(), self.fitting.unseen_share()
        if self.kept is None or share is None or share == best.get("unseen_share"):
            return
        if self.team.size > 1:
            raise CocgeError("The unseen share of a resumed run cannot change under torchrun. Resume it once without.")
        kept, dataset = Checkpoint.load(self.kept).to(self.team.device), fitting.dataset
        contest = fitting.validation_contest(kept)
        contest = contest if kept.threshold is None else contest.masked(kept.feasibility(), kept.threshold)
        # The backbone may have learnt on since the kept epoch.
        inputs = split_inputs(dataset, dataset.val, kept.backbone, fitting.config, self.team, fitting.progress)
        best |= fitted_calibration(contest, inputs.all_features(), fitting.val_labels.to(self.team.device), share)
        # The model first: after a kill, the state still asks for all of this again.
        as_of(best, kept).save(self.kept)
        self._save_state()
        self.folder.write_log(self.history)

    def _epoch_report(self) -> EpochReport:
        last = self.history[-1]
        return EpochReport(
            epoch=last["epoch"],
            figures=dict(last),
            model=self.fitting.model.eval(),
            folder=self.folder.path,
            is_best=self.schedule.keeps_last(),
            is_last=self.schedule.is_done(),
            is_refit=self.schedule.is_refit,
        )

    def _report(self) -> None:
        last = self.history[-1]
        figures = "  ".join(f"{name} {last[name]:.2f}" for name in FIGURES if last.get(name) is not None)
        parts = [self.schedule.position(), f"loss {last['loss']:.4f}", figures and f"val {figures}"]
        parts += [f"{last['seconds']:.1f} s", "(kept)" if figures and self.schedule.keeps_last() else ""]
        logger.info("%s", "  ".join(filter(None, parts)))


def _files(dataset: Dataset, split: Split) -> list[str]:
    return [file_digest(path) for path in dataset.paths(split)] if split.features is None else []


def _digest(untrained: Checkpoint, dataset: Dataset) -> str:
    given = {"words": untrained.words}
    if dataset.train.features is not None:
        given["features"] = dataset.train.features
    frozen = None if untrained.config.finetune else untrained.backbone
    # The run keeps a copy of own labels, so their test split must not change either.
    splits = [dataset.train, dataset.val, dataset.test][: 3 if dataset.own else 2]
    files = [digest for split in splits for digest in _files(dataset, split)]
    names = [untrained.space.to_dict(), [(split.images, split.labels) for split in splits], files]
    return fingerprint(given, [names, frozen and frozen.fingerprint()])
