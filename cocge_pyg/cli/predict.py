"""Label images, texts or rows of features with a trained run."""

import argparse
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import json_list, one_line, show, show_answers, wants_progress
from cocge_pyg.errors import CocgeError

if TYPE_CHECKING:
    from cocge_pyg.inference.answers import FactorChoice, Prediction
    from cocge_pyg.inference.batch import Job
    from cocge_pyg.inference.predictor import Predictor

logger = logging.getLogger(__name__)

_Named = Iterable[tuple[str, "Prediction"]]
_FIGURES = ("probability", "seen", "feasibility")
_OPTIONS = ("topk", "state", "object", "unsure_below", "above", "min_accuracy")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_predictor_arguments(parser)
    parser.add_argument(
        "images",
        metavar="FILES",
        type=Path,
        nargs="*",
        help="images, folders of them, or one table; for a model of texts, files with one a line; or files of features",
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
    parser.add_argument(
        "--min-accuracy", type=float, metavar="P", help="answer each label only where it is right this often"
    )
    parser.add_argument("--column", metavar="NAME", help="a table's column of images or texts (default: the run's)")
    flags.add(parser, "images")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write a .csv, .jsonl or .parquet file, as a batch job"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace that file")
    flags.add_formats(parser, csv=True)


def add_predictor_arguments(parser: argparse.ArgumentParser, *, device: bool = True) -> None:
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
    parser.add_argument("--impossible", type=Path, metavar="FILE", help="a table of combinations that never occur")
    parser.add_argument("--hierarchy", type=Path, metavar="FILE", help="a table of the names that go together")
    if device:
        flags.add_device(parser)


def load_predictor(args: argparse.Namespace) -> "Predictor":
    from cocge_pyg.inference.predictor import Predictor

    predictor = Predictor.load(
        args.run, device=getattr(args, "device", "cpu"), unseen_share=getattr(args, "unseen_share", None)
    )
    names = defaultdict(list)
    for factor, _, name in (text.partition("=") for text in args.new):
        if not name:
            raise CocgeError(f"--new {factor} has no name. Write it like --new gender=kids.")
        names[factor].append(name)
    if args.new_state or args.new_object or names:
        predictor = predictor.extended(states=args.new_state, objects=args.new_object, names=names, words=args.words)
    elif args.words:
        raise CocgeError("--words is only for new names. Add --new-state or --new-object, or leave it out.")
    if args.impossible or args.hierarchy:
        return predictor.restricted(impossible=args.impossible, hierarchy=args.hierarchy)
    return predictor


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.inference import batch
    from cocge_pyg.inference.records import factor_columns

    known = {factor: name for factor, _, name in (text.partition("=") for text in args.known)}
    if len(known) < len(args.known) or not all(known.values()):
        raise CocgeError(f"--known is {', '.join(args.known)}. Give each factor once, like --known gender=women.")
    if args.out and (args.json or args.csv):
        raise CocgeError("The name of --out gives its format. Leave out --json and --csv.")
    predictor, options = load_predictor(args), {name: getattr(args, name) for name in _OPTIONS} | {"known": known}
    job, factors = _job(predictor, args), factor_columns(predictor.factors, predictor.kind)
    for factor, found in predictor.thresholds(args.min_accuracy).items() if args.min_accuracy is not None else ():
        reach = f"{100 * args.min_accuracy:g}% for {found.share:.0%}"
        logger.info("The %s reaches an accuracy of %s of the held-out labels.", factor, reach)
    if args.out:
        counts = batch.write_answers(
            predictor, job, args.out, overwrite=args.overwrite, progress=wants_progress(), **options
        )
        _show_counts(counts, args, predictor.factors)
        return
    answers, lists_names = batch.answered(predictor, job, cached=False, **options), args.above is not None

    def form(found: "Iterator[batch.Answer]") -> Iterable[str]:
        if args.csv:
            return batch.csv_lines(*batch.as_table(predictor, job, found, lists_names))
        named = ((str(answer.item.cells[job.source]), answer.prediction) for answer in found)
        return _json(named, predictor.kind, factors) if args.json else _lines(named, factors, args)

    show_answers(answers, form, as_csv=args.csv)


def _job(predictor: "Predictor", args: argparse.Namespace) -> "Job":
    from cocge_pyg.inference.batch import is_table, job_of_files, job_of_table

    if bool(args.images) == bool(args.text) or (args.text and predictor.kind != "text"):
        raise CocgeError("Give the files to label. A model of texts takes --text in their place.")
    has_table = any(is_table(predictor, path) for path in args.images)
    if has_table and len(args.images) == 1:
        return job_of_table(predictor, args.images[0], args.column, args.image_folder and Path(args.image_folder))
    if has_table or args.column or args.image_folder:
        raise CocgeError("A table must be the only input, and --column and --images are for one. Give just the table.")
    return job_of_files(predictor, args.images, args.text)


def _show_counts(counts: Counter[str], args: argparse.Namespace, factors: Sequence[str]) -> None:
    statuses = {status: counts[status] for status in ("ok", "unsure", "off_topic", "error") if counts[status]}
    show(f"Wrote {args.out}: {', '.join(f'{count:,} {status}' for status, count in statuses.items())}.")
    for side, factor in enumerate(factors) if args.min_accuracy else ():
        show(f"{counts[f'label {side}']:,} of {sum(statuses.values()):,} have an answer for {one_line(factor)}.")
    if statuses.keys() <= {"error"}:
        raise CocgeError(f"None of the rows could be answered. The column error of {args.out} says why.")


def _json(predictions: _Named, kind: str, factors: list[str]) -> Iterator[str]:
    def record(name: str, prediction: "Prediction") -> dict[str, object]:
        choices = [
            dict(zip([*factors, *_FIGURES], (*c.names, c.probability, c.seen, c.feasibility), strict=True))
            for c in prediction.choices
        ]
        return {
            kind: name,
            "status": prediction.status,
            "labels": dict(zip(factors, prediction.labels, strict=False)),
            "choices": choices,
            "error": prediction.error,
            "off_topic": prediction.off_topic,
            "factors": {factor: [*map(vars, names)] for factor, names in _by_factor(prediction, factors)},
        }

    return json_list(record(*pair) for pair in predictions)


def _lines(predictions: _Named, factors: list[str], args: argparse.Namespace) -> Iterator[str]:
    for sample, prediction in predictions:
        choices = "; ".join(
            " ".join(f"{factor}={name}" for factor, name in zip(factors, c.names, strict=True))
            + f" ({c.probability:.0%}, {'seen' if c.seen else f'unseen, feasibility {c.feasibility:.2f}'})"
            for c in prediction.choices
        )
        answer = "unreadable" if prediction.error else f"unsure; perhaps {choices}" if prediction.unsure else choices
        if args.min_accuracy and not prediction.error:
            sides = zip(factors, prediction.labels, prediction.by_factor, strict=True)
            answer = " ".join(f"{f}={name} ({own[0].probability:.0%})" if name else f"{f}=?" for f, name, own in sides)
        yield f"{one_line(sample)}: {answer}{' [off topic]' if prediction.off_topic else ''}\n"
        for factor, names in _by_factor(prediction, factors) if args.above is not None and not prediction.error else ():
            yield f"  {factor}: {', '.join(f'{name.name} ({name.probability:.0%})' for name in names) or '-'}\n"


def _by_factor(prediction: "Prediction", factors: list[str]) -> Iterator[tuple[str, Sequence["FactorChoice"]]]:
    return zip(factors, [()] * len(factors) if prediction.error else prediction.by_factor, strict=True)
