"""A fitting that writes each epoch to a folder, and so survives being killed."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

import torch

from cocge_pyg.data.dataset import Dataset, Split
from cocge_pyg.data.digests import digest_number, file_digests
from cocge_pyg.encoders import Backbone, GivenFeatures
from cocge_pyg.errors import CocgeError
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.tasks.inputs import split_inputs
from cocge_pyg.training.callbacks import EpochCallback
from cocge_pyg.training.fitting import Fitting
from cocge_pyg.training.resuming import State, save_state
from cocge_pyg.utils.distributed import Team
from cocge_pyg.utils.storage import fingerprint, restoring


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
        if state is not None and isinstance(backbone := checkpoint.encoder, Backbone):  # It keeps its first view.
            backbone.preprocessing = replace(backbone.preprocessing, crop_mode=state.record["crop_mode"])
        self.inputs_digest = _digest(checkpoint, dataset)
        if state is not None and state.record.get("inputs") != self.inputs_digest:
            raise CocgeError(
                f"The labels, images, word vectors, features or backbone have changed since {folder.path} was started. "
                "Restore them, or choose another --out."
            )
        known = [dataset.contents[name].digest for name in dataset.train.images if name in dataset.contents]
        if digests := _files(dataset, dataset.train) or known:
            checkpoint.trained_on = torch.tensor(list(map(digest_number, digests))).unique()
        self.fitting = Fitting(checkpoint, dataset, team, progress=progress)
        self.schedule, self.history = self.fitting.schedule, self.fitting.history
        if state is not None:
            with restoring(folder.state):
                self.fitting.restore(*state)

    def finish(self, callbacks: Sequence[EpochCallback]) -> None:
        if self.history:  # A kill may have come between the state and the files that follow from it.
            self._publish()
            self._check_kept_model()
            self._recalibrate()
        for report in self.fitting.epochs(self.folder.path):
            self._save_state()
            self._publish()
            for callback in (self.fitting.log, *callbacks) if self.team.leads else ():
                callback(report)

    def _save_state(self) -> None:
        checkpoint, (tensors, record) = self.fitting.checkpoint, self.fitting.state()
        record |= {"config": checkpoint.config.to_record(), "inputs": self.inputs_digest}
        if isinstance(checkpoint.encoder, Backbone):
            record["crop_mode"] = checkpoint.backbone.preprocessing.crop_mode
        if self.team.leads:
            save_state(self.folder, State(tensors, record))

    def _publish(self) -> None:
        if self.kept and self.schedule.keeps_last():
            self.fitting.fit_detector()
            if self.team.leads:
                self._save(self.fitting.checkpoint, self.kept)
        if self.team.leads:
            self.folder.write_log(self.history)

    def _save(self, checkpoint: Checkpoint, path: Path) -> None:
        """A frozen encoder is stored once, with the model that answers."""
        is_shared = path == self.folder.held_out and not (checkpoint.config.finetune or self.schedule.tuned_epochs)
        (replace(checkpoint, encoder=GivenFeatures(checkpoint.feature_dim)) if is_shared else checkpoint).save(path)

    def _check_kept_model(self) -> None:
        """The state holds only the last epoch, so an earlier best one cannot be written again."""
        if self.kept is None or self.history[-1] is self.schedule.best() or not self.team.leads:
            return
        best = self.schedule.best()["epoch"]
        if not (self.kept.exists() and Checkpoint.load(self.kept).epoch == best):
            raise CocgeError(
                f"{self.kept} does not hold the best epoch, {best}. Restore it from a copy, or use --overwrite."
            )

    def _recalibrate(self) -> None:
        """Fit the kept model's probabilities again, if the run is resumed with another unseen share."""
        fitting = self.fitting
        if not (self.kept and self.kept.exists()) or fitting.unseen_share == fitting.checkpoint.unseen_share:
            return
        if self.team.size > 1:
            raise CocgeError("The unseen share of a resumed run cannot change under torchrun. Resume it once without.")
        kept, dataset = Checkpoint.load(self.kept).to(self.team.device), fitting.dataset
        contest = fitting.validation_contest(kept)
        contest = contest if kept.threshold is None else contest.masked(kept.feasibility(), kept.threshold)
        # The backbone may have learnt on since the kept epoch.
        encoder = kept.encoder if isinstance(kept.encoder, Backbone) else fitting.checkpoint.encoder
        inputs = split_inputs(dataset, dataset.val, encoder, fitting.config, self.team, fitting.progress)
        self.schedule.best().update(fitting.calibrate(contest, inputs.all_features()))
        kept.calibration = fitting.checkpoint.calibration
        # The model first: after a kill, the state still asks for all of this again.
        self._save(kept, self.kept)
        self._save_state()
        self.folder.write_log(self.history)


def _files(dataset: Dataset, split: Split) -> list[str]:
    return file_digests(dataset.paths(split)) if dataset.reads_files else []


def _digest(untrained: Checkpoint, dataset: Dataset) -> str:
    given = {"words": untrained.words}
    if dataset.train.features is not None:
        given["features"] = dataset.train.features
    encoder = copy(untrained.encoder)
    if isinstance(encoder, Backbone) and untrained.config.extraction == "auto":
        encoder.extraction = "exact"  # The run may go on with tuning, or on another device.
    frozen = None if untrained.config.finetune else encoder.fingerprint()
    # The run keeps a copy of own labels, so their test split must not change either.
    splits = [dataset.train, dataset.val, dataset.test][: 3 if dataset.own else 2]
    files = [digest for split in splits for digest in _files(dataset, split)]
    files += [content.digest for content in dataset.contents.values() if dataset.input == "features"]
    names = [untrained.space.to_dict(), [(split.images, split.labels) for split in splits], files]
    return fingerprint(given, [names, frozen])
