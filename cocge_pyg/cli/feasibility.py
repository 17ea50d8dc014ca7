"""Show the most and the least plausible unseen pairs, or the whole matrix."""

import argparse
import json
import logging

from cocge_pyg._utils.tables import csv_text
from cocge_pyg.cli import flags
from cocge_pyg.cli.output import factor_columns, show, show_table
from cocge_pyg.cli.predict import add_predictor_arguments, load_predictor

logger = logging.getLogger(__name__)

_NEUTRAL = (
    "The labels are too few, or too irregular, to tell which unseen pairs are plausible, so all have "
    "the feasibility 0. If you know better, train with the settings prior or impossible."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_predictor_arguments(parser)
    parser.add_argument("--topk", type=int, default=10, metavar="K", help="pairs to give at each end (default: 10)")
    flags.add_formats(parser, csv=True)


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.core.links import feasibility_is_neutral

    predictor = load_predictor(args)
    space, rho = predictor.space, predictor.feasibility
    # The user's own impossible pairs tell nothing of the others.
    is_neutral = feasibility_is_neutral(space, rho * predictor.checkpoint.model.possible.cpu().view(rho.shape))
    if is_neutral and (args.csv or args.json):
        logger.warning(_NEUTRAL)
    if args.csv:
        rows = ([state, *(f"{v:.4f}" for v in row)] for state, row in zip(space.states, rho.tolist(), strict=True))
        show(csv_text([[" / ".join(predictor.factors), *space.objects], *rows]).rstrip("\n"))
        return
    columns = [*factor_columns(predictor.factors), "feasibility"]
    ends = {
        end: [
            dict(zip(columns, (*pair, value), strict=True))
            for pair, value in predictor.unseen_pairs(topk=args.topk, least=end == "least")
        ]
        for end in ("most", "least")
    }
    if args.json:
        show(json.dumps(ends | {"neutral": is_neutral}))
    elif is_neutral:
        show(_NEUTRAL)
    elif not ends["most"]:
        show("Training showed every pair, so none is left to judge.")
    else:
        for end, pairs in ends.items():
            show(f"The {end} plausible unseen pairs:")
            show_table([columns, *([*(p[c] for c in columns[:2]), f"{p['feasibility']:.3f}"] for p in pairs)])
            show("")
        show("For the whole matrix, add --csv.")
