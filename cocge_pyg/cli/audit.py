"""Find labels that are probably wrong, and write them as a table and as a page with thumbnails."""

import argparse
from pathlib import Path

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import show, show_table, wants_progress
from cocge_pyg.cli.train import config_from

_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_labels(parser)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("audit"),
        metavar="FOLDER",
        help="where audit.csv and audit.html go (default: audit)",
    )
    parser.add_argument("--photos", type=int, default=200, metavar="N", help="rows on the page (default: 200)")
    flags.add(parser, "backbone", "features")
    flags.add_settings(parser)
    flags.add(parser, "seed", "device")


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.evaluation.audit import SURE, audit_labels, count_sure
    from cocge_pyg.report.audit import audit_files, write_audit

    for source in args.data if isinstance(args.data, list) else [args.data]:
        audit_files(args.out, source, args.photos)
    audit = audit_labels(args.data, config_from(args), progress=wants_progress())
    table, page = write_audit(audit, args.out, photos=args.photos)
    doubted = audit.contradicted
    show(f"The other rows suggest another label for {len(doubted):,} of {len(audit.rows):,}.")
    if doubted:
        show(f"They make mistakes too, and are at least {SURE:.0%} sure for {count_sure(audit):,} of those.")
        rows = [[row.name, " ".join(row.label), " ".join(row.suggestion)] for row in doubted[:_LISTED]]
        show_table([["most doubtful", "label", "suggestion"], *rows])
    show(f"Wrote {table} and {page}")
