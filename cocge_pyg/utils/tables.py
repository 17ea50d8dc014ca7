"""CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Text that would start a formula gets a leading apostrophe, which spreadsheets read as "this is text"."""
    return "".join(map(_line, rows))


def records_csv(records: Sequence[Mapping[str, object]]) -> str:
    """CSV with a header and a row for each of ``records``. A column that a record lacks stays empty.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    columns = list(dict.fromkeys(name for record in records for name in record))
    return csv_text([columns, *(map(record.get, columns) for record in records)])


def _line(row: Iterable[object]) -> str:
    text = io.StringIO()
    # The writer quotes only the characters of its own line end, and a bare carriage return would start a row.
    csv.writer(text, lineterminator="\r\n").writerow(map(_as_text, row))
    return text.getvalue().removesuffix("\r\n") + "\n"


def _as_text(cell: object) -> object:
    if (
        isinstance(cell, str)
        and cell.lstrip().startswith(("=", "+", "-", "@"))
        and not _NEGATIVE_NUMBER.fullmatch(cell)
    ):
        return f"'{cell}"
    return cell
