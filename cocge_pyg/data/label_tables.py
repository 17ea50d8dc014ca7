"""Labels from tables in files, or from a pandas frame."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cocge_pyg.data.cells import PLAIN, LabelForm
from cocge_pyg.data.columns import column_key, column_places
from cocge_pyg.data.feature_files import read_matrix, row_names
from cocge_pyg.data.folders import read_tables
from cocge_pyg.data.labels import Entry, Labels
from cocge_pyg.data.problems import Problem, refuse
from cocge_pyg.data.tables import cell_text, read_columns
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError

COLUMNS = ("image", "state", "object", "split", "group")


def read_label_file(
    path: Path, columns: Sequence[str] = (), images: Path | None = None, form: LabelForm = PLAIN
) -> Labels:
    """Every cell is text, so ``NA`` and ``007`` are labels. Images are relative to the file, or found in ``images``."""
    return read_label_files(path.parent, [path], columns, images, form)


def read_label_files(
    root: Path, tables: Sequence[Path], columns: Sequence[str], images: Path | None, form: LabelForm = PLAIN
) -> Labels:
    """As :func:`read_label_file`, for all the ``tables`` under ``root``."""
    wanted, needed = wanted_columns(columns, form)
    if form.input != "image" and tables[0].parent != root:
        raise CocgeError(f"{root} has its tables in subfolders, which is only for images. Join them into one.")
    if form.input == "features":
        return _with_features(tables[0], wanted, needed, form)
    rows, problems = read_tables(root, tables, wanted, needed, gaps=form.partial)
    source = tables[0] if tables[0].parent == root else root
    labels = Labels(source, images or root, [_entry(*row) for row in rows], tuple(wanted[1:-2]), problems, form=form)
    return labels.checked(search=images is not None)


def read_label_frame(
    frame: Any, columns: Sequence[str] = (), images: Path | None = None, form: LabelForm = PLAIN
) -> Labels:
    """From a pandas frame. Images are relative to the working directory, or found in ``images``."""
    (wanted, needed), entries, problems = wanted_columns(columns, form), [], []
    if form.input == "features":
        raise CocgeError("A run reads features from a file. Give a table's path, or call fit(features, pairs).")
    header = [column_key(str(name)) for name in frame.columns]
    places = column_places(header, wanted, needed, "The frame")
    rows = zip(
        frame.index, frame.iloc[:, places[0]], frame.astype(str).to_numpy(), frame.isna().to_numpy(), strict=True
    )
    for label, image, cells, gaps in rows:
        if gaps.all():
            continue
        where = f"The frame, row {label}"
        if any(gaps[place] for place in places[: 1 if form.partial else -2]):
            cure = (
                "Fill it in, or set partial=True. To keep labels such as NA, read the file with "
                "keep_default_na=False and dtype=str."
            )
            problems.append(Problem(where, "a value is missing", cure, "rows lack a value"))
            continue
        values = ["" if place is None or gaps[place] else cells[place].strip() for place in places]
        entries.append(_entry(where, [cell_text(image) or "", *values[1:]]))
    labels = Labels(Path.cwd(), images or Path.cwd(), entries, tuple(wanted[1:-2]), problems, form=form)
    return labels.checked(search=images is not None)


def _with_features(table: Path, wanted: Sequence[str], needed: int, form: LabelForm) -> Labels:
    """Only their order ties the features to the rows, so a row that cannot be counted cannot be skipped."""
    rows, problems = read_columns(table, wanted[1:], needed - 1, gaps=form.partial)
    refuse([replace(problem, skippable=False) for problem in problems])
    features = read_matrix(path := Path(form.features or table).expanduser(), wanted[0])
    if len(features) != len(rows):
        raise CocgeError(
            f"{path} has {len(features):,} rows, and {table} {len(rows):,} with a label. Give one for each."
        )
    entries = [_entry(where, [name, *cells]) for name, (where, cells) in zip(row_names(len(rows)), rows, strict=True)]
    return Labels(table, table.parent, entries, tuple(wanted[1:-2]), features=features, form=form).checked()


def _entry(where: str, values: Sequence[str]) -> Entry:
    image, *cells, split, group = values
    return Entry(where, image, tuple(cells), clean_name(split), group)


def wanted_columns(columns: Sequence[str], form: LabelForm) -> tuple[list[str], int]:
    """The names of the image's, the factors', the split's and the group's columns, and how many of them must exist."""
    factors, count = form.factors, len(form.factors) or 2
    # Features in a file of their own have no column in the table.
    if form.input == "features" and columns and (form.features or (not factors and len(columns) == count)):
        columns = [form.input, *columns]
    first = columns[:1] or [form.input]
    named = [*first, *factors, *columns[1:]] if factors else list(columns or [*first, *COLUMNS[1:3]])
    keys = [column_key(name) for name in named]
    if not 1 + count <= len(named) <= 3 + count or len(set(keys)) < len(keys) or not all(keys[: 1 + count]):
        if factors:
            raise CocgeError(
                f"The columns are {','.join(named)!r}. With --factors, name each factor once, and let --columns "
                "name only the image's column and then, if you have them, those of the split and the group."
            )
        raise CocgeError(
            f"The columns are {','.join(columns)!r}. Name three different ones, for the image and the two labels, "
            "such as file,colour,garment; then, if you have them, those of the split and the group."
        )
    # A factor may itself be called "group".
    optional = ["" if name in keys else name for name in COLUMNS[len(named) - count + 2 :]]
    return [*map(clean_name, named), *optional], len(named)
