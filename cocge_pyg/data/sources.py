"""Tell what kind of data a path holds, and read it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from cocge_pyg.data.benchmark import METADATA, PAIR_FOLDER
from cocge_pyg.data.dataset import FACTORS, SPLITS, Dataset
from cocge_pyg.data.images import find_images
from cocge_pyg.data.label_tables import read_label_file, read_label_frame
from cocge_pyg.data.labels import Entry, Labels, split_name
from cocge_pyg.errors import CocgeError

if TYPE_CHECKING:
    import pandas

DataSource: TypeAlias = Union[str, Path, Dataset, "pandas.DataFrame"]


def is_benchmark(data: DataSource) -> bool:
    if isinstance(data, Dataset):
        return not data.own
    return isinstance(data, str | Path) and any((Path(data) / part).exists() for part in (METADATA, PAIR_FOLDER))


def read_labels(data: DataSource, columns: Sequence[str] = ()) -> Labels:
    """A table's, those of a folder's ``labels.csv``, or those that the subfolders' names give."""
    if not isinstance(data, str | Path):
        if not hasattr(data, "isna"):
            raise CocgeError(f"The data is a {type(data).__name__}. Give a path or a pandas frame.")
        return read_label_frame(data, columns)
    path = Path(data)
    if not path.exists():
        raise CocgeError(f"{path} is missing. Give a CSV file of labels, or a folder.")
    table = path / "labels.csv" if path.is_dir() else path
    return read_label_file(table, columns) if table.exists() else _read_label_folders(path, columns)


def _read_label_folders(root: Path, columns: Sequence[str]) -> Labels:
    entries, problems, paths = [], {}, list(find_images(root))
    tops = {split_name(path.relative_to(root).parts[0]) for path in paths}
    has_splits = "train" in tops and tops <= set(SPLITS)
    for path in paths:
        folders = list(path.parent.relative_to(root).parts)
        split = folders.pop(0) if has_splits else ""
        names = folders[0].split("_") if len(folders) == 1 else folders
        if len(names) == 2:
            entries.append(Entry(str(path), path.relative_to(root).as_posix(), (names[0], names[1]), split))
        else:
            problems[path.parent] = (
                f"{path.parent}: its path does not give two labels. Put images in folders named state_object, "
                "with one underscore, or state/object; or list them in a CSV file."
            )
    factors = (columns[1], columns[2]) if len(columns) >= 3 else FACTORS
    return Labels(root, root, entries, factors, list(problems.values())).checked()
