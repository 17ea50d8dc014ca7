"""One self-contained HTML page about a run."""

from cocge_pyg.report.page import write_report

__all__ = ["write_report"]
