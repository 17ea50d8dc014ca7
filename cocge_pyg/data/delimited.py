"""Named columns from delimited text, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cocge_pyg.data.images import IMAGE_SUFFIX
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.sheet import TITLE_ROWS, Sheet, column_key, column_places, header_fit
from cocge_pyg.data.text import read_text
from cocge_pyg.errors import CocgeError

_SEPARATORS = ",;\t|"


def read_delimited(
    text: str, path: Path, wanted: Sequence[str], needed: int, *, prose: bool = False, gaps: bool = False
) -> Sheet:
    """The rows of the file ``path``, whose content is ``text``, and the problems of the other rows.

    A cell with a line break and a separator is taken for a stray quote; in ``prose``, only if it also names an image.
    A stray quote swallows rows that nobody could list, so it cannot be skipped.
    With ``gaps``, an empty cell is no error, so only the number of its cells can show that a row has shifted.
    """
    separator, header_line, names = _find_header(text, wanted[:needed], path)
    header = list(map(column_key, names))
    places = column_places(header, wanted, 0, f"{path}, line {header_line}")
    body, last_problems = [], []
    try:
        for line, cells in _rows(text, separator):
            filled = [cell for cell in cells if cell]
            is_comment = cells and cells[0].startswith(("#", "```")) and len(filled) == 1
            if line > header_line and filled and not is_comment and list(map(column_key, cells)) != header:
                body.append((f"{path}, line {line}", cells))
    except _BadQuoteError as error:
        cure = 'Close it, or write it as "" inside quotes.'
        last_problems.append(Problem(f"{path}, line {error}", "a quote is never closed", cure, skippable=False))
    # Where rows may end in an empty cell, a stray separator shifts a row and leaves nothing beyond the header.
    width, last_needed = len(header), max(place or 0 for place in places[:needed])
    ends_empty = any(len(cells) == width and (gaps or not cells[-1]) for _, cells in body)
    rows, problems = [], []
    for where, cells in body:
        values = [cells[place] if place is not None and place < len(cells) else "" for place in places]
        if any(_swallows_rows(cell, separator, is_used=cell in values and not prose) for cell in cells):
            finding, cure = "a quote runs on into the next rows", "Close it, or remove it."
            problems.append(Problem(where, finding, cure, "quotes are not closed", skippable=False))
        elif any(cells[width:]) or (ends_empty and len(cells) > width and cells[width - 1]):
            finding = f"{len(cells)} cells under {width} columns"
            cure = f"Put quotes around a cell that contains {separator!r}."
            problems.append(Problem(where, finding, cure, "rows have too many cells"))
        elif gaps and len(cells) <= last_needed:
            finding = f"it ends after {len(cells)} of {width} columns"
            cure = f"Keep the {separator!r} of each empty cell, so that it is clear which label is not known."
            problems.append(Problem(where, finding, cure, "rows have too few cells"))
        else:
            rows.append((where, cells))
    return Sheet.of(f"{path}, line {header_line}", names, rows, problems + last_problems)


def read_grid(path: Path) -> list[tuple[int, list[str]]]:
    """Each row's line and cells, for a table whose columns' names are not known beforehand."""
    text = read_text(path)
    head = text.split("\n")[:TITLE_ROWS]
    # In a tie the comma loses, since it may be the decimal mark.
    separator = max(reversed(_SEPARATORS), key=lambda mark: sum(mark in line for line in head))
    try:
        return list(_rows(text, separator))
    except _BadQuoteError as error:
        raise CocgeError(f"{path}, line {error}: a quote is never closed. Close it, or remove it.") from error


def _swallows_rows(cell: str, separator: str, *, is_used: bool) -> bool:
    later_lines = cell.partition("\n")[2]
    return bool(later_lines) and separator in cell and (is_used or _starts_row(later_lines, separator))


def _starts_row(lines: str, separator: str) -> bool:
    """Whether a whole cell of these lines is an image's path."""
    cells = (cell.strip() for line in lines.split("\n") if separator in line for cell in line.split(separator))
    return any((found := IMAGE_SUFFIX.search(cell)) and found.end() == len(cell) for cell in cells)


def _find_header(text: str, needed: Sequence[str], path: Path) -> tuple[str, int, list[str]]:
    """The separator, line and names of the first row that fits best."""
    found = []
    for number, line in enumerate(text.split("\n", TITLE_ROWS)[:TITLE_ROWS], start=1):
        for separator in f"{_SEPARATORS} ":
            try:
                found += [(separator, number, cells) for _, cells in _rows(line, separator) if any(cells)]
            except _BadQuoteError:
                continue
    if not found:
        raise CocgeError(f"{path} is empty. Write the columns {','.join(needed)}, and a row for each image.")

    def fit(row: tuple[str, int, list[str]]) -> tuple[int, int, bool]:
        """Any title has spaces, so they part the columns only if nothing else finds them all."""
        count, width = header_fit(list(map(column_key, row[2])), needed)
        return (count, width, True) if row[0] != " " else (count * (count == len(needed)), 0, False)

    return max(found, key=fit)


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
