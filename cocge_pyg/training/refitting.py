"""Train the model that answers on all labels, and measure and calibrate it with models that each lack a part."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.encoders import GivenFeatures
from cocge_pyg.evaluation.cross_validation import CrossValidation, Fold
from cocge_pyg.evaluation.out_of_fold import deal_folds
from cocge_pyg.nn import Execution
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.tasks.preparation import untrained_like
from cocge_pyg.training.fitting import Fitting
from cocge_pyg.utils.choices import NOUNS
from cocge_pyg.utils.distributed import Team
from cocge_pyg.utils.progress import shown_progress

logger = logging.getLogger(__name__)

# Models that lack a tenth of the labels are nearly as good as the one that has them all.
_FOLDS = 10
# These give an interval of 1.5 points either way.
_ENOUGH_IMAGES = 4000
# Where the backbone learns, each fold costs as much as the whole run, so a single larger one has to do.
_COSTLY_FOLDS = 5


def refit_task(first: Fitting) -> tuple[Checkpoint, Dataset]:
    """The untrained model and its data, after the ``first`` training has chosen the number of epochs."""
    dataset = first.dataset.merged(first.dataset.learnt_splits(first.config.refit))
    logger.info("Training the final model on all %s %s.", f"{len(dataset.train):,}", NOUNS[dataset.input])
    return untrained_like(first.checkpoint, dataset, first.schedule.for_refit(len(dataset.train))), dataset


def cross_validated(first: Fitting, final: Fitting) -> tuple[Checkpoint, CrossValidation]:
    """The ``final`` model, calibrated and with the run's own settings, and the answers that measure it."""
    final.fit_detector()
    folds, splits = list(_judged_folds(first.checkpoint, final)), first.dataset.learnt_splits(first.config.refit)
    measured = CrossValidation.of(folds, splits, final.unseen_share, first.checkpoint.calibration)
    checkpoint = replace(final.checkpoint, config=first.config, is_refitted=True)
    checkpoint.calibration = measured.calibration
    return checkpoint, measured


def _judged_folds(validated: Checkpoint, final: Fitting) -> Iterator[Fold]:
    dataset, config, team = final.dataset, final.config, final.team
    parts = _parts(dataset, config)
    everything = dataset.train
    if len(parts) > 1:
        everything = replace(everything, features=final.train_inputs.all_features())
    epochs = len(parts) * len(final.history)
    logger.info("Measuring its accuracy with %s that each lack a part of the labels.", f"{len(parts)} models")
    with shown_progress("cross-validation", epochs, "epoch", bar=final.progress) as advance:
        for absent in parts:
            rest = replace(dataset, train=everything.subset((~absent).nonzero()[:, 0].tolist(), dataset.separator))
            fitting = Fitting(untrained_like(validated, rest, config), rest, team)
            for _ in fitting.epochs():
                advance(1)
            fitting.fit_detector()
            rows = [row for row in absent.nonzero()[:, 0].tolist() if all(everything.labels[row])]
            judged = everything.subset(rows, dataset.separator)
            features = fitting.inputs(judged, config).all_features().to(team.device)
            fitting.model.execution = Execution(team=Team(device=team.device))  # Each process judges alone.
            labels = dataset.encoded(judged, fitting.model.space).to(team.device)
            yield Fold(
                replace(fitting.checkpoint, encoder=GivenFeatures(features.shape[1])), judged.images, features, labels
            )


def _parts(dataset: Dataset, config: Config) -> list[Tensor]:
    """For each fold that is needed, the training images ``[N]`` bool that it lacks. Groups and copies go whole."""
    is_costly, train = config.finetune or config.tune_blocks, dataset.train
    units = [dataset.units.get(image, row) for row, image in enumerate(train.images)]
    folds = deal_folds(units, _COSTLY_FOLDS if is_costly else _FOLDS, config.seed)
    is_whole = torch.tensor([all(label) for label in train.labels])
    numbers, sizes = folds[is_whole].unique(return_counts=True)
    needed = 1 if is_costly else 1 + int((sizes.cumsum(0) < _ENOUGH_IMAGES).sum())
    return [folds == number for number in numbers[:needed]]
