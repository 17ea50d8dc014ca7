"""Train the model that answers on all labels, and measure and calibrate it with models that each lack a part."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cocge_pyg._utils.distributed import Team
from cocge_pyg._utils.progress import shown_progress
from cocge_pyg.config.settings import Config
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.evaluation.cross_validation import CrossValidation, Fold
from cocge_pyg.evaluation.out_of_fold import deal_folds
from cocge_pyg.inference.answering import calibrated, calibration_of
from cocge_pyg.nn import Execution
from cocge_pyg.runs.checkpoint import Checkpoint
from cocge_pyg.runs.preparation import untrained_like
from cocge_pyg.training.callbacks import EpochCallback
from cocge_pyg.training.fitting import Fitting
from cocge_pyg.training.log_rows import as_of
from cocge_pyg.training.recording import Recording
from cocge_pyg.training.resuming import saved_state

logger = logging.getLogger(__name__)

# Models that lack a tenth of the labels are nearly as good as the one that has them all.
_FOLDS = 10
# These give an interval of 1.5 points either way.
_ENOUGH_IMAGES = 4000
# Where the backbone learns, each fold costs as much as the whole run, so a single larger one has to do.
_COSTLY_FOLDS = 5


def refit(first: Recording, callbacks: Sequence[EpochCallback]) -> None:
    """After the ``first`` training has chosen the number of epochs. The run's model is replaced last of all."""
    folder, team, progress = first.folder, first.team, first.fitting.progress
    validated = as_of(first.schedule.best(), first.fitting.checkpoint)
    splits = first.fitting.dataset.learnt_splits(validated.config.refit)
    dataset = first.fitting.dataset.merged(splits)
    config = first.schedule.for_refit(len(dataset.train))
    logger.info("Training the final model on all %s images.", f"{len(dataset.train):,}")
    if team.leads:
        folder.refit.path.mkdir(exist_ok=True)
    state = saved_state(folder.refit, config, team)
    recording = Recording(
        untrained_like(validated, dataset, config), dataset, folder.refit, None, state, team, progress
    )
    recording.finish(callbacks)
    final = recording.fitting
    final.fit_detector()
    folds, share = list(_judged_folds(validated, final, config)), final.unseen_share()
    if team.leads:
        assert share is not None
        measured = CrossValidation.of(folds, splits, share, calibration_of(validated))
        measured.save(folder.cross_validation)
        calibrated(
            replace(final.checkpoint, config=validated.config, epoch=len(final.history)), measured.calibration
        ).save(folder.model)


def _judged_folds(validated: Checkpoint, final: Fitting, config: Config) -> Iterator[Fold]:
    dataset, team = final.dataset, final.team
    parts = _parts(dataset, config)
    everything = dataset.train
    if len(parts) > 1:
        everything = replace(everything, features=final.train_inputs.all_features())
    epochs = len(parts) * len(final.history)
    logger.info("Measuring its accuracy with %s that each lack a part of the images.", f"{len(parts)} models")
    with shown_progress("cross-validation", epochs, "epoch", bar=final.progress) as advance:
        for absent in parts:
            rest = replace(dataset, train=everything._rows((~absent).nonzero()[:, 0].tolist(), dataset.separator))
            fitting = Fitting(untrained_like(validated, rest, config), rest, team)
            while not fitting.schedule.is_done():
                fitting.run_epoch()
                advance(1)
            fitting.fit_detector()
            rows = [row for row in absent.nonzero()[:, 0].tolist() if all(everything.labels[row])]
            judged = everything._rows(rows, dataset.separator)
            features = fitting.inputs(judged, config).all_features().to(team.device)
            fitting.model.execution = Execution(team=Team(device=team.device))  # The leader judges alone.
            labels = dataset._encoded(judged, fitting.model.space).to(team.device)
            yield Fold(replace(fitting.checkpoint, backbone=None), judged.images, features, labels)


def _parts(dataset: Dataset, config: Config) -> list[Tensor]:
    """For each fold that is needed, the training images ``[N]`` bool that it lacks. Groups and copies go whole."""
    is_costly, train = config.finetune or config.tune_blocks, dataset.train
    units = [dataset.units.get(image, row) for row, image in enumerate(train.images)]
    folds = deal_folds(units, _COSTLY_FOLDS if is_costly else _FOLDS, config.seed)
    is_whole = torch.tensor([all(label) for label in train.labels])
    numbers, sizes = folds[is_whole].unique(return_counts=True)
    needed = 1 if is_costly else 1 + int((sizes.cumsum(0) < _ENOUGH_IMAGES).sum())
    return [folds == number for number in numbers[:needed]]
