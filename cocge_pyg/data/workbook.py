"""An Excel workbook's cells, as the user sees them."""

import re
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from typing import Any

from cocge_pyg.data.images import IMAGE_SUFFIX
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.sheet import TITLE_ROWS, Sheet, column_key, header_fit
from cocge_pyg.errors import CocgeError

_LITERAL = r'(?:"[^"]*"|\\.|[ $€£-])*'
_NUMBER_FORMAT = re.compile(rf"({_LITERAL})[#,]*(0*)(?:\.(0*))?(%?)({_LITERAL})(?:_.)?")


def read_workbook(path: Path, needed: Sequence[str]) -> Sheet:
    """The sheet that fits the ``needed`` columns best. Every other one that holds anything is a problem."""
    from openpyxl import load_workbook

    with path.open("rb") as file:
        stored, written = load_workbook(file, data_only=True), load_workbook(file)
    sheets = {sheet.title: _values(sheet, written[sheet.title], path) for sheet in stored.worksheets}
    fits = {
        (name, number): header_fit(_keys(cells), needed)
        for name, rows in sheets.items()
        for number, cells in enumerate(rows[:TITLE_ROWS], start=1)
        if any(cells)
    }
    if not fits:
        raise CocgeError(f"{path} is empty. Write the columns {','.join(needed)}, and a row for each image.")
    (sheet, first), problems = max(fits, key=fits.__getitem__), []
    for name in sorted({name for name, _ in fits} - {sheet}):
        columns = max(fit[0] for (other, _), fit in fits.items() if other == name)
        has_rows = 2 * columns > len(needed) or IMAGE_SUFFIX.search(str(sheets[name][:TITLE_ROWS]))
        finding, cure = f"only the sheet {sheet!r} is read", "Put all rows on one sheet, and remove the others."
        where, is_rival = f"{path}, sheet {name!r}", columns == len(needed)
        problems.append(Problem(where, finding, cure, "sheets are not read", not is_rival, is_harmless=not has_rows))
    place, header = f"{path}, sheet {sheet!r}" if len(sheets) > 1 else str(path), sheets[sheet][first - 1]
    numbered = enumerate(sheets[sheet][first:], start=first + 1)
    rows = [(f"{place}, row {number}", cells) for number, cells in numbered if _keys(cells) != _keys(header)]
    return Sheet.of(f"{place}, row {first}", list(map(str, header)), rows, problems)


def _keys(cells: Sequence[object]) -> list[str]:
    return [column_key(str(cell)) for cell in cells]


def _values(stored: Any, written: Any, path: Path) -> list[list[object]]:
    rows = [list(map(_shown, cells)) for cells in stored.iter_rows()]
    formulas = [stored[cell.coordinate] for cells in written.iter_rows() for cell in cells if cell.data_type == "f"]
    # Libraries that write workbooks compute nothing, and store no result or 0 for every formula.
    is_computed = any(cell.value not in (None, 0) for cell in formulas)
    for cell in formulas:
        if cell.data_type == "n" and (cell.value is None or not is_computed):
            finding, cure = "its formula has no stored value", "Open the file in a spreadsheet, and save it."
            problem = Problem(f"{path}, cell {cell.coordinate}", finding, cure, "formulas have no value", False)
            rows[cell.row - 1][cell.column - 1] = problem
    for merged in stored.merged_cells.ranges:
        for cells in rows[merged.min_row : merged.max_row]:
            cells[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return rows


def _shown(cell: Any) -> object:
    """A number gets its format's zeros, decimals, percent sign and words, but no separator of thousands."""
    value = "" if cell.value is None else cell.value
    if type(value) not in (int, float) or not (form := _NUMBER_FORMAT.fullmatch(cell.number_format.split(";")[0])):
        return value
    before, zeros, decimals, percent, after = (re.sub(r'["\\]', "", part) for part in form.groups(""))
    number = (Decimal(str(value)).scaleb(2 * len(percent) + len(decimals))).to_integral_value(ROUND_HALF_UP)
    whole, point, fraction = f"{abs(number).scaleb(-len(decimals)):.{len(decimals)}f}".partition(".")
    return f"{'-' * (number < 0)}{before}{whole.zfill(len(zeros))}{point}{fraction}{percent}{after}"
