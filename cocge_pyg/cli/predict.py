"""Label images with a trained run."""

import argparse
import json
import logging
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from cocge_pyg._tables import csv_text
from cocge_pyg.cli.output import factor_columns
from cocge_pyg.errors import CocgeError

if TYPE_CHECKING:
    from cocge_pyg.predictor import Prediction, Predictor

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_predictor_arguments(parser)
    parser.add_argument("images", metavar="IMAGES", type=Path, nargs="+", help="files, or folders to search")
    parser.add_argument("--topk", type=int, default=1, metavar="K", help="pairs to give for each image (default: 1)")
    parser.add_argument("--state", metavar="NAME", help="the first label, if it is known")
    parser.add_argument("--object", metavar="NAME", help="the second label, if it is known")
    parser.add_argument(
        "--unsure-below", type=float, default=0, metavar="P", help='answer "unsure" under this probability'
    )
    add_format_arguments(parser)


def add_predictor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a folder that training wrote")
    for side in "state", "object":
        parser.add_argument(
            f"--new-{side}",
            action="append",
            default=[],
            metavar="NAME",
            help=f"add a {side} without training; repeatable",
        )
    parser.add_argument("--words", action="append", help="where the run's word vectors are now, for new names")
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print only JSON")
    form.add_argument("--csv", action="store_true", help="print only CSV")


def load_predictor(args: argparse.Namespace) -> "Predictor":
    from cocge_pyg.predictor import Predictor

    predictor = Predictor.load(args.run, args.device)
    if args.new_state or args.new_object:
        return predictor.extended(states=args.new_state, objects=args.new_object, words=args.words)
    return predictor


def run(args: argparse.Namespace) -> None:
    predictor = load_predictor(args)
    predictions = predictor.stream(
        args.images, topk=args.topk, state=args.state, object=args.object, unsure_below=args.unsure_below
    )
    any_read = False

    def reported() -> Iterator["Prediction"]:
        nonlocal any_read
        for prediction in predictions:
            if prediction.error:
                logger.warning("%s", prediction.error)
            else:
                any_read = True
            yield prediction

    columns = [*factor_columns(predictor.factors), "probability", "seen", "feasibility"]
    for text in (_json if args.json else _csv if args.csv else _lines)(reported(), columns):
        sys.stdout.write(text)
    if not any_read:
        raise CocgeError("None of the images can be read. Give other files.")


def _status(prediction: "Prediction") -> str:
    return "error" if prediction.error else "unsure" if prediction.unsure else "ok"


def _json(predictions: Iterable["Prediction"], columns: list[str]) -> Iterator[str]:
    yield "["
    for index, prediction in enumerate(predictions):
        choices = [dict(zip(columns, vars(choice).values(), strict=True)) for choice in prediction.choices]
        record = {"image": str(prediction.image), "status": _status(prediction), "choices": choices}
        yield "," * (index > 0) + "\n" + json.dumps(record | {"error": prediction.error})
    yield "\n]\n"


def _csv(predictions: Iterable["Prediction"], columns: list[str]) -> Iterator[str]:
    yield csv_text([["image", "status", "choice", *columns, "error"]])
    for prediction in predictions:
        rows = [
            [place, c.state, c.object, f"{c.probability:.6f}", str(c.seen).lower(), f"{c.feasibility:.4f}", ""]
            for place, c in enumerate(prediction.choices, start=1)
        ]
        start = [str(prediction.image), _status(prediction)]
        yield csv_text([*start, *row] for row in rows or [[""] * 6 + [prediction.error]])


def _lines(predictions: Iterable["Prediction"], columns: list[str]) -> Iterator[str]:
    for prediction in predictions:
        choices = "; ".join(
            f"{columns[0]}={c.state} {columns[1]}={c.object} "
            f"({c.probability:.0%}, {'seen' if c.seen else f'unseen, feasibility {c.feasibility:.2f}'})"
            for c in prediction.choices
        )
        answer = "unreadable" if prediction.error else f"unsure; perhaps {choices}" if prediction.unsure else choices
        yield f"{prediction.image}: {answer}\n"
