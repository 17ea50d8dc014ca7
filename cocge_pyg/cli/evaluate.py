"""Evaluate a run's kept epoch."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from cocge_pyg.cli.output import show, show_figures, wants_progress

if TYPE_CHECKING:
    from cocge_pyg.evaluation import Evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a folder that training wrote")
    parser.add_argument("--split", choices=["val", "test"], default="test", help="default: test")
    parser.add_argument("--world", choices=["open", "closed"], help="which pairs compete (default: as trained)")
    parser.add_argument(
        "--hard-mask",
        action=argparse.BooleanOptionalAction,
        help="drop pairs under a feasibility threshold chosen on validation data (default: as trained)",
    )
    parser.add_argument("--mask-from", type=Path, metavar="RUN", help="mask with another run's feasibility")
    add_location_arguments(parser)
    add_figure_arguments(parser)


def add_location_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="where the data set is now, if it has moved")
    parser.add_argument("--features", type=Path, metavar="FILE", help="where the feature file is now")
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")


def add_figure_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--topk", type=int, default=1, metavar="K", help="right means among the K best (default: 1)")
    parser.add_argument("--json", action="store_true", help="print only JSON")


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.evaluation import evaluate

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
    title = f"{result.model}, epoch {result.epoch}: {result.split} split, {result.world} world"
    show_figures(f"{title}, {result.candidates:,} candidates", result.to_dict(), as_json=as_json)
    if as_json:
        return
    if result.threshold is not None:
        show(f"Unseen pairs with a feasibility of {result.threshold:.3f} or less were masked.")
    if result.outside_graph:
        show(f"{result.outside_graph:,} candidates are outside the graph, and were embedded from their primitives.")
    if result.dropout_on is not None:
        show(f"Trained with dropout on the {result.dropout_on}.")
