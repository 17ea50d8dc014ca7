"""A prior as a matrix in a CSV file: a row for each state and a column for each object."""

import re
from pathlib import Path

from cocge_pyg.data.delimited import read_grid
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError

_LAYOUT = "Write the objects in the first row and the states in the first column, as cocge feasibility --csv does."
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_NO_VALUE = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}


def read_prior(path: Path) -> dict[str, dict[str, float]]:
    """``{state: {object: rho}}``. An empty cell leaves its pair's feasibility to the model."""
    rows = [(line, [*map(clean_name, cells)]) for line, cells in read_grid(path)]
    # A title or a comment fills only the first cell.
    rows = [(line, cells) for line, cells in rows if any(cells[1:])]
    if len(rows) < 2:
        raise CocgeError(f"{path} holds no matrix. {_LAYOUT}")
    (header_line, header), *body = rows
    objects = header[1:]
    for index, name in enumerate(objects):
        if name and name in objects[:index]:
            raise CocgeError(f"{path}, line {header_line}: there are two columns {name!r}. Keep one.")
    prior: dict[str, dict[str, float]] = {}
    for line, (state, *cells) in body:
        where = f"{path}, line {line}"
        if cells == objects:
            continue
        if not state or state in prior:
            raise CocgeError(f"{where}: {f'a second row for {state!r}' if state else 'no state'}. {_LAYOUT}")
        if any(cell and not name for name, cell in zip(objects + [""] * len(cells), cells, strict=False)):
            raise CocgeError(
                f"{where}: a value stands under no object. Name its column, or write decimals with a point."
            )
        if len(cells) < len([*filter(None, objects)]):
            raise CocgeError(f"{where}: there are fewer cells than objects. Keep the separators of empty cells.")
        prior[state] = {
            name: _value(cell, f"{where}, column {name!r}")
            for name, cell in zip(objects, cells, strict=False)
            if cell.lower() not in _NO_VALUE
        }
    return prior


def _value(cell: str, where: str) -> float:
    # No value reaches a thousand, so a comma can only be the decimal mark.
    text = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text):
        raise CocgeError(f"{where}: {cell!r:.40} is not a number. {_LAYOUT}")
    if not -1 <= float(text) <= 1:
        raise CocgeError(f"{where}: {cell} is out of range. Give values from -1 to 1.")
    return float(text)
