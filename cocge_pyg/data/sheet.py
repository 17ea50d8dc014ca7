"""A table of any format, and how its wanted columns are found."""

import json
import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cocge_pyg.data.cells import SEVERAL, cell_text
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError, listing

TITLE_ROWS = 50
# The image, two labels, the split and the group.
_USUAL_COLUMNS = 5
# What Hugging Face's imagefolder calls them.
_OTHER_NAMES = {"image": "file name", "caption": "text"}


class Row(NamedTuple):
    """A row's place, for messages, and the text of its wanted cells."""

    where: str
    cells: list[str]


Table = tuple[list[Row], list[Problem]]


@dataclass(frozen=True)
class Sheet:
    """The ``header`` at the place ``where``, the ``places`` of the rows, and a function from a column to its values.

    ``problems`` are those of the rows that it lacks. A value may be a problem too, if its column is wanted.
    """

    where: str
    header: Sequence[str]
    places: Sequence[str]
    column: Callable[[int], Sequence[object]]
    problems: Sequence[Problem] = ()
    bulky: Container[int] = ()

    @classmethod
    def of(
        cls, where: str, header: Sequence[str], rows: Sequence[tuple[str, Sequence[object]]], problems: list[Problem]
    ) -> "Sheet":
        def column(at: int) -> list[object]:
            return [cells[at] if at < len(cells) else None for _, cells in rows]

        return cls(where, header, [place for place, _ in rows], column, problems)

    def find(self, wanted: Sequence[str], needed: int) -> list[int | None]:
        return column_places(list(map(column_key, self.header)), wanted, needed, self.where)

    def texts(self, at: int) -> list[str]:
        return [cell_text(value) or "" for value in self.column(at)]

    def as_written(self, at: int) -> list[str]:
        """For passing a column on. A list or an object becomes JSON."""
        return [
            v
            if isinstance(v, str)
            else json.dumps(v, default=str)
            if isinstance(v, list | dict)
            else cell_text(v) or ""
            for v in self.column(at)
        ]

    def rows(self, wanted: Sequence[str], needed: int, lists: Container[int] = ()) -> Table:
        """The first ``needed`` of the ``wanted`` columns must exist. Those at the places ``lists`` may hold lists."""
        rows, problems = [], list(self.problems)
        found = self.find(wanted, needed) if self.header else []
        columns = ([None] * len(self.places) if at is None else self.column(at) for at in found)
        for where, *values in zip(self.places, *columns, strict=True):
            cells = list(map(cell_text, values))
            odd = [at for at, cell in enumerate(cells) if cell is None or (SEVERAL in cell and at not in lists)]
            if faults := [value for value in values if isinstance(value, Problem)]:
                problems.append(faults[0])
            elif odd:
                finding, cure = f"{wanted[odd[0]]!r} is not one text", "Write it as plain text."
                problems.append(Problem(where, finding, cure, "rows have a cell that is not one text"))
            elif "\0" in str(cells[0]) or any(re.search("[\ud800-\udfff]", str(cell)) for cell in cells):
                problems.append(Problem(where, "a character is not valid", "Remove it.", "rows are not valid text"))
            elif any(cells):
                rows.append(Row(where, list(map(str, cells))))
        return rows, problems


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", clean_name(name).casefold()).strip("# ")


def header_fit(header: Sequence[str], needed: Sequence[str]) -> tuple[int, int]:
    """The best header has most of the needed columns, or else is the widest."""
    return sum(_key_in(header, name) in header for name in needed), min(len(needed), sum(map(bool, header)))


def column_places(header: Sequence[str], wanted: Sequence[str], needed: int, where: str) -> list[int | None]:
    """``header`` holds column keys. The first ``needed`` of the ``wanted`` names must be among them."""
    places: list[int | None] = []
    for index, name in enumerate(wanted):
        key = _key_in(header, name)
        count = header.count(key) if name else 0
        if count > 1:
            raise CocgeError(f"{where}: there are {count} columns {name!r}. Keep one.")
        if name and not count and index < needed:
            raise CocgeError(
                f"{where}: there is no column {name!r}, only {listing(map(repr, filter(None, header)), 12)}. "
                f"Add a header row, or give your names for {', '.join(wanted[:needed])} with --columns"
                f"{' and --factors' * (len(wanted) > _USUAL_COLUMNS)}."
            )
        places.append(header.index(key) if count else None)
    return places


def _key_in(header: Sequence[str], name: str) -> str:
    key = column_key(name)
    return key if key in header else _OTHER_NAMES.get(key, key)
