"""A whole run: prepare, train, validate, keep the best epoch, and survive being killed."""

import logging
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg._seeding import derive_seed, seeded
from cocge_pyg._storage import Record, fingerprint, pack, unpack, write_atomically
from cocge_pyg.backbones import load_backbone
from cocge_pyg.checkpoint import Checkpoint
from cocge_pyg.config import Config
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.images import Preprocessing
from cocge_pyg.data.words import locate_sources, word_vectors
from cocge_pyg.distributed import Team, join_team
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation import candidate_mask, choose_threshold, evaluate_model
from cocge_pyg.inputs import Inputs, check_images_exist, open_dataset, split_inputs
from cocge_pyg.memory import check_memory
from cocge_pyg.metrics import Metrics
from cocge_pyg.rho import hard_mask
from cocge_pyg.runs import RunFolder
from cocge_pyg.trainer import Trainer

logger = logging.getLogger(__name__)

_STATE_KIND, _STATE_VERSION = "cocge training state", 1
_FIGURES = ("auc", "best_hm", "best_seen", "best_unseen")
# These say when to stop, where files lie and how to compute, but not what.
_FREE_ON_RESUME = {"epochs", "patience", "max_minutes", "features", "words"}
_FREE_ON_RESUME |= {"device", "path", "backend", "tile", "memory_budget_mib"}


@dataclass(frozen=True)
class TrainingResult:
    """``history`` has the rows of ``log.csv``; ``best`` is the kept epoch's row, with its validation figures."""

    folder: Path
    history: list[Record]
    best: Record


