"""Show the protocol's figures, and say where the published grid would mislead."""

import json
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from typing import Any

from cocge_pyg.cli.output import show, show_table

# Each figure of the published grid, and its counterpart over all biases.
_ROWS = [
    ("AUC", "auc", "exact_auc"),
    ("best harmonic mean", "best_hm", "exact_hm"),
    ("best seen", "best_seen", "seen_only"),
    ("best unseen", "best_unseen", None),
]
_NOTABLE_POINTS = 5


def add_whole_curve(parser: ArgumentParser) -> None:
    parser.add_argument("--whole-curve", action="store_true", help="also give the accuracies at every bias")


def show_figures(title: str, figures: Mapping[str, Any], *, as_json: bool = False) -> None:
    """``figures`` has the keys of ``Metrics.to_dict``, or those that a row of a training log keeps."""
    if as_json:
        show(json.dumps(figures, allow_nan=False))
        return
    show(f"{title}, top-{figures.get('topk', 1)}, bias {figures['bias']:.4g} (percent)")
    for line in (*_figure_lines(figures), *_remarks(figures)):
        show(f"  {line}")
    if curve := figures.get("exact_curve"):
        points = zip(curve["bias"], curve["seen"], curve["unseen"], strict=True)
        show_table([("bias", "seen", "unseen"), *((f"{b:.9g}", f"{s:.2f}", f"{u:.2f}") for b, s, u in points)])


def _figure_lines(figures: Mapping[str, Any]) -> Iterator[str]:
    state, object_, *_ = figures.get("factors", ("state", "object"))
    rows = [*_ROWS, (f"{state} accuracy", "state_accuracy", None), (f"{object_} accuracy", "object_accuracy", None)]
    for label, key, exact_key in rows:
        if (value := figures.get(key)) is not None:
            exact = figures.get(exact_key) if exact_key else None
            differs = exact is not None and f"{exact:.2f}" != f"{value:.2f}"
            yield f"{label:<20}{value:6.2f}" + (f"  (exact, over all biases: {exact:.2f})" if differs else "")


def _remarks(figures: Mapping[str, Any]) -> Iterator[str]:
    if figures["auc"] == 0 and figures["best_hm"]:
        yield "The AUC is 0 because the unseen accuracy is the same at every bias of the grid, which leaves no area."
    if figures["auc"] is None:
        yield f"There is no AUC: no label is {'an unseen' if figures['best_unseen'] is None else 'a seen'} pair."
    elif (seen_only := figures.get("seen_only") or 0) > figures["best_seen"] + _NOTABLE_POINTS:
        share = "every sample of a seen pair is" if seen_only == 100 else f"{seen_only:.2f}% of seen pairs' samples are"
        yield f"Among seen candidates alone, {share} right; the published grid has no bias low enough to show it."
