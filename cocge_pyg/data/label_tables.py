"""Labels from tables in files, or from a pandas frame."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cocge_pyg.data.cells import PLAIN, LabelForm
from cocge_pyg.data.columns import column_key, column_places
from cocge_pyg.data.folders import read_tables
from cocge_pyg.data.labels import Entry, Labels
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.tables import cell_text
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
    wanted, needed = _wanted(columns, form.factors)
    rows, problems = read_tables(root, tables, wanted, needed, gaps=form.partial)
    source = tables[0] if tables[0].parent == root else root
    labels = Labels(source, images or root, [_entry(*row) for row in rows], tuple(wanted[1:-2]), problems, form=form)
    return labels.checked(search=images is not None)


def read_label_frame(
    frame: Any, columns: Sequence[str] = (), images: Path | None = None, form: LabelForm = PLAIN
) -> Labels:
    """From a pandas frame. Images are relative to the working directory, or found in ``images``."""
    (wanted, needed), entries, problems = _wanted(columns, form.factors), [], []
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


def _entry(where: str, values: Sequence[str]) -> Entry:
    image, *cells, split, group = values
    return Entry(where, image, tuple(cells), clean_name(split), group)


def _wanted(columns: Sequence[str], factors: Sequence[str]) -> tuple[list[str], int]:
    """The names of the image's, the factors', the split's and the group's columns, and how many of them must exist."""
    count = len(factors) or 2
    named = [*(columns[:1] or COLUMNS[:1]), *factors, *columns[1:]] if factors else list(columns or COLUMNS[:3])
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
