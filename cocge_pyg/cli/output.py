"""Results go to standard output; progress and logs go to standard error."""

import json
import os
import sys
from collections.abc import Mapping
from typing import Any

_LABELS = {
    "auc": "AUC",
    "best_hm": "best harmonic mean",
    "best_seen": "best seen",
    "best_unseen": "best unseen",
    "state_accuracy": "state accuracy",
    "object_accuracy": "object accuracy",
}


def show(text: str) -> None:
    """Print once for the whole job, also under ``torchrun``."""
    if os.environ.get("RANK", "0") == "0":
        print(text)


def wants_progress() -> bool:
    return sys.stderr.isatty()


def show_figures(title: str, figures: Mapping[str, Any], *, as_json: bool = False) -> None:
    if as_json:
        show(json.dumps(figures, allow_nan=False))
        return
    lines = [f"  {label:<20}{figures[key]:6.2f}" for key, label in _LABELS.items() if figures.get(key) is not None]
    if figures["auc"] is None:
        lines.append(
            f"  There is no AUC: no label is {'an unseen' if figures['best_unseen'] is None else 'a seen'} pair."
        )
    show("\n".join([f"{title}, top-{figures.get('topk', 1)}, bias {figures['bias']:.4g} (percent)", *lines]))
