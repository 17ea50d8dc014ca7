"""CSV that a spreadsheet opens without running any of it."""

import csv
import io
import re
from collections.abc import Iterable

_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Text that would start a formula gets a leading apostrophe, which spreadsheets read as "this is text"."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    if (
        isinstance(cell, str)
        and cell.lstrip().startswith(("=", "+", "-", "@"))
        and not _NEGATIVE_NUMBER.fullmatch(cell)
    ):
        return f"'{cell}"
    return cell
