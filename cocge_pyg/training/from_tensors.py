"""Train on feature tensors, for tasks that have no images."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from cocge_pyg.config.settings import OWN_DATA_PRESET, Config
from cocge_pyg.config.text import SETTINGS_WITH_LABELS
from cocge_pyg.core.space import checked_pairs, factor_names
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.feature_files import row_names
from cocge_pyg.data.labels import Entry, Labels
from cocge_pyg.data.words.lookup import codes
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.of_run import Evaluation, RunOnData
from cocge_pyg.inference.predictor import Predictor
from cocge_pyg.tasks.preparation import check_validation, untrained_checkpoint
from cocge_pyg.training.callbacks import EpochCallback, EpochReport
from cocge_pyg.training.fitting import Fitting
from cocge_pyg.training.refitting import cross_validated, refit_task
from cocge_pyg.utils.arrays import training_matrix
from cocge_pyg.utils.distributed import Team, join_team


class FittedPredictor(Predictor):
    """What :func:`fit` returns.

    Attributes:
        evaluation: Its accuracy and its research figures on the test rows, as :func:`evaluate` gives them for a run.
    """

    evaluation: Evaluation


def fit(
    features: Any,
    pairs: Iterable[Any],
    *,
    vectors: Mapping[Any, Any] | None = None,
    splits: Sequence[str] | None = None,
    groups: Sequence[object] | None = None,
    callbacks: Sequence[EpochCallback] = (),
    **settings: Any,
) -> FittedPredictor:
    """Train on feature vectors and their pairs of labels, and return the predictor. No file is written.

    It holds out some pairs to choose the epoch, and then trains on every row that ``splits`` does not hold out.

    Args:
        features: ``[N, F]``, as a tensor, an array, a pandas frame or lists.
        pairs: Two or more labels for each row, in any of those forms. A whole number is named by its digits, so the
            label ``7`` is ``"7"`` in the predictor's answers. With ``partial=True``, ``None`` is an unknown label.
        vectors: One for each name. Without them or the setting ``words``, names get codes that only tell them apart.
        splits: ``train``, ``val`` or ``test`` for each row, in place of the automatic split.
        groups: Rows of one group stay in one split.
        callbacks: Functions that are called with an :class:`EpochReport` after each epoch.
        settings: Any of :class:`Config`'s, or the model's.
    """
    rows = pairs.itertuples(index=False) if hasattr(pairs, "itertuples") else pairs
    settings |= {name: _named(settings[name]) for name in settings.keys() & SETTINGS_WITH_LABELS}
    config = Config.create(settings.pop("preset", OWN_DATA_PRESET) or "none", **{"input": "features", **settings})
    labels = (_with_gaps(row, config.partial) if isinstance(row, tuple) else row for row in map(_named, rows))
    named = checked_pairs(labels, len(config.factors) or None, gaps=config.partial)
    features, factors = training_matrix(features).cpu(), config.factors or factor_names(len(named[0]) if named else 2)
    for name, column in ("pairs", named), ("splits", splits), ("groups", groups):
        if column is not None and len(column) != len(features):
            raise CocgeError(
                f"The features have the shape {tuple(features.shape)}, and there are {len(column)} {name}. "
                "Give [N, F], and N of each other list."
            )
    vectors = None if vectors is None else _named(dict(vectors.items()))
    # By position: a pandas column would be indexed by its labels.
    split_of, group_of = ([""] * len(named) if column is None else [*map(_text, column)] for column in (splits, groups))
    names, form = row_names(len(named)), replace(config.label_form(), input="features", features=None)
    entries = [Entry(f"Row {row}", names[row], pair, split_of[row], group_of[row]) for row, pair in enumerate(named)]
    given = Labels(Path.cwd(), Path.cwd(), entries, factors, features=features, form=form)
    dataset = given.checked(from_program=True).dataset(config.seed_of_split).with_vocabulary(config.vocabulary)
    if vectors is None and not config.words:
        vectors = codes(sorted({name for names in dataset.space("open").names for name in names}))
    with join_team(config.device) as team:
        return _fitted(replace(dataset, vectors=vectors), config, team, callbacks)


def _fitted(dataset: Dataset, config: Config, team: Team, callbacks: Sequence[EpochCallback]) -> FittedPredictor:
    def reported(fitting: Fitting) -> Iterator[EpochReport]:
        for report in fitting.epochs():
            for callback in (fitting.log, *callbacks) if team.leads else ():
                callback(report)
            yield report

    check_validation(dataset)
    first, refitted = Fitting(untrained_checkpoint(dataset, config, team), dataset, team), None
    first.fit_detector()
    for report in reported(first):
        if report.is_best:
            kept = deepcopy(first.checkpoint)
    if len(dataset.learnt_splits(config.refit)) > 1:
        final = Fitting(*refit_task(first), team)
        deque(reported(final), maxlen=0)
        refitted = cross_validated(first, final)
    job = RunOnData(kept, refitted, dataset, config, team)
    evaluation = job.evaluate(job.default_split)
    predictor = FittedPredictor(job.measured(evaluation.deployed or job.accuracy()), device=config.device)
    predictor.evaluation = evaluation
    return predictor


def _named(labels: Any) -> Any:
    """Whole numbers become names, at any depth of lists and in a mapping's keys."""
    labels = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(labels, Mapping):
        return {_named(key): _named(value) if isinstance(value, Mapping) else value for key, value in labels.items()}
    if isinstance(labels, list | tuple | set):
        return tuple(map(_named, labels))
    return str(labels) if isinstance(labels, Integral) else labels


def _with_gaps(label: tuple[Any, ...], allowed: bool) -> tuple[Any, ...]:
    """A missing value becomes an empty cell. It has made floats of the whole numbers in its column."""
    if not allowed:
        if any(pd.isna(cell) is True for cell in label):
            raise CocgeError(f"{label!r} lacks a name. Fill it in, or set partial=True if it is not known.")
        return label
    whole = (str(int(cell)) if isinstance(cell, float) and cell.is_integer() else cell for cell in label)
    return tuple("" if pd.isna(cell) is True else cell for cell in whole)


def _text(value: object) -> str:
    return str(value.item() if isinstance(value, Tensor) else value)
