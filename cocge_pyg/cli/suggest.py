"""Pick the unlabelled photos that would teach a run the most, and write a page on which to label them."""

import argparse
from pathlib import Path

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import show, wants_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    flags.add_images(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="for label.html and guesses.csv")
    parser.add_argument("--count", type=int, default=100, metavar="N", help="photos to pick (default: 100)")
    flags.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.evaluation.suggestion import suggest
    from cocge_pyg.report.labelling import suggestion_files, write_suggestions

    suggestion_files(args.out)
    found = suggest(args.run, args.images, count=args.count, device=args.device, progress=wants_progress())
    table, page = write_suggestions(found, args.out)
    show(f"Picked {len(found.predictions):,} photos. Label them in {page}, or correct the guesses in {table}.")
    show("Next: cocge train EARLIER_TABLES SAVED_TABLE --out RUN")
