"""Features that the user has computed: a matrix with a row for each row of their table."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import safetensors.torch
from torch import Tensor

from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.digests import content_digest
from cocge_pyg.data.photos import Photo
from cocge_pyg.data.sheet import column_key, column_places
from cocge_pyg.data.torch_files import with_feature_file
from cocge_pyg.errors import CocgeError, listing, reason
from cocge_pyg.utils.arrays import training_matrix


def row_names(count: int) -> list[str]:
    """What rows go by in place of an image's name. They sort as their numbers do."""
    return [f"row {number:0{len(str(count))}}" for number in range(1, count + 1)]


def rows_of(features: Tensor, names: Iterable[str]) -> Tensor:
    return features[[int(name.removeprefix("row ")) - 1 for name in names]]


def contents_of(features: Tensor) -> list[Photo]:
    return [Photo(content_digest(row.tobytes())) for row in features.numpy()]


def with_rows(dataset: Dataset, features: Tensor) -> Dataset:
    return dataset.mapped(lambda split: replace(split, features=rows_of(features, split.images)))


def with_features_from(dataset: Dataset, path: Path, column: str) -> Dataset:
    """For a data set that has none yet. The file must hold the very rows that the labels were read with."""
    if dataset.input == "image":
        return with_feature_file(dataset, path)
    if dataset.train.features is not None:
        return dataset
    features = read_matrix(path, column)
    if not dataset.contents.items() <= dict(zip(row_names(len(features)), contents_of(features), strict=True)).items():
        raise CocgeError(
            f"{path} no longer holds the run's rows. Give those with --features, or score it with --labels."
        )
    return with_rows(dataset, features)


def read_matrix(path: Path, column: str = "features") -> Tensor:
    """``[N, F]`` from a ``.npy`` file, a ``.safetensors`` file of one tensor, or a ``column`` of lists in Parquet."""
    readers = {".npy": _numpy, ".safetensors": _safetensors, ".parquet": _parquet}
    if (reader := readers.get(path.suffix.lower())) is None:
        raise CocgeError(
            f"{path} cannot hold features. Give a file that ends in {' or '.join(readers)}, with --features."
        )
    try:
        return training_matrix(reader(path, column))
    except ImportError as error:
        raise CocgeError(f"{path}: reading Parquet needs an extra. Run pip install 'cocge_pyg[tables]'.") from error
    except CocgeError as error:
        raise CocgeError(f"{path}: {error}") from error
    except Exception as error:  # A damaged file can raise almost anything.
        raise CocgeError(f"{path}: cannot read features from it ({reason(error)}). Save them again.") from error


def _numpy(path: Path, column: str) -> np.ndarray:
    matrix: np.ndarray = np.load(path, allow_pickle=False)
    return matrix


def _safetensors(path: Path, column: str) -> Tensor:
    tensors = safetensors.torch.load_file(path)
    if len(tensors) != 1 and column not in tensors:
        raise CocgeError(f"It holds the tensors {listing(tensors)}. Keep one, or call it {column!r}.")
    return tensors[column] if column in tensors else tensors.popitem()[1]


def _parquet(path: Path, column: str) -> list[np.ndarray]:
    frame = pandas.read_parquet(path)
    (place,) = column_places([column_key(str(name)) for name in frame], [column], 1, "The table")
    return frame.iloc[:, place or 0].tolist()
