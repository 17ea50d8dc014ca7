"""Labels from a delimited text file or a pandas frame."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cocge_pyg.data.delimited import column_key, column_places, read_columns
from cocge_pyg.data.labels import Entry, Labels
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError

COLUMNS = ("image", "state", "object", "split", "group")


def read_label_file(path: Path, columns: Sequence[str] = ()) -> Labels:
    """Every cell is text, so ``NA`` and ``007`` are labels. Images are relative to the file."""
    wanted = _wanted(columns)
    rows, problems = read_columns(path, wanted, max(3, len(columns)))
    entries = [_entry(where, values) for where, values in rows]
    return Labels(path, path.parent, entries, (wanted[1], wanted[2]), problems).checked()


def read_label_frame(frame: Any, columns: Sequence[str] = ()) -> Labels:
    """From a pandas frame. Images are relative to the working directory."""
    wanted, entries, problems = _wanted(columns), [], []
    header = [column_key(str(name)) for name in frame.columns]
    places = column_places(header, wanted, max(3, len(columns)), "The frame")
    for label, cells, gaps in zip(frame.index, frame.astype(str).to_numpy(), frame.isna().to_numpy(), strict=True):
        if gaps.all():
            continue
        if any(gaps[place] for place in places[:3]):
            problems.append(
                f"The frame, row {label}: a value is missing. Fill it in. "
                "To keep labels such as NA, read the file with keep_default_na=False and dtype=str."
            )
            continue
        values = ["" if place is None or gaps[place] else cells[place].strip() for place in places]
        entries.append(_entry(f"The frame, row {label}", values))
    return Labels(Path.cwd(), Path.cwd(), entries, (wanted[1], wanted[2]), problems).checked()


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
