"""Write one self-contained HTML page about a run."""

import argparse
from pathlib import Path

from cocge_pyg.cli.evaluate import add_location_arguments
from cocge_pyg.cli.output import show, wants_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a folder that training wrote")
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: report.html in RUN")
    parser.add_argument("--split", choices=["val", "test"], help="default: test, or val if there is none")
    add_location_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.report import write_report

    path = write_report(
        args.run,
        args.out,
        split=args.split,
        data=args.data,
        features=args.features,
        device=args.device,
        progress=wants_progress(),
    )
    show(f"Wrote {path}")
