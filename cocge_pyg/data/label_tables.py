"""Labels from tables in files, or from a pandas frame."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cocge_pyg.data.columns import column_key, column_places
from cocge_pyg.data.folders import read_tables
from cocge_pyg.data.labels import Entry, Labels
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.tables import cell_text
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError

COLUMNS = ("image", "state", "object", "split", "group")


def read_label_file(path: Path, columns: Sequence[str] = (), images: Path | None = None) -> Labels:
    """Every cell is text, so ``NA`` and ``007`` are labels. Images are relative to the file, or found in ``images``."""
    return read_label_files(path.parent, [path], columns, images)


def read_label_files(root: Path, tables: Sequence[Path], columns: Sequence[str], images: Path | None) -> Labels:
    """As :func:`read_label_file`, for all the ``tables`` under ``root``."""
    wanted = _wanted(columns)
    rows, problems = read_tables(root, tables, wanted, max(3, len(columns)))
    source = tables[0] if tables[0].parent == root else root
    labels = Labels(source, images or root, [_entry(*row) for row in rows], (wanted[1], wanted[2]), problems)
    return labels.checked(search=images is not None)


def read_label_frame(frame: Any, columns: Sequence[str] = (), images: Path | None = None) -> Labels:
    """From a pandas frame. Images are relative to the working directory, or found in ``images``."""
    wanted, entries, problems = _wanted(columns), [], []
    header = [column_key(str(name)) for name in frame.columns]
    places = column_places(header, wanted, max(3, len(columns)), "The frame")
    rows = zip(
        frame.index, frame.iloc[:, places[0]], frame.astype(str).to_numpy(), frame.isna().to_numpy(), strict=True
    )
    for label, image, cells, gaps in rows:
        if gaps.all():
            continue
        where = f"The frame, row {label}"
        if any(gaps[place] for place in places[:3]):
            cure = "Fill it in. To keep labels such as NA, read the file with keep_default_na=False and dtype=str."
            problems.append(Problem(where, "a value is missing", cure, "rows lack a value"))
            continue
        values = ["" if place is None or gaps[place] else cells[place].strip() for place in places]
        entries.append(_entry(where, [cell_text(image) or "", *values[1:]]))
    labels = Labels(Path.cwd(), images or Path.cwd(), entries, (wanted[1], wanted[2]), problems)
    return labels.checked(search=images is not None)


def _entry(where: str, values: Sequence[str]) -> Entry:
    image, state, object_, split, group = values
    return Entry(where, image, (state, object_), clean_name(split), group)


def _wanted(columns: Sequence[str]) -> list[str]:
    wanted = [*map(clean_name, columns), *COLUMNS[len(columns) :]]
    if len(columns) not in (0, 3, 4, 5) or len(set(map(column_key, columns))) < len(columns) or not all(wanted[:3]):
        raise CocgeError(
            f"The columns are {','.join(columns)!r}. Name three different ones, for the image and the two labels, "
            "such as file,colour,garment; then, if you have them, those of the split and the group."
        )
    # A factor may itself be called "group".
    return [
        name if index < len(columns) or column_key(name) not in map(column_key, columns) else ""
        for index, name in enumerate(wanted)
    ]
