"""Measure how often a run's answers are right, on its own test images or on new labels."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from cocge_pyg.cli import flags
from cocge_pyg.cli.figures import add_whole_curve, show_figures
from cocge_pyg.cli.output import one_line, show, wants_progress
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.utils.choices import NOUNS

if TYPE_CHECKING:
    from cocge_pyg.evaluation.deployed import DeployedAccuracy
    from cocge_pyg.evaluation.of_run import Evaluation

_FOR_OWN_SPLITS = ("split", "world", "hard_mask", "mask_from", "data", "whole_curve")
_FOR_NEW_LABELS = {
    "columns": "--columns",
    "image_folder": "--images",
    "skip_bad_rows": "--skip-bad-rows",
    "separator": "--separator",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_run(parser)
    parser.add_argument("--split", choices=["train", "val", "test"], help="default: test, or val if there is none")
    parser.add_argument("--labels", type=Path, metavar="DATA", help="score all rows of these labels instead")
    parser.add_argument(
        "--columns",
        metavar="IMAGE,STATE,OBJECT",
        help="their columns of the image and each factor (default: as trained)",
    )
    flags.add(parser, "separator", "images", "skip_bad_rows", "unseen_share", "world")
    parser.add_argument(
        "--hard-mask",
        action=argparse.BooleanOptionalAction,
        help="drop pairs under a feasibility threshold chosen on validation data (default: as trained)",
    )
    parser.add_argument("--mask-from", type=Path, metavar="RUN", help="mask with another run's feasibility")
    flags.add_locations(parser)
    flags.add_device(parser)
    flags.add_figures(parser)
    add_whole_curve(parser)
    parser.set_defaults(whole_curve=None)


def run(args: argparse.Namespace) -> None:
    if args.labels is not None:
        _on_new_labels(args)
        return
    for name, flag in _FOR_NEW_LABELS.items():
        if getattr(args, name) is not None:
            raise CocgeError(f"{flag} says how to read new labels. Add --labels, or leave it out.")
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
        unseen_share=args.unseen_share,
    )
    show_evaluation(result, as_json=args.json, whole_curve=bool(args.whole_curve))


def _on_new_labels(args: argparse.Namespace) -> None:
    for name in _FOR_OWN_SPLITS:
        if getattr(args, name) is not None:
            raise CocgeError(f"--{name.replace('_', '-')} is for the run's own splits. Leave out it or --labels.")
    from cocge_pyg.evaluation.new_labels import evaluate_labels

    result = evaluate_labels(
        args.run,
        args.labels,
        columns=args.columns,
        images=args.image_folder,
        separator=args.separator,
        features=args.features,
        skip_bad_rows=bool(args.skip_bad_rows),
        topk=args.topk,
        unseen_share=args.unseen_share,
        device=args.device,
        progress=wants_progress(),
    )
    if args.json:
        show(json.dumps({"labels": str(args.labels), "deployed": result.to_dict()}, allow_nan=False))
    else:
        _show_deployed(result, one_line(args.labels))


def show_evaluation(result: "Evaluation", *, as_json: bool = False, whole_curve: bool = False) -> None:
    from cocge_pyg.evaluation.deployed import CROSS_VALIDATION

    if result.deployed is not None and not as_json:
        is_crossed = result.deployed.measured_on == CROSS_VALIDATION
        _show_deployed(
            result.deployed,
            f"new {NOUNS[result.deployed.input]}, by cross-validation" if is_crossed else f"the {result.split} split",
        )
        show(
            "\nThe research protocol takes the model that saw only train, and chooses its bias on the labels it judges:"
        )
    epoch = f", epoch {result.epoch}" if result.epoch else ""
    title = f"{result.model}{epoch}: {result.split} split, {result.world} world, {result.candidates:,} candidates"
    show_figures(title, result.to_dict() | result.metrics.to_dict(whole_curve=whole_curve), as_json=as_json)
    if as_json:
        return
    if result.threshold is not None:
        show(f"Unseen pairs with a feasibility of {result.threshold:.3f} or less were masked.")
    if result.outside_graph:
        show(f"{result.outside_graph:,} candidates are outside the graph, and were embedded from their primitives.")
    if result.dropout_on is not None:
        show(f"Trained with dropout on the {result.dropout_on}.")


def _show_deployed(result: "DeployedAccuracy", where: str) -> None:
    from cocge_pyg.evaluation.deployed import other_mix

    show(f"What predict answers on {where}, top-{result.topk} (percent right, with 95% intervals)")
    noun = NOUNS[result.input]
    every, whole = ("all names", "combinations") if result.further else ("both names", "pairs")
    labels = [every, *map(one_line, result.factors), f"seen {whole}", f"unseen {whole}"]
    for label, found in zip(
        labels, (result.pair, result.state, result.object, *result.further, result.seen, result.unseen), strict=True
    ):
        if found is not None:
            show(f"  {label:<20}{found.percent:6.2f}  ({found.low:.1f} to {found.high:.1f}, {found.samples:,} {noun})")
    show(f"  {'calibration error':<20}{result.calibration_error:6.2f}" + "  (of the top-1 answer)" * (result.topk > 1))
    if result.off_topic is not None:
        show(f"  {'flagged off topic':<20}{result.off_topic:6.2f}")
    if remark := other_mix(result):
        show(remark)
    if result.several_true:
        show(f"{result.several_true:,} {noun} have several true names, and any of them counts as right.")
    for factor, names in zip(
        result.factors, (result.unknown_states, result.unknown_objects, *result.unknown_further), strict=True
    ):
        if names:
            counts = listing((f"{name!r} ({count:,})" for name, count in names.items()), 10)
            total = sum(names.values())
            show(f"The run lacks the {one_line(factor)} of {total:,} {noun}, which count as wrong: {counts}.")
