"""Label images, texts or rows of features with a trained run."""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import factor_columns, json_list, one_line, show_answers
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.tables import csv_text

if TYPE_CHECKING:
    from cocge_pyg.inference.answers import FactorChoice, Prediction
    from cocge_pyg.inference.predictor import Predictor

_Named = Iterable[tuple[str, "Prediction"]]
_FIGURES = ("probability", "seen", "feasibility")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_predictor_arguments(parser)
    parser.add_argument(
        "images",
        metavar="FILES",
        type=Path,
        nargs="*",
        help="images or folders of them; for a model of texts, files with one a line; or files of features",
    )
    parser.add_argument("--text", action="append", default=[], help="a text to label, in place of files; repeatable")
    flags.add(parser, "unseen_share")
    parser.add_argument("--topk", type=int, default=1, metavar="K", help="pairs to give for each image (default: 1)")
    parser.add_argument("--state", metavar="NAME", help="the first label, if it is known")
    parser.add_argument("--object", metavar="NAME", help="the second label, if it is known")
    parser.add_argument(
        "--unsure-below", type=float, default=0, metavar="P", help='answer "unsure" under this probability'
    )
    parser.add_argument(
        "--known", action="append", default=[], metavar="FACTOR=NAME", help="any known label; repeatable"
    )
    parser.add_argument("--above", type=float, metavar="P", help="also list every name whose probability is above P")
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
    parser.add_argument("--new", action="append", default=[], metavar="FACTOR=NAME", help="the same for any factor")
    parser.add_argument(
        "--words", action="append", default=[], help="where the run's word vectors are now, for new names"
    )
    flags.add_device(parser)


def load_predictor(args: argparse.Namespace) -> "Predictor":
    from cocge_pyg.inference.predictor import Predictor

    predictor = Predictor.load(args.run, device=args.device, unseen_share=getattr(args, "unseen_share", None))
    names = defaultdict(list)
    for factor, _, name in (text.partition("=") for text in args.new):
        if not name:
            raise CocgeError(f"--new {factor} has no name. Write it like --new gender=kids.")
        names[factor].append(name)
    if args.new_state or args.new_object or names:
        return predictor.extended(states=args.new_state, objects=args.new_object, names=names, words=args.words)
    if args.words:
        raise CocgeError("--words is only for new names. Add --new-state or --new-object, or leave it out.")
    return predictor


def run(args: argparse.Namespace) -> None:
    known = {factor: name for factor, _, name in (text.partition("=") for text in args.known)}
    if len(known) < len(args.known) or not all(known.values()):
        raise CocgeError(f"--known is {', '.join(args.known)}. Give each factor once, like --known gender=women.")
    predictor = load_predictor(args)
    encoder = predictor.checkpoint.encoder
    if bool(args.images) == bool(args.text) or (args.text and encoder.input != "text"):
        raise CocgeError("Give the files to label. A model of texts takes --text in their place.")
    predictions = predictor.stream(
        args.text or encoder.in_files(args.images),
        topk=args.topk,
        state=args.state,
        object=args.object,
        unsure_below=args.unsure_below,
        known=known,
        above=args.above,
    )
    form = _json if args.json else partial(_csv if args.csv else _lines, lists_names=args.above is not None)
    kind = "row" if encoder.input == "features" else encoder.input
    factors = [f"{factor}_label" if factor == kind else factor for factor in factor_columns(predictor.factors)]
    show_answers(predictions, lambda found: form(_named(found), kind, factors), as_csv=args.csv)


def _named(predictions: Iterable["Prediction"]) -> _Named:
    """Each with its image, its text, or its row's number."""
    return ((str(each.image or each.text or row), each) for row, each in enumerate(predictions, start=1))


def _status(prediction: "Prediction") -> str:
    doubts = {"error": prediction.error, "off_topic": prediction.off_topic, "unsure": prediction.unsure}
    return next(filter(doubts.get, doubts), "ok")


def _json(predictions: _Named, kind: str, factors: list[str]) -> Iterator[str]:
    def record(name: str, prediction: "Prediction") -> dict[str, object]:
        choices = [
            dict(zip([*factors, *_FIGURES], (*c.names, c.probability, c.seen, c.feasibility), strict=True))
            for c in prediction.choices
        ]
        return {
            kind: name,
            "status": _status(prediction),
            "choices": choices,
            "error": prediction.error,
            "off_topic": prediction.off_topic,
            "factors": {factor: [*map(vars, names)] for factor, names in _by_factor(prediction, factors)},
        }

    return json_list(starmap(record, predictions))


def _csv(predictions: _Named, kind: str, factors: list[str], lists_names: bool) -> Iterator[str]:
    listed = [f"every_{factor}" for factor in factors if lists_names]
    yield csv_text([[kind, "status", "choice", *factors, *_FIGURES, "error", "off_topic", *listed]])
    for name, prediction in predictions:
        rows = [
            [place, *c.names, f"{c.probability:.6f}", str(c.seen).lower(), f"{c.feasibility:.4f}", ""]
            for place, c in enumerate(prediction.choices, start=1)
        ]
        start = [name, _status(prediction)]
        end = ["" if prediction.off_topic is None else str(prediction.off_topic).lower()]
        end += ["|".join(name.name for name in names) for _, names in _by_factor(prediction, factors) if lists_names]
        yield csv_text([*start, *row, *end] for row in rows or [[""] * (len(factors) + 4) + [prediction.error]])


def _lines(predictions: _Named, kind: str, factors: list[str], lists_names: bool) -> Iterator[str]:
    for sample, prediction in predictions:
        choices = "; ".join(
            " ".join(f"{factor}={name}" for factor, name in zip(factors, c.names, strict=True))
            + f" ({c.probability:.0%}, {'seen' if c.seen else f'unseen, feasibility {c.feasibility:.2f}'})"
            for c in prediction.choices
        )
        answer = "unreadable" if prediction.error else f"unsure; perhaps {choices}" if prediction.unsure else choices
        yield f"{one_line(sample)}: {answer}{' [off topic]' if prediction.off_topic else ''}\n"
        for factor, names in _by_factor(prediction, factors) if lists_names and not prediction.error else ():
            yield f"  {factor}: {', '.join(f'{name.name} ({name.probability:.0%})' for name in names) or '-'}\n"


def _by_factor(prediction: "Prediction", factors: list[str]) -> Iterator[tuple[str, Sequence["FactorChoice"]]]:
    return zip(factors, [()] * len(factors) if prediction.error else prediction.by_factor, strict=True)
