"""Find the images that best match a pair, seen in training or not."""

import argparse
import json

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import show, show_csv, wants_progress
from cocge_pyg.cli.predict import add_predictor_arguments, load_predictor
from cocge_pyg.utils.tables import csv_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_predictor_arguments(parser)
    parser.add_argument("query", metavar="QUERY", help='a pair such as "suede boots", or one name alone')
    flags.add_images(parser)
    flags.add(parser, "unseen_share")
    parser.add_argument("--topk", type=int, default=10, metavar="K", help="images to give (default: 10)")
    flags.add_formats(parser, csv=True)


def run(args: argparse.Namespace) -> None:
    matches = load_predictor(args).retrieve(args.query, args.images, topk=args.topk, progress=wants_progress())
    if args.json:
        show(json.dumps([{"image": str(match.image), "probability": match.probability} for match in matches]))
    elif args.csv:
        show_csv(csv_text([("image", "probability"), *((str(m.image), m.probability) for m in matches)]))
    else:
        show("\n".join(f"{match.probability:6.1%}  {match.image}" for match in matches))
