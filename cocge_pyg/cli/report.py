"""Write one self-contained HTML page about a run."""

import argparse
from pathlib import Path

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import show, wants_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: report.html in RUN")
    flags.add_split(parser, default=None)
    flags.add(parser, "unseen_share")
    flags.add_locations(parser)
    flags.add_device(parser)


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
        unseen_share=args.unseen_share,
    )
    show(f"Wrote {path}")
