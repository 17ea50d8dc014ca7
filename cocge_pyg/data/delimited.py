"""Named columns from a delimited text file, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cocge_pyg.data.text import clean_name, read_text
from cocge_pyg.errors import CocgeError, listing

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_IMAGE_NAME = re.compile(r"\.(jpe?g|jfif|png|webp|gif|bmp|tiff?|avif)\b", re.IGNORECASE)


def read_columns(
    path: Path, wanted: Sequence[str], needed: int, *, prose: bool = False
) -> tuple[list[tuple[str, list[str]]], list[str]]:
    """Each row's place and its ``wanted`` cells, and the problems of the other rows.

    The first ``needed`` columns must exist; the others' cells are empty if they do not. Every cell is text.
    A cell with a line break and a separator is taken for a stray quote; in ``prose``, only if it also names an image.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise CocgeError(f"{path} is a spreadsheet. Save it as CSV.")
    text = read_text(path)
    separator, header_line, header = _find_header(text, wanted[:needed], path)
    places = column_places(header, wanted, needed, f"{path}, line {header_line}")
    rows, problems = [], []
    try:
        for line, cells in _rows(text, separator):
            filled = [cell for cell in cells if cell]
            is_comment = cells and cells[0].startswith(("#", "```")) and len(filled) == 1
            if line <= header_line or not filled or is_comment or list(map(column_key, cells)) == header:
                continue
            if any(cells[len(header) :]):
                problems.append(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} columns. "
                    f"Put quotes around a cell that contains {separator!r}."
                )
                continue
            values = [cells[place] if place is not None and place < len(cells) else "" for place in places]
            wrapped = [value for value in values if "\n" in value and separator in value]
            if any(not prose or _IMAGE_NAME.search(value) for value in wrapped):
                problems.append(f"{path}, line {line}: a quote runs on into the next rows. Close it, or remove it.")
            else:
                rows.append((f"{path}, line {line}", values))
    except _BadQuoteError as error:
        problems.append(f'{path}, line {error}: a quote is never closed. Close it, or write it as "" inside quotes.')
    return rows, problems


def read_grid(path: Path) -> list[tuple[int, list[str]]]:
    """Each row's line and cells, for a table whose columns' names are not known beforehand."""
    text = read_text(path)
    head = text.split("\n")[:_TITLE_ROWS]
    # In a tie the comma loses, since it may be the decimal mark.
    separator = max(reversed(_SEPARATORS), key=lambda mark: sum(mark in line for line in head))
    try:
        return list(_rows(text, separator))
    except _BadQuoteError as error:
        raise CocgeError(f"{path}, line {error}: a quote is never closed. Close it, or remove it.") from error


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", clean_name(name).casefold()).strip("# ")


def column_places(header: list[str], wanted: Sequence[str], needed: int, where: str) -> list[int | None]:
    places: list[int | None] = []
    for index, name in enumerate(wanted):
        count = header.count(column_key(name)) if name else 0
        if count > 1:
            raise CocgeError(f"{where}: there are {count} columns {name!r}. Keep one.")
        if name and not count and index < needed:
            raise CocgeError(
                f"{where}: there is no column {name!r}, only {listing(map(repr, filter(None, header)), 12)}. "
                f"Add a header row, or give your names for {', '.join(wanted[:needed])} with --columns."
            )
        places.append(header.index(column_key(name)) if count else None)
    return places


def _find_header(text: str, needed: Sequence[str], path: Path) -> tuple[str, int, list[str]]:
    """The separator, line and names of the first row that has most of the needed columns, or else the widest."""
    found = []
    for number, line in enumerate(text.split("\n")[:_TITLE_ROWS], start=1):
        for separator in _SEPARATORS:
            try:
                found += [
                    (separator, number, list(map(column_key, cells)))
                    for _, cells in _rows(line, separator)
                    if any(cells)
                ]
            except _BadQuoteError:
                continue
    if not found:
        raise CocgeError(f"{path} is empty. Write the columns {','.join(needed)}, and a row for each image.")
    return max(
        found,
        key=lambda row: (sum(column_key(name) in row[2] for name in needed), min(len(needed), sum(map(bool, row[2])))),
    )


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