def train(
    data: str | Path | Dataset,
    out: str | Path,
    config: Config | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> TrainingResult:
    """Train on ``data`` into the folder ``out``, and keep the epoch with the best validation AUC.

    Args:
        config: By default the resumed run's, or ``Config()``.
        resume: Go on from the last whole epoch, or start if there is none.
        overwrite: Replace the run in ``out``, once the new one is ready to start.
    """
    folder = RunFolder(out)
    if config is None:
        config = folder.config() if resume and folder.description.exists() else Config()
    if config.features is not None:
        config = config.updated(features=Path(config.features).resolve())
    dataset = open_dataset(data, config)
    with join_team(config.device) as team, folder.locked() if team.leads else nullcontext():
        saved = b""
        if team.leads:
            folder.check_start(resume=resume, overwrite=overwrite)
            if resume and folder.state.exists():
                saved = folder.state.read_bytes()
            elif not folder.has_progress:
                folder.describe(config, dataset.source)
        saved = team.leaders_bytes(saved)
        state = unpack(saved, source=folder.state, kind=_STATE_KIND, version=_STATE_VERSION) if saved else None
        if state is not None:
            _check_same_settings(Config.from_dict(state[1]["config"]), config, folder)
        run = _Run(dataset, folder, config, team, progress and team.leads)
        if state is not None:
            run.restore(*state)
        elif team.leads:
            folder.clear()
        return run.finish()


def _check_same_settings(before: Config, now: Config, folder: RunFolder) -> None:
    old, new = before.to_dict(), now.to_dict()
    for name in new:
        if name not in _FREE_ON_RESUME and old.get(name) != new[name]:
            raise CocgeError(
                f"{folder.path} was trained with {name}={old.get(name)}, not {new[name]}. "
                "Resume with the same settings, or choose another --out."
            )


def _prepare(dataset: Dataset, config: Config, team: Team) -> Checkpoint:
    """The untrained model. The quick checks come first."""
    for name in "train", "val":
        if len(dataset.split(name)) == 0:
            raise CocgeError(f"{dataset.source} has no {name} images. Add some: epochs are chosen on validation data.")
    if config.finetune and min(config.batch_size, len(dataset.train)) < team.size:
        raise CocgeError(
            f"A batch of {config.batch_size} cannot be split over {team.size} processes. Raise batch_size."
        )
    space = dataset.space(config.world)
    check_memory(space, team.device)
    if dataset.train.features is None:
        check_images_exist(dataset, [dataset.train, dataset.val, dataset.test])
    elif config.finetune:
        raise CocgeError("Given features have no backbone to fine-tune. Leave out --finetune.")
    sources = locate_sources(config.words, dataset.source)
    logger.info("%s; words from %s", space, " + ".join(sources))
    words = word_vectors([*space.states, *space.objects], sources, aliases=config.aliases)
    if dataset.train.features is None:
        preprocessing = Preprocessing() if config.preprocessing == "paper" else None
        backbone = load_backbone(config.backbone, preprocessing=preprocessing, image_size=config.image_size)
        width = backbone.width
    else:
        backbone, width = None, dataset.train.features.shape[1]
    with seeded(derive_seed(config.seed, "weights"), torch.device("cpu")):
        return Checkpoint.untrained(config, space, words, width, backbone)


class _Run:
    def __init__(self, dataset: Dataset, folder: RunFolder, config: Config, team: Team, progress: bool) -> None:
        self.source, self.folder, self.config, self.team, self.progress = dataset.source, folder, config, team, progress
        self.checkpoint = _prepare(dataset, config, team)
        self.trainer = Trainer(self.checkpoint, team)
        self.model, space = self.checkpoint.model, self.checkpoint.space
        check_memory(space, team.device, self.model.step_bytes(config.batch_size))
        self.train_labels, self.val_labels = space.encode(dataset.train.labels), space.encode(dataset.val.labels)
        self.model.check_labels(self.train_labels)
        self.candidates = candidate_mask(space, dataset.val, config.world)
        # The test images are only made ready, so that a corrupt one shows now and not after training.
        _, self.val_inputs, self.train_inputs = (
            split_inputs(dataset, split, self.checkpoint.backbone, config, team, progress)
            for split in (dataset.test, dataset.val, dataset.train)
        )
        given: dict[str, Tensor] = {"train": self.train_labels, "val": self.val_labels, "words": self.checkpoint.words}
        if dataset.train.features is not None:
            given["features"] = dataset.train.features
        frozen = self.checkpoint.backbone if not config.finetune else None
        names = [space.to_dict(), dataset.train.images, dataset.val.images, frozen and frozen.fingerprint()]
        self.inputs_digest = fingerprint(given, names)
        self.history: list[Record] = []

    def restore(self, tensors: dict[str, Tensor], record: Record) -> None:
        if record["inputs"] != self.inputs_digest:
            raise CocgeError(
                f"The labels, word vectors, features or backbone have changed since {self.folder.path} was started. "
                "Restore them, or choose another --out."
            )
        self.trainer.load_state(tensors)
        self.history = record["history"]
        if self.team.leads:  # A kill may have come between the state and the files that follow from it.
            self._publish()

    def finish(self) -> TrainingResult:
        if self.team.leads:
            self.folder.describe(self.config, self.source)
            if not self._is_done():
                self.folder.result.unlink(missing_ok=True)
        while not self._is_done():
            self.history.append(self._epoch(len(self.history) + 1))
            if self.team.leads:
                record = {"config": self.config.to_dict(), "inputs": self.inputs_digest, "history": self.history}
                write_atomically(
                    self.folder.state, pack(self.trainer.state(), record, kind=_STATE_KIND, version=_STATE_VERSION)
                )
                self._publish()
                self._report()
        if self.team.leads:
            self.folder.finish(
                {"split": "val", "world": self.config.world, "epochs": len(self.history), **self._best()}
            )
        return TrainingResult(self.folder.path, self.history, self._best())

    def _epoch(self, epoch: int) -> Record:
        started = time.perf_counter()
        loss = self.trainer.run_epoch(epoch, self.train_inputs, self.train_labels, progress=self.progress)
        metrics, threshold = self._validate(self.val_inputs)
        figures = {name: getattr(metrics, name) for name in (*_FIGURES, "bias", "criterion")}
        # All processes must agree on the time, since it can end the run.
        seconds = round(float(self.team.stack(torch.tensor(time.perf_counter() - started)).max()), 3)
        return {"epoch": epoch, "loss": loss, **figures, "threshold": threshold, "seconds": seconds}

    def _validate(self, inputs: Inputs) -> tuple[Metrics, float | None]:
        features, labels = inputs.all_features(), self.val_labels.to(self.team.device)
        candidates, threshold = self.candidates, None
        if self.config.hard_mask:
            rho = self.checkpoint.feasibility()
            threshold = choose_threshold(self.model, rho, features, labels, candidates)
            candidates = candidates & hard_mask(self.model.space, rho, threshold).cpu()
        return evaluate_model(self.model, features, labels, candidates), threshold

    def _best(self) -> Record:
        return max(self.history, key=lambda row: float(row["criterion"]))

    def _is_done(self) -> bool:
        epochs, patience = len(self.history), self.config.patience
        minutes = sum(row["seconds"] for row in self.history) / 60
        return (
            epochs >= self.config.epochs
            or (epochs > 0 and patience is not None and epochs - self._best()["epoch"] >= patience)
            or (self.config.max_minutes is not None and minutes >= self.config.max_minutes)
        )

    def _publish(self) -> None:
        last = self.history[-1]
        if last is self._best():
            self.checkpoint.epoch, self.checkpoint.bias, self.checkpoint.threshold = (
                last["epoch"],
                last["bias"],
                last["threshold"],
            )
            self.checkpoint.save(self.folder.model)
        self.folder.write_log(self.history)

    def _report(self) -> None:
        last = self.history[-1]
        figures = "  ".join(f"{name} {last[name]:.2f}" for name in _FIGURES if last[name] is not None)
        kept = "  (kept)" if last is self._best() else ""
        logger.info(
            "epoch %d/%d  loss %.4f  val %s  %.1f s%s",
            last["epoch"],
            self.config.epochs,
            last["loss"],
            figures,
            last["seconds"],
            kept,
        )
