"""Label images with a trained run."""

import argparse
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from cocge_pyg._utils.tables import csv_text
from cocge_pyg.cli import flags
from cocge_pyg.cli.output import factor_columns, json_list, show_answers
from cocge_pyg.errors import CocgeError

if TYPE_CHECKING:
    from cocge_pyg.inference.predictor import Prediction, Predictor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_predictor_arguments(parser)
    flags.add_images(parser)
    flags.add_unseen_share(parser)
    parser.add_argument("--topk", type=int, default=1, metavar="K", help="pairs to give for each image (default: 1)")
    parser.add_argument("--state", metavar="NAME", help="the first label, if it is known")
    parser.add_argument("--object", metavar="NAME", help="the second label, if it is known")
    parser.add_argument(
        "--unsure-below", type=float, default=0, metavar="P", help='answer "unsure" under this probability'
    )
    flags.add_formats(parser, csv=True)


def add_predictor_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    for side in "state", "object":
        parser.add_argument(
            f"--new-{side}",
            action="append",
            default=[],
            metavar="NAME",
            help=f"add a {side} without training; repeatable",
        )
    parser.add_argument(
        "--words", action="append", default=[], help="where the run's word vectors are now, for new names"
    )
    flags.add_device(parser)


def load_predictor(args: argparse.Namespace) -> "Predictor":
    from cocge_pyg.inference.predictor import Predictor

    predictor = Predictor.load(args.run, device=args.device, unseen_share=getattr(args, "unseen_share", None))
    if args.new_state or args.new_object:
        return predictor.extended(states=args.new_state, objects=args.new_object, words=args.words)
    if args.words:
        raise CocgeError("--words is only for new names. Add --new-state or --new-object, or leave it out.")
    return predictor


def run(args: argparse.Namespace) -> None:
    predictor = load_predictor(args)
    predictions = predictor.stream(
        args.images, topk=args.topk, state=args.state, object=args.object, unsure_below=args.unsure_below
    )
    columns = [*factor_columns(predictor.factors), "probability", "seen", "feasibility"]
    show_answers(
        predictions, partial(_json if args.json else _csv if args.csv else _lines, columns=columns), as_csv=args.csv
    )


def _status(prediction: "Prediction") -> str:
    return "error" if prediction.error else "unsure" if prediction.unsure else "ok"


def _json(predictions: Iterable["Prediction"], columns: list[str]) -> Iterator[str]:
    def record(prediction: "Prediction") -> dict[str, object]:
        choices = [dict(zip(columns, vars(choice).values(), strict=True)) for choice in prediction.choices]
        return {
            "image": str(prediction.image),
            "status": _status(prediction),
            "choices": choices,
            "error": prediction.error,
            "off_topic": prediction.off_topic,
            "factors": {
                factor: [vars(choice) for choice in names]
                for factor, names in zip(columns, (prediction.states, prediction.objects), strict=False)
            },
        }

    return json_list(map(record, predictions))


def _csv(predictions: Iterable["Prediction"], columns: list[str]) -> Iterator[str]:
    yield csv_text([["image", "status", "choice", *columns, "error", "off_topic"]])
    for prediction in predictions:
        rows = [
            [place, c.state, c.object, f"{c.probability:.6f}", str(c.seen).lower(), f"{c.feasibility:.4f}", ""]
            for place, c in enumerate(prediction.choices, start=1)
        ]
        start = [str(prediction.image), _status(prediction)]
        off_topic = "" if prediction.off_topic is None else str(prediction.off_topic).lower()
        yield csv_text([*start, *row, off_topic] for row in rows or [[""] * 6 + [prediction.error]])


def _lines(predictions: Iterable["Prediction"], columns: list[str]) -> Iterator[str]:
    for prediction in predictions:
        choices = "; ".join(
            f"{columns[0]}={c.state} {columns[1]}={c.object} "
            f"({c.probability:.0%}, {'seen' if c.seen else f'unseen, feasibility {c.feasibility:.2f}'})"
            for c in prediction.choices
        )
        answer = "unreadable" if prediction.error else f"unsure; perhaps {choices}" if prediction.unsure else choices
        yield f"{prediction.image}: {answer}{' [off topic]' if prediction.off_topic else ''}\n"
