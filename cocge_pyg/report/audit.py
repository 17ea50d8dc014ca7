"""An audit as a table of all rows, and as a page on which to correct the most doubtful."""

import math
import os
import re
from collections import Counter
from pathlib import Path

from cocge_pyg.data.cells import names_in
from cocge_pyg.data.digests import content_digest
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.audit import SURE, Audit, AuditedRow, count_sure
from cocge_pyg.report.labelling import Card, write_label_page
from cocge_pyg.report.templates import check_page
from cocge_pyg.utils.storage import write_atomically
from cocge_pyg.utils.tables import csv_text

_HEADER = ("rank", "image", "where", "doubt")
_INTRODUCTION = (
    "Classifiers that were trained on the other rows prefer another name for {:,} of {:,} rows, and are at least "
    "{:.0%} sure for {:,}. Their suggestions are filled in, the most doubtful first. They make mistakes too, so skip a "
    "row whose label is right, and stop where most are."
)
_DIGEST = re.compile(rb'<meta name="table" content="(\w+)">')


def write_audit(audit: Audit, out: str | Path, *, photos: int = 200) -> tuple[Path, Path]:
    """Write ``audit.csv`` and ``audit.html``, and return their paths. The page loads nothing from elsewhere.

    Args:
        audit: The result of :func:`audit_labels`.
        out: The folder for the two files.
        photos: The page shows up to this many of the rows whose suggestion differs from their label.
    """
    table, page = audit_files(out, audit.source, photos)
    cards = [
        Card.of(
            row.image, audit.image_folder, row.where.rpartition(os.sep)[2], [[n] for n in row.suggestion], row.label
        )
        for row in audit.contradicted[:photos]
    ]
    header = list(_HEADER)
    for factor in audit.factors:
        name = f"{factor}_label" if factor in header else factor
        header += [name, f"{name}_probability", f"suggested_{name}", f"suggested_{name}_probability"]
    rows = [_cells(rank, row) for rank, row in enumerate(audit.rows, start=1)]
    # The byte order mark tells a spreadsheet that the names are UTF-8.
    content = csv_text([header, *rows]).encode("utf-8-sig", errors="backslashreplace")
    cells, separator = zip(*(row.label for row in audit.rows), strict=True), audit.form.separator
    write_label_page(
        page,
        cards,
        [audit.column, *audit.factors],
        [[*Counter(name for cell in side for name in names_in(cell, separator))] for side in cells],
        separator=separator,
        partial=audit.form.partial,
        command="audit",
        title=f"Labels to check in {audit.source.name}",
        introduction=_INTRODUCTION.format(len(audit.contradicted), len(audit.rows), SURE, count_sure(audit)),
        digest=content_digest(content),
    )
    write_atomically(table, content)
    return table, page


def audit_files(out: str | Path, source: Path, photos: int) -> tuple[Path, Path]:
    """The table's and the page's paths. The command checks them before the long work."""
    folder = Path(out)
    table, page = folder / "audit.csv", folder / "audit.html"
    if photos < 0:
        raise CocgeError(f"The page cannot show {photos} photos. Give 0 or more.")
    if folder.is_file() or folder.suffix.lower() in (".csv", ".html"):
        raise CocgeError(f"{folder} names a file. Give a folder for {table.name} and {page.name} with --out.")
    if table.resolve() == source.resolve():
        raise CocgeError(f"The audit would replace the labels in {table}. Choose another --out.")
    check_page(page, "audit")
    if table.is_file() and not _is_untouched(table, page):
        raise CocgeError(f"{table} is not as cocge audit wrote it. Move it, or choose another --out.")
    return table, page


def _is_untouched(table: Path, page: Path) -> bool:
    """The page holds the table's digest, unless release 0.2 wrote it."""
    content, digests = table.read_bytes(), _DIGEST.findall(page.read_bytes()) if page.is_file() else []
    if digests:
        return bool(digests[0].decode() == content_digest(content))
    return content.startswith(",".join(_HEADER).encode("utf-8-sig"))


def _cells(rank: int, row: AuditedRow) -> list[object]:
    cells: list[object] = [rank, str(row.image), row.where, _number(row.doubt, 2)]
    for side in range(len(row.label)):
        for names, chances in (row.label, row.label_probability), (row.suggestion, row.suggestion_probability):
            cells += [names[side], _number(chances[side], 4)]
    return cells


def _number(value: float, digits: int) -> str:
    return f"{value:.{digits}f}" if math.isfinite(value) else ""
