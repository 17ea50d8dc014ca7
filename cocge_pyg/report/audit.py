"""An audit as a table of all rows, and as a page with the most doubtful photos."""

import math
from pathlib import Path

from cocge_pyg._utils.storage import write_atomically
from cocge_pyg._utils.tables import csv_text
from cocge_pyg.data.images import thumbnail
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.audit import SURE, Audit, AuditedRow, count_sure
from cocge_pyg.report.templates import write_page


def write_audit(audit: Audit, out: str | Path, *, photos: int = 200) -> tuple[Path, Path]:
    """Write ``audit.csv`` and ``audit.html``, and return their paths. The page loads nothing from elsewhere.

    Args:
        audit: The result of :func:`audit_labels`.
        out: The folder for the two files.
        photos: The page shows up to this many of the rows whose suggestion differs from their label.
    """
    table, page = audit_files(out, audit.source, photos)
    shown = [(row, thumbnail(row.image)) for row in audit.contradicted[:photos]]
    write_page(page, "audit.html", audit=audit, shown=shown, sure=count_sure(audit), least=f"{SURE:.0%}")
    header = ["rank", "image", "where", "doubt"]
    for factor in audit.factors:
        name = f"{factor}_label" if factor in header else factor
        header += [name, f"{name}_probability", f"suggested_{name}", f"suggested_{name}_probability"]
    rows = [_cells(rank, row) for rank, row in enumerate(audit.rows, start=1)]
    # The byte order mark tells a spreadsheet that the names are UTF-8.
    write_atomically(table, csv_text([header, *rows]).encode("utf-8-sig", errors="backslashreplace"))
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
    return table, page


def _cells(rank: int, row: AuditedRow) -> list[object]:
    cells: list[object] = [rank, str(row.image), row.where, _number(row.doubt, 2)]
    for side in range(len(row.label)):
        for names, chances in (row.label, row.label_probability), (row.suggestion, row.suggestion_probability):
            cells += [names[side], _number(chances[side], 4)]
    return cells


def _number(value: float, digits: int) -> str:
    return f"{value:.{digits}f}" if math.isfinite(value) else ""
