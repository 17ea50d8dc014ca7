"""Evaluate a run's kept epoch."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from cocge_pyg.cli import flags
from cocge_pyg.cli.figures import show_figures
from cocge_pyg.cli.output import show, wants_progress

if TYPE_CHECKING:
    from cocge_pyg.evaluation.of_run import Evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    flags.add_split(parser)
    flags.add_world(parser, default="as trained")
    parser.add_argument(
        "--hard-mask",
        action=argparse.BooleanOptionalAction,
        help="drop pairs under a feasibility threshold chosen on validation data (default: as trained)",
    )
    parser.add_argument("--mask-from", type=Path, metavar="RUN", help="mask with another run's feasibility")
    flags.add_locations(parser)
    flags.add_device(parser)
    flags.add_figures(parser)


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.evaluation.of_run import evaluate

    result = evaluate(
        args.run,
        split=args.split,
        world=args.world,
        topk=args.topk,
        hard_mask=args.hard_mask,
        mask_from=args.mask_from,
        data=args.data,
        features=args.features,
        device=args.device,
        progress=wants_progress(),
    )
    show_evaluation(result, as_json=args.json)


def show_evaluation(result: "Evaluation", *, as_json: bool = False) -> None:
    epoch = f", epoch {result.epoch}" if result.epoch else ""
    title = f"{result.model}{epoch}: {result.split} split, {result.world} world"
    show_figures(f"{title}, {result.candidates:,} candidates", result.to_dict(), as_json=as_json)
    if as_json:
        return
    if result.threshold is not None:
        show(f"Unseen pairs with a feasibility of {result.threshold:.3f} or less were masked.")
    if result.outside_graph:
        show(f"{result.outside_graph:,} candidates are outside the graph, and were embedded from their primitives.")
    if result.dropout_on is not None:
        show(f"Trained with dropout on the {result.dropout_on}.")
