"""Labels from a delimited text file or a pandas frame."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cocge_pyg.data.labels import Entry, Labels
from cocge_pyg.data.text import clean_name, read_text
from cocge_pyg.errors import CocgeError, listing

COLUMNS = ("image", "state", "object", "split", "group")
_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50


def read_label_file(path: Path, columns: Sequence[str] = ()) -> Labels:
    """Every cell is text, so ``NA`` and ``007`` are labels. Images are relative to the file."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise CocgeError(f"{path} is a spreadsheet. Save it as CSV.")
    text, wanted = read_text(path), _wanted(columns)
    separator, header_line, header = _find_header(text, wanted[:3], path)
    places = _places(header, wanted, len(columns), f"{path}, line {header_line}")
    entries, problems = [], []
    try:
        for line, cells in _rows(text, separator):
            filled = [cell for cell in cells if cell]
            is_comment = cells and cells[0].startswith(("#", "```")) and len(filled) == 1
            if line <= header_line or not filled or is_comment or list(map(_key, cells)) == header:
                continue
            if any(cells[len(header) :]):
                problems.append(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} columns. "
                    f"Put quotes around a cell that contains {separator!r}."
                )
                continue
            values = [cells[place] if place is not None and place < len(cells) else "" for place in places]
            if any("\n" in value and separator in value for value in values):
                problems.append(f"{path}, line {line}: a quote runs on into the next rows. Close it, or remove it.")
            else:
                entries.append(_entry(f"{path}, line {line}", values))
    except _BadQuoteError as error:
        problems.append(f'{path}, line {error}: a quote is never closed. Close it, or write it as "" inside quotes.')
    return Labels(path, path.parent, entries, (wanted[1], wanted[2]), problems).checked()


def read_label_frame(frame: Any, columns: Sequence[str] = ()) -> Labels:
    """From a pandas frame. Images are relative to the working directory."""
    wanted, entries, problems = _wanted(columns), [], []
    places = _places([_key(str(name)) for name in frame.columns], wanted, len(columns), "The frame")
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
    if len(columns) not in (0, 3, 4, 5) or len(set(map(_key, columns))) < len(columns) or not all(wanted[:3]):
        raise CocgeError(
            f"The columns are {','.join(columns)!r}. Name three different ones, for the image and the two labels, "
            "such as file,colour,garment; then, if you have them, those of the split and the group."
        )
    # A factor may itself be called "group".
    return [
        name if index < len(columns) or _key(name) not in map(_key, columns) else ""
        for index, name in enumerate(wanted)
    ]


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", clean_name(name).casefold()).strip("# ")


def _places(header: list[str], wanted: Sequence[str], named: int, where: str) -> list[int | None]:
    places: list[int | None] = []
    for index, name in enumerate(wanted):
        count = header.count(_key(name)) if name else 0
        if count > 1:
            raise CocgeError(f"{where}: there are {count} columns {name!r}. Keep one.")
        if name and not count and index < max(3, named):
            raise CocgeError(
                f"{where}: there is no column {name!r}, only {listing(map(repr, filter(None, header)), 12)}. "
                "Add a header row, or name your columns like --columns file,colour,garment."
            )
        places.append(header.index(_key(name)) if count else None)
    return places


def _find_header(text: str, needed: Sequence[str], path: Path) -> tuple[str, int, list[str]]:
    """The separator, line and names of the first row that has most of the needed columns, or else the widest."""
    found = []
    for number, line in enumerate(text.split("\n")[:_TITLE_ROWS], start=1):
        for separator in _SEPARATORS:
            try:
                found += [
                    (separator, number, list(map(_key, cells))) for _, cells in _rows(line, separator) if any(cells)
                ]
            except _BadQuoteError:
                continue
    if not found:
        raise CocgeError(f"{path} is empty. Write the columns {','.join(needed)}, and a row for each image.")
    return max(found, key=lambda row: (sum(_key(name) in row[2] for name in needed), min(3, sum(map(bool, row[2])))))


class _BadQuoteError(Exception):
    """Its argument is the line where the row starts."""


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    # Without a mark at the end, a quote that is never closed would swallow all later rows unnoticed.
    reader = csv.reader(io.StringIO(f"{text}\n\0"), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells == ["\0"]:
                return
            if cells and cells[-1].endswith("\0"):
                raise _BadQuoteError(line)
            yield line, [_unwrapped(cell.strip()) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadQuoteError(line) from error


def _unwrapped(cell: str) -> str:
    """Spreadsheets' two marks for "this is text": ``="007"``, and an apostrophe before a formula's first sign."""
    return re.sub(r"""^(?:="(.*)"|'([=+@-].*))$""", lambda match: match[1] or match[2] or "", cell)
