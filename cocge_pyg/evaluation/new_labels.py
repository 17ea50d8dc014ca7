"""Measure a run on a newly labelled set."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

from cocge_pyg.config.settings import Config
from cocge_pyg.data.cells import LabelForm, cell_of, names_in
from cocge_pyg.data.dataset import Split
from cocge_pyg.data.digests import digest_number
from cocge_pyg.data.earlier_split import recorded_photos
from cocge_pyg.data.folders import tables_in
from cocge_pyg.data.photos import Photo, originals
from cocge_pyg.data.sources import DataSource, is_benchmark, load_labels
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.evaluation.deployed import Answers, DeployedAccuracy, deployed_accuracy, shown_in_training
from cocge_pyg.inference.predictor import Predictor
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.store.folder import RunFolder

logger = logging.getLogger(__name__)


def evaluate_labels(
    run: str | Path,
    labels: DataSource,
    *,
    columns: Sequence[str] | None = None,
    images: str | Path | None = None,
    skip_bad_rows: bool = False,
    topk: int = 1,
    unseen_share: float | None = None,
    device: str = "auto",
    progress: bool = False,
    separator: str | None = None,
    features: str | Path | None = None,
) -> DeployedAccuracy:
    """How often ``predict`` is right on the rows of ``labels``, less the photos that the run was trained on.

    Args:
        run: A run folder, or a model file.
        labels: In any form that :func:`train` takes. They may have names that the run lacks. Rows with a gap are
            left out with a warning.
        columns: The table's names for the image and for each factor; by default those that the run was given.
        images: The folder in which to find the table's images, by name or stem.
        skip_bad_rows: Log the rows and images that cannot be used and leave them out, in place of an error.
        topk: An answer is right if any of this many best pairs is.
        unseen_share: The share of unseen pairs that the answers expect; by default the run's.
        device: ``auto``, ``cpu``, ``cuda`` or a card such as ``cuda:1``.
        progress: Whether to show a bar while features are extracted.
        separator: What joins several true names in one cell; by default the run's.
        features: For a run on given features, the file that has a row for each row of ``labels``.
    """
    predictor = Predictor.load(run, device=device, unseen_share=unseen_share)
    checkpoint, space = predictor.checkpoint, predictor.space
    if features is not None and checkpoint.encoder.input != "features":
        raise CocgeError("This run was not trained on given features. Leave out --features.")
    if topk < 1:
        raise CocgeError(f"topk is {topk}. Give 1 or more.")
    columns, form = _how_to_read(labels, checkpoint.config.updated(features=features), columns, separator)
    form = replace(form, known=frozenset(name.casefold() for names in space.names for name in names))
    given = load_labels(labels, columns, images=images, skip_bad_rows=skip_bad_rows, form=form)
    form = given.form
    if len(given.factors) != len(predictor.factors):
        raise CocgeError(f"The run has the factors {listing(predictor.factors)}. Give labels that have them all.")
    if gaps := [entry.where for entry in given.entries if not all(entry.pair)]:
        if len(gaps) == len(given.entries):
            raise CocgeError(f"{given.source}: every row has a gap, so none can be judged. Give fully labelled rows.")
        logger.warning("Left out: %s rows with a gap. %s.", f"{len(gaps):,}", listing(gaps, 3))
        given = replace(given, entries=[entry for entry in given.entries if all(entry.pair)])
    is_learnt = _trained_on(Path(run), checkpoint, given.contents)
    if all(is_learnt):
        raise CocgeError(f"{given.source}: the run was trained on all of these photos. Give new ones, or no --labels.")
    if learnt := [entry.image for entry in compress(given.entries, is_learnt)]:
        logger.warning("Left out: %s photos that the run was trained on. %s.", f"{len(learnt):,}", listing(learnt, 3))
        given = replace(given, entries=[e for e, known in zip(given.entries, is_learnt, strict=True) if not known])
    cells = (
        _as_spelt_in([entry.pair[side] for entry in given.entries], known, form.separator)
        for side, known in enumerate(space.names)
    )
    split = Split.of(dict(zip((entry.image for entry in given.entries), zip(*cells, strict=True), strict=True)))
    answers = Answers(
        split=split,
        predictions=predictor.predict_features(checkpoint.encoder.encode(given.inputs, progress=progress), topk=topk),
        seen=shown_in_training(space, split.labels, form.separator),
        units=given.units(),
        separator=form.separator,
        input=form.input,
    )
    return deployed_accuracy(answers, space, predictor.factors, topk, predictor.unseen_share)


def _how_to_read(
    labels: DataSource, config: Config, columns: Sequence[str] | None, separator: str | None
) -> tuple[Sequence[str], LabelForm]:
    """As the run read its own labels, except that any table may have gaps, and that label folders have none."""
    factors, count = config.factors, len(config.factors)
    names = config.columns[: 1 if factors else 3] if columns is None else config.updated(columns=columns).columns
    if factors and columns is not None and 1 < len(names) <= count:
        raise CocgeError(f"--columns has {len(names)} names. Give the image's, and one for each of {listing(factors)}.")
    if factors and len(names) > count:
        names, factors = names[:1], names[1 : count + 1]
    path = Path(labels) if isinstance(labels, str | Path) else None
    if path and (is_benchmark(path) or (path.is_dir() and not tables_in(path, "labels"))):
        layout = None if is_benchmark(path) else config.layout
        return () if factors else names, LabelForm(tuple(factors) if layout else (), separator=separator, layout=layout)
    config = config.updated(factors=factors, partial=True, separator=separator or config.separator, layout=None)
    return names, config.label_form()


def _as_spelt_in(cells: Sequence[str], known: Sequence[str], separator: str | None) -> list[str]:
    """As in training, names that differ only in letter case are one name."""
    exact, folded = set(known), {name.casefold(): name for name in known}
    return [
        cell_of((n if n in exact else folded.get(n.casefold(), n) for n in names_in(cell, separator)), separator)
        for cell in cells
    ]


def _trained_on(run: Path, checkpoint: Checkpoint, photos: Sequence[Photo]) -> list[bool]:
    """A model knows the very files that it has learnt, and its run's folder knows their other copies too."""
    numbers = set() if checkpoint.trained_on is None else set(checkpoint.trained_on.tolist())
    folder, learnt = RunFolder(run if run.is_dir() else run.parent), []
    if folder.split.is_file() and (dataset := folder.own_labels()):
        # A model without the numbers is an earlier release's, which refitted on everything or not at all.
        images = list(dataset.rows()) if numbers or folder.config().refit else dataset.train.images
        learnt = [photo for photo in recorded_photos(dataset, images) if photo.digest]
        learnt = [photo for photo in learnt if not numbers or digest_number(photo.digest) in numbers]
    return [
        row is not None or (bool(photo.digest) and digest_number(photo.digest) in numbers)
        for photo, row in zip(photos, originals(photos, learnt), strict=True)
    ]
