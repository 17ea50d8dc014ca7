"""Tell what kind of data a path holds, and read it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from cocge_pyg.data.benchmark import looks_like_benchmark, read_benchmark
from cocge_pyg.data.cells import PLAIN, LabelForm
from cocge_pyg.data.dataset import SPLITS, Dataset
from cocge_pyg.data.folders import read_label_folders, tables_in
from cocge_pyg.data.label_tables import read_label_tables, wanted_columns
from cocge_pyg.data.labels import Entry, Labels
from cocge_pyg.data.problems import describe_left_out, refuse, warn
from cocge_pyg.errors import CocgeError

if TYPE_CHECKING:
    import pandas

DataSource: TypeAlias = Union[str, Path, Dataset, "pandas.DataFrame", Sequence[Union[str, Path, "pandas.DataFrame"]]]


def is_benchmark(data: DataSource) -> bool:
    if isinstance(data, Dataset):
        return not data.own
    return isinstance(data, str | Path) and looks_like_benchmark(Path(data))


def load_labels(
    data: DataSource,
    columns: Sequence[str] = (),
    *,
    images: str | Path | None = None,
    skip_bad_rows: bool = False,
    form: LabelForm = PLAIN,
) -> Labels:
    """Labelled images from any source, without splitting them or asking whether they suffice for training.

    Args:
        data: A table or a pandas frame, a folder with a table or with labelled folders, or a benchmark's folder.
            In a list of tables, a later row corrects an earlier table's.
        columns: The table's names for the image, the two labels and, if it has them, the split and the group.
        images: The folder in which to find the table's images, by name or stem.
        skip_bad_rows: Log the rows and images that cannot be used and leave them out, in place of an error.
        form: How the table's cells are meant.
    """
    labels = read_labels(data, columns, images, form)
    if skip_bad_rows:
        labels = labels.decoded().without_bad_rows()
    refuse(labels.problems)
    warn(describe_left_out(labels.left_out))
    return labels


def read_labels(
    data: DataSource, columns: Sequence[str] = (), images: str | Path | None = None, form: LabelForm = PLAIN
) -> Labels:
    """As :func:`load_labels`, but the rows' problems are returned with the labels."""
    folder = None if images is None else Path(images).expanduser()
    if isinstance(data, Dataset):
        return _labels_of(data)
    given: list[Any] = list(data) if isinstance(data, list | tuple) and data else [data]
    path, *others = tables = [Path(part) if isinstance(part, str) else part for part in given]
    for part in tables:
        if isinstance(part, Path) and not part.exists():
            raise CocgeError(f"{part} is missing. Give a table of labels, or a folder.")
    if not isinstance(path, Path) or not (path.is_dir() or is_benchmark(path)):
        if form.layout:
            raise CocgeError("--layout says how folders are named. Give the folder, or leave it out.")
        return read_label_tables(tables, columns, folder, form)
    if others:
        return read_label_tables(others, columns, folder, form, earlier=read_labels(path, columns, images, form))
    if is_benchmark(path):
        require_plain(path, form)
        return _labels_of(read_benchmark(path, images=folder, new_names=True))
    if not form.layout and (tables := tables_in(path, "labels")):
        return read_label_tables(tables, columns, folder, form, root=path)
    if folder is not None:
        raise CocgeError(f"{path} holds no labels.csv whose images --images could find. Give the table itself.")
    require_plain(path, replace(form, factors=(), layout=None) if form.layout or len(form.factors) == 2 else form)
    return read_label_folders(path, wanted_columns(columns, form)[0][1:-2], form)


def require_plain(folder: Path, form: LabelForm) -> None:
    if replace(form, features=None) != PLAIN:
        raise CocgeError(
            f"{folder} holds no table of labels. Give one, or leave out --input, --factors, --partial, --separator "
            "and --layout."
        )


def _labels_of(dataset: Dataset) -> Labels:
    entries = [
        Entry(f"{dataset.source}, {image}", dataset.name_on_disk(image), pair, name)
        for name in SPLITS
        for image, pair in zip(dataset.split(name).images, dataset.split(name).labels, strict=True)
    ]
    form = LabelForm(partial=True, separator=dataset.separator, input=dataset.input)
    return Labels(dataset.source, dataset.image_folder, entries, dataset.factors, form=form).checked(as_written=True)
