"""The ``.t7`` files that circulate with the benchmarks, read without running anything in them."""

import posixpath
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cocge_pyg.data.dataset import Dataset, Split
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.utils.file_kinds import wrong_kind


class _NumpyType:
    """Stands in for ``numpy.dtype`` while a file is read, so that no part of numpy is handed the file's arguments."""

    def __init__(self, code: str, *_: object) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.byte_order = str(state[1])


def _numpy_scalar(kind: _NumpyType, content: bytes = b"") -> object:
    """A numpy text or number as Python's own."""
    if not re.fullmatch(r"[USbiuf]\d+", kind.code):
        raise ValueError(f"GLOBAL numpy.dtype({kind.code}) is neither text nor a number")
    value = np.frombuffer(content, kind.byte_order + kind.code).item() if content else ""
    return value.decode() if isinstance(value, bytes) else value


_STAND_INS: list[Any] = [
    (_NumpyType, "numpy.dtype"),
    (_numpy_scalar, "numpy.core.multiarray.scalar"),
    (_numpy_scalar, "numpy._core.multiarray.scalar"),
]


def load_plain(path: Path) -> object:
    """Tensors, numbers, texts, lists and dicts. Anything else in the file is an error."""
    if not path.is_file():
        raise CocgeError(f"{path} is missing. Check the path.")
    try:
        with warnings.catch_warnings(), torch.serialization.safe_globals(_STAND_INS):
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise almost anything.
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise CocgeError(
                f"{path} holds Python objects ({found[1]}), which are never loaded. "
                "Save it with tensors, texts, lists and dicts only."
            ) from error
        raise CocgeError(
            wrong_kind(path, "a file of torch.save", accept=["a zip archive"])
            or f"{path}: damaged, or not written by torch.save with its default protocol. Download or save it again."
        ) from error


def with_feature_file(dataset: Dataset, path: Path) -> Dataset:
    """The data set with the rows of a ``*_featurers.t7``: a dict of ``features [N, F]`` and their ``files``."""
    content = load_plain(path)
    features, files = (content.get("features"), content.get("files")) if isinstance(content, dict) else (None, None)
    if not (isinstance(features, Tensor) and isinstance(files, list | tuple) and features.shape[:1] == (len(files),)):
        raise CocgeError(f"{path}: not a feature file. It needs 'features' [N, F] and the N image names in 'files'.")
    matrix = features.detach().reshape(len(files), -1).float()
    rows = {_key(str(name)): row for row, name in enumerate(files)}

    def filled(split: Split) -> Split:
        if missing := [name for name in split.images if _key(name) not in rows]:
            raise CocgeError(f"{path}: no features for {listing(missing)}. Use the file made for this data set.")
        chosen = matrix[[rows[_key(name)] for name in split.images]]
        if bad := (~chosen.isfinite().all(dim=1)).nonzero()[:, 0].tolist():
            names = listing(split.images[row] for row in bad)
            raise CocgeError(f"{path}: the features of {names} are NaN or infinite. Extract them again.")
        return replace(split, features=chosen)

    return dataset.mapped(filled)


def _key(name: str) -> str:
    """The same for a metadata entry and for a path into MIT-States' archive."""
    folder, _, file = posixpath.normpath(name.replace("\\", "/")).rpartition("/")
    return f"{folder.replace(' ', '_')}/{file}"
