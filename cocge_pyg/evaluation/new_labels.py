"""Measure a run on a newly labelled set."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cocge_pyg.backbones.features import FeatureCache, file_digest
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.sources import DataSource, load_labels
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.evaluation.deployed import DeployedAccuracy, deployed_accuracy
from cocge_pyg.inference.predictor import Predictor
from cocge_pyg.runs.folder import RunFolder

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
) -> DeployedAccuracy:
    """How often ``predict`` is right on every row of ``labels``. Images that the run was trained on get a warning.

    Args:
        run: A run folder, with its refitted model if it has one, or a model file.
        labels: In any form that :func:`train` takes. They may have names that the run lacks.
        columns: The table's names for the image and the two labels; by default those that the run was given.
        images: The folder in which to find the table's images, by name or stem.
        skip_bad_rows: Log the rows and images that cannot be used and leave them out, in place of an error.
        topk: An answer is right if any of this many best pairs is.
        unseen_share: The share of unseen pairs that the answers expect; by default the run's.
        device: ``auto``, ``cpu``, ``cuda`` or a card such as ``cuda:1``.
        progress: Whether to show a bar while features are extracted.
    """
    predictor = Predictor.load(run, device=device, unseen_share=unseen_share)
    checkpoint, space = predictor.checkpoint, predictor.space
    if checkpoint.backbone is None:
        raise CocgeError("This run was trained on given features and cannot read images. Leave out --labels.")
    if topk < 1:
        raise CocgeError(f"topk is {topk}. Give 1 or more.")
    columns = checkpoint.config.columns[:3] if columns is None else checkpoint.config.updated(columns=columns).columns
    given = load_labels(labels, columns, images=images, skip_bad_rows=skip_bad_rows)
    paths = given.paths
    if learnt := _trained_on(RunFolder(run), paths):
        logger.warning(
            "The run was trained on %s of these %s images, so the figures are too high: %s.",
            *(f"{len(learnt):,}", f"{len(paths):,}", listing((path.name for path in learnt), 3)),
        )
    states, objects = (
        _as_spelt_in([entry.pair[side] for entry in given.entries], known)
        for side, known in enumerate((space.states, space.objects))
    )
    features = FeatureCache(checkpoint.backbone).get(paths, progress=progress)
    predictions = predictor.predict_features(features, topk=topk)
    return deployed_accuracy(predictions, list(zip(states, objects, strict=True)), space, predictor.factors, topk)


def _as_spelt_in(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """As in training, names that differ only in letter case are one name."""
    exact, folded = set(known), {name.casefold(): name for name in known}
    return [name if name in exact else folded.get(name.casefold(), name) for name in names]


def _trained_on(folder: RunFolder, paths: Sequence[Path]) -> list[Path]:
    """The copies of training images among ``paths``, as far as the run's own labels and images are still there."""
    try:
        dataset = folder.data()
    except CocgeError:
        return []
    if not isinstance(dataset, Dataset):
        return []
    train = (dataset.merged() if folder.config().refit and folder.refit.result.exists() else dataset).train
    sizes = {path.stat().st_size for path in paths}
    digests = {file_digest(path) for path in dataset.paths(train) if path.is_file() and path.stat().st_size in sizes}
    return [path for path in paths if file_digest(path) in digests] if digests else []
