"""Self-contained HTML pages about a run and about its labels."""

from cocge_pyg.report.page import write_report

__all__ = ["write_report"]
