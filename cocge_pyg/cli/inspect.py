"""Show a data set's counts, its grid of pairs, the split that training would make, and every problem."""

import argparse
import json
from collections import Counter
from typing import TYPE_CHECKING

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import one_line, show, show_table
from cocge_pyg.cli.train import add_data_arguments, config_from
from cocge_pyg.errors import CocgeError

if TYPE_CHECKING:
    from cocge_pyg.tasks.inspection import Inspection

_GRID_STATES, _GRID_OBJECTS = 16, 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    flags.add(parser, "seed")
    flags.add_formats(parser)


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.data.dataset import SPLITS
    from cocge_pyg.tasks.inspection import inspect_data

    found = inspect_data(args.data, config_from(args))
    dataset = found.dataset
    if args.json:
        splits = {
            name: {"images": len(dataset.split(name)), "unseen_pairs": dataset.unseen_pairs(name)}
            for name in SPLITS
            if dataset
        }
        pairs = [{"pair": pair, "images": count} for pair, count in sorted(found.counts.items())]
        totals = {"factors": found.factors, "images": found.counts.total()}
        faults = {
            "problems": found.problems,
            "warnings": found.warnings,
            "left_out": dataset.left_out if dataset else (),
        }
        show(json.dumps(totals | {"pairs": pairs, "splits": splits} | faults))
    else:
        if dataset:
            (_show_names if dataset.beyond_pairs(dataset.merged().train) else _show_grid)(found)
            show("\n".join(["", *map(one_line, dataset.describe_splits())]))
        lines = [*found.problems, *(f"Warning: {warning}" for warning in found.warnings)]
        show("\n".join(["", *map(one_line, lines or ["No problems found."])]))
    if found.problems:
        raise CocgeError(f"Problems found: {len(found.problems)}. Fix them before training.")


def _show_names(found: "Inspection") -> None:
    """For labels that no grid can show."""
    from cocge_pyg.data.cells import names_in

    assert found.dataset is not None
    show(f"{found.counts.total():,} images with {len(found.counts):,} different labels.\n")
    for side, line in enumerate(found.dataset.describe_names()):
        sizes = Counter(
            min(len(names_in(label[side], found.dataset.separator)), 2) for label in found.counts.elements()
        )
        show(f"{one_line(line)} {sizes[0]:,} images have none, and {sizes[2]:,} several.")


def _show_grid(found: "Inspection") -> None:
    assert found.dataset is not None
    totals: list[Counter[str]] = [Counter(), Counter()]
    for pair, count in found.counts.items():
        for side, name in enumerate(pair):
            totals[side][name] += count
    sides = " x ".join(f"{len(names):,} ({factor})" for names, factor in zip(totals, found.factors, strict=True))
    show(f"{found.counts.total():,} images in {len(found.counts):,} pairs, of a grid of {sides}.\n")
    states, objects = (
        sorted(name for name, _ in names.most_common(limit))
        for names, limit in zip(totals, (_GRID_STATES, _GRID_OBJECTS), strict=True)
    )
    marks = {pair: name[0] for name in ("test", "val") for pair in found.dataset.unseen_pairs(name)}
    rows = [
        [o, *(f"{found.counts[s, o] or '.'}{marks.get((s, o), '')}" for s in states), totals[1][o]] for o in objects
    ]
    show_table([["", *states, "all"], *rows, ["all", *(totals[0][s] for s in states), found.counts.total()]])
    show("v and t mark the pairs that are held out for validation and for the test.")
    if (len(states), len(objects)) != tuple(map(len, totals)):
        show("Only the most common names are shown; --json lists every pair.")
