"""Evaluate scores that any method saved with NumPy."""

import logging
import zipfile
import zlib
from pathlib import Path

import numpy as np
import torch

from cocge_pyg.core.metrics import CompositionMetric
from cocge_pyg.core.protocol import Metrics
from cocge_pyg.errors import CocgeError, listing, reason

logger = logging.getLogger(__name__)

_BATCH_SCORES = 2**24


def score_file(path: str | Path, *, topk: int = 1) -> Metrics:
    """Evaluate the scores that any method gave to N samples and C candidate pairs.

    Args:
        path: An ``.npz`` file with ``scores [N, C]``, each sample's true column in ``target [N]``, and the boolean
            mask ``seen [C]``. An optional mask ``candidates [C]`` says which columns compete.
        topk: A sample is right if its label is among this many best candidates.
    """
    try:
        arrays = _read(Path(path))
        scores, target = arrays["scores"], arrays["target"]
        if scores.ndim != 2 or scores.size == 0 or target.shape != scores.shape[:1]:
            raise CocgeError(f"scores has the shape {scores.shape} and target {target.shape}. Give [N, C] and [N].")
        if target.dtype == bool or not (np.isfinite(target).all() and (target % 1 == 0).all()):
            raise CocgeError("target has values that are not whole numbers. Give each row's true column.")
        masks = {name: _mask(name, arrays[name], scores.shape[1]) for name in ("seen", "candidates") if name in arrays}
        metric = CompositionMetric(**masks, topk=topk)
        dtype = np.float32 if scores.dtype.kind == "f" and scores.itemsize <= 4 else np.float64
        rows = max(1, _BATCH_SCORES // scores.shape[1])
        for at in range(0, len(scores), rows):
            part = slice(at, at + rows)
            metric.update(torch.from_numpy(scores[part].astype(dtype)), torch.from_numpy(target[part].astype(np.int64)))
        if "candidates" in arrays and (excluded := int((arrays["candidates"][target.astype(np.int64)] == 0).sum())):
            logger.warning(
                "%s: the targets of %d rows are not candidates, so those rows count as wrong.", path, excluded
            )
        return metric.compute()
    except CocgeError as error:
        raise CocgeError(f"{path}: {error}") from error


def _read(path: Path) -> dict[str, np.ndarray]:
    cure = "Save it with numpy.savez(file, scores=..., target=..., seen=...)."
    try:
        archive = np.load(path, allow_pickle=False)
        if isinstance(archive, np.ndarray):
            raise ValueError("it is a single array")
        with archive:
            names = archive.files
            arrays = {
                name: np.asarray(archive[name]) for name in ("scores", "target", "seen", "candidates") if name in names
            }
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, or is no archive" if "pickle" in str(error) else reason(error)
        raise CocgeError(f"cannot read it ({cause}). {cure}") from error
    if missing := [name for name in ("scores", "target", "seen") if name not in arrays]:
        raise CocgeError(f"it lacks {listing(missing)}, and has {listing(names) or 'nothing'}. {cure}")
    if unread := [name for name in names if name not in arrays]:
        logger.warning("%s: ignoring %s; only scores, target, seen and candidates are read.", path, listing(unread))
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise CocgeError(f"{name} holds {array.dtype}, not numbers. {cure}")
    return arrays


def _mask(name: str, array: np.ndarray, columns: int) -> torch.Tensor:
    if array.shape != (columns,) or not np.isin(array, (0, 1)).all():
        raise CocgeError(f"{name} is not a mask. Give one true or false for each of the {columns} columns.")
    return torch.from_numpy(array.astype(bool))
