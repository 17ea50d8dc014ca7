"""Train and use a captioner whose captions tell similar images apart."""

import argparse
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import json_list, one_line, show, show_answers, show_table, wants_progress
from cocge_pyg.utils.tables import csv_text

if TYPE_CHECKING:
    from cocge_pyg.captioning import CaptionConfig, CaptionEvaluation

_FLAGS = ("captioner", "objective", "disc_weight", "columns", "skip_bad_rows", "backbone", "seed", "device")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, action, add in [
        ("demo", _demo, _add_run_arguments),
        ("train", _train, _add_train_arguments),
        ("evaluate", _evaluate, _add_evaluate_arguments),
        ("describe", _describe, _add_describe_arguments),
        ("survey", _survey, _add_survey_arguments),
        ("score-survey", _score, _add_score_arguments),
    ]:
        command = commands.add_parser(name, help=action.__doc__, description=action.__doc__, allow_abbrev=False)
        add(command)
        command.set_defaults(action=action)


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _add_run_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_training(parser)
    parser.add_argument("--captioner", choices=["attention", "fc"], help="default: attention")
    parser.add_argument("--objective", choices=["cider+disc", "cider", "mle+disc", "mle"], help="default: cider+disc")
    parser.add_argument("--disc-weight", type=float, metavar="LAMBDA", help="higher tells images apart better")
    flags.add_settings(parser)


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", type=Path, help="a table of image,caption, or Karpathy's or COCO's JSON"
    )
    flags.add(parser, "images", "skip_bad_rows")
    parser.add_argument("--columns", metavar="IMAGE,CAPTION", help="your names for the columns")
    flags.add(parser, "backbone")
    parser.add_argument("--start-from", type=Path, metavar="RUN", help="take over another run's settings and stages")
    _add_run_arguments(parser)


def _add_pair_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser, imports=False)
    flags.add_split(parser)
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="where the run's images are now")
    parser.add_argument("--pairs-from", type=Path, metavar="RUN", help="the run that decides the pairs of images")
    flags.add_device(parser)


def _add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    _add_pair_arguments(parser)
    parser.add_argument("--beam", type=int, metavar="WIDTH", help="default: the run's")
    parser.add_argument("--meteor", action="store_true", help="needs Java")
    parser.add_argument("--spice", action="store_true", help="needs Java and Stanford CoreNLP")
    flags.add_formats(parser)


def _add_describe_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser, imports=False)
    flags.add_images(parser)
    parser.add_argument("--against", type=Path, metavar="OTHER", help="an image to tell them from")
    parser.add_argument("--beam", type=int, metavar="WIDTH", help="default: the run's, or 20 with --against")
    flags.add_device(parser)
    flags.add_formats(parser, csv=True)


def _add_survey_arguments(parser: argparse.ArgumentParser) -> None:
    _add_pair_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="SURVEY", help="a folder for the page and its key")
    parser.add_argument("--pairs", type=int, default=300, metavar="N", help="how many to draw (default: 300)")
    parser.add_argument("--hard", action="store_true", help="draw from the hard pairs alone")


def _add_score_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("survey", metavar="SURVEY", type=Path, help="the folder that cocge caption survey wrote")
    parser.add_argument("answers", metavar="ANSWERS", type=Path, nargs="+", help="the raters' files")
    flags.add_formats(parser)


def _config(args: argparse.Namespace, base: "CaptionConfig") -> "CaptionConfig":
    return base.updated(**flags.given_settings(args, _FLAGS, lambda name, value, _: base.updated(**{name: value})))


def _demo(args: argparse.Namespace) -> None:
    """Draw dots with vague captions, and learn to say what tells them apart. Needs no network."""
    from cocge_pyg.captioning import evaluate_captions
    from cocge_pyg.captioning.demo import DEMO_CONFIG, train_demo
    from cocge_pyg.captioning.metrics import check_tools
    from cocge_pyg.captioning.training import starting_config

    check_tools()
    config = _config(args, starting_config(args.out, DEMO_CONFIG, args.resume))
    train_demo(args.out, config, resume=args.resume, overwrite=args.overwrite, progress=wants_progress())
    evaluation = evaluate_captions(args.out, device=config.device)
    _show_evaluation(evaluation)
    show("\nSome test images, before and after fine-tuning:")
    for pair in evaluation.pairs[:6]:
        show(f"  {pair.image}: {pair.caption_before_tuning} -> {pair.caption}")


def _train(args: argparse.Namespace) -> None:
    """Train the judges and the captioner, stage by stage."""
    from cocge_pyg.captioning.training import train_with

    train_with(
        lambda default: _config(args, default),
        args.data,
        args.out,
        args.image_folder,
        args.start_from,
        resume=args.resume,
        overwrite=args.overwrite,
        progress=wants_progress(),
    )
    show(f"Next: cocge caption evaluate {args.out}, or cocge caption describe {args.out} IMAGES")


def _evaluate(args: argparse.Namespace) -> None:
    """Measure the captions, and how often they pick their image from its look-alike."""
    from cocge_pyg.captioning import evaluate_captions

    options = ("split", "images", "pairs_from", "beam", "meteor", "spice", "device")
    result = evaluate_captions(args.run, **{name: getattr(args, name) for name in options}, progress=wants_progress())
    if args.json:
        show(json.dumps({"split": result.split, **result.figures, "references": result.references}, allow_nan=False))
    else:
        _show_evaluation(result)


def _show_evaluation(result: "CaptionEvaluation") -> None:
    show(f"{len(result.pairs):,} {result.split} images; accuracies in percent")
    rows = [
        [name.replace("_", " "), f"{value:.4g}", f"{result.references[name]:.4g}" if name in result.references else ""]
        for name, value in result.figures.items()
    ]
    show_table([["", "model", "references"], *rows])


def _describe(args: argparse.Namespace) -> None:
    """Caption your own photos."""
    from cocge_pyg.captioning import Describer, Description

    def as_text(descriptions: Iterator[Description]) -> Iterable[str]:
        records = (asdict(item) | {"image": str(item.image)} for item in descriptions)
        if args.json:
            return json_list(records)
        if args.csv:
            return chain(["image,caption,error\n"], (csv_text([record.values()]) for record in records))
        return (f"{one_line(item.image)}: {'unreadable' if item.error else item.caption}\n" for item in descriptions)

    describer = Describer.load(args.run, device=args.device)
    show_answers(describer.stream(args.images, against=args.against, beam=args.beam), as_text, as_csv=args.csv)


def _survey(args: argparse.Namespace) -> None:
    """Write a page on which people pick the image that a caption describes."""
    from cocge_pyg.captioning import write_survey

    options = {name: getattr(args, name) for name in ("split", "pairs", "hard", "images", "pairs_from", "device")}
    page = write_survey(args.run, args.out, **options, progress=wants_progress())
    show(f"Send {page} to the raters, and keep the key. Then: cocge caption score-survey {args.out} ANSWERS")


def _score(args: argparse.Namespace) -> None:
    """Score the answers that raters saved from a survey."""
    from cocge_pyg.captioning import score_survey

    score = score_survey(args.survey, args.answers)
    if args.json:
        show(json.dumps(asdict(score)))
        return
    show(f"{score.raters} raters, {score.pairs} pairs: {score.accuracy:.1f}% of the answers are right.")
    rows = [[k, f"{share:.1f}%", f"{score.chance[k]:.1f}%"] for k, share in score.at_least.items()]
    show_table([["right by at least", "pairs", "by chance"], *rows])
