"""Evaluate any method's scores under the same protocol."""

import argparse
from pathlib import Path

from cocge_pyg.cli import flags
from cocge_pyg.cli.figures import add_whole_curve, show_figures
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.file_kinds import wrong_kind


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        metavar="FILE.npz",
        type=Path,
        help="arrays scores [N, C], target [N], and the boolean masks seen [C] and, optionally, candidates [C]",
    )
    flags.add_figures(parser)
    add_whole_curve(parser)


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.evaluation.score_file import score_file

    if other_kind := wrong_kind(args.file, "a file of scores", accept=["a zip archive"]):
        raise CocgeError(other_kind)
    figures = score_file(args.file, topk=args.topk).to_dict(whole_curve=args.whole_curve)
    show_figures(str(args.file), figures, as_json=args.json)
