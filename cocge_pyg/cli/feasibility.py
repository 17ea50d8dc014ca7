"""Show the most and the least plausible unseen pairs, or the whole matrix."""

import argparse
import json
import logging

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import one_line, show, show_table
from cocge_pyg.cli.predict import add_predictor_arguments, load_predictor
from cocge_pyg.utils.tables import csv_text

logger = logging.getLogger(__name__)

_NEUTRAL = (
    "The labels are too few, or too irregular, to tell which unseen pairs are plausible, so all have the feasibility 0."
    " If you know that some cannot occur, train with the setting impossible."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_predictor_arguments(parser)
    parser.add_argument("--topk", type=int, default=10, metavar="K", help="pairs to give at each end (default: 10)")
    parser.add_argument("--between", metavar="A,B", help="which two factors (default: the first two)")
    flags.add_formats(parser, csv=True)


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.core.links import feasibility_is_neutral
    from cocge_pyg.inference.records import factor_columns

    predictor = load_predictor(args)
    factors = [name.strip() for name in args.between.split(",")] if args.between else predictor.factors[:2]
    sides = predictor.sides(factors)
    factors, space = [predictor.factors[side] for side in sides], predictor.space.between(*sides)
    rho = predictor.feasibility_between(*factors)
    # The user's own impossible pairs, at -1, tell nothing of the others.
    is_neutral = feasibility_is_neutral(space, rho * (rho != -1))
    if is_neutral and (args.csv or args.json):
        logger.warning(_NEUTRAL)
    if args.csv:
        rows = ([state, *(f"{v:.4f}" for v in row)] for state, row in zip(space.states, rho.tolist(), strict=True))
        show(csv_text([[" / ".join(factors), *space.objects], *rows]).rstrip("\n"))
        return
    columns = [*factor_columns(factors), "feasibility"]
    ends = {
        end: [
            dict(zip(columns, (*pair, value), strict=True))
            for pair, value in predictor.unseen_pairs(topk=args.topk, least=end == "least", between=factors)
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
    if len(predictor.factors) > 2 and not (args.json or args.between):
        show(f"That is for {one_line(' and '.join(factors))}. Choose two other factors with --between.")
