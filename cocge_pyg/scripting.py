"""What a script of experiments needs to read settings, keep runs and write tables as the command line does."""

from pathlib import Path
from typing import Any

from cocge_pyg.config.text import parse_assignments
from cocge_pyg.store.code import code_fingerprint
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.utils.storage import cache_root
from cocge_pyg.utils.tables import records_csv

__all__ = ["cache_root", "code_fingerprint", "parse_assignments", "read_log", "records_csv"]


def read_log(run: str | Path) -> list[dict[str, Any]]:
    """The rows of ``log.csv`` in the folder ``run``, one for each epoch so far. An empty cell is ``None``."""
    return RunFolder(run).read_log()
