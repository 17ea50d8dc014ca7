"""Results go to standard output; progress and logs go to standard error."""

import json
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from cocge_pyg.errors import CocgeError

logger = logging.getLogger(__name__)

_LABELS = {
    "auc": "AUC",
    "best_hm": "best harmonic mean",
    "best_seen": "best seen",
    "best_unseen": "best unseen",
}


class _Answer(Protocol):
    @property
    def error(self) -> str | None: ...


A = TypeVar("A", bound=_Answer)


def show_answers(answers: Iterable[A], as_text: Callable[[Iterator[A]], Iterable[str]]) -> None:
    """Print each image's answer as it comes. It is an error only if no image can be read."""
    any_read = False

    def reported() -> Iterator[A]:
        nonlocal any_read
        for answer in answers:
            if answer.error:
                logger.warning("%s", answer.error)
            else:
                any_read = True
            yield answer

    sys.stdout.writelines(as_text(reported()))
    if not any_read:
        raise CocgeError("None of the images can be read. Give other files.")


def json_list(records: Iterable[object]) -> Iterator[str]:
    yield "["
    for index, record in enumerate(records):
        yield "," * (index > 0) + "\n" + json.dumps(record)
    yield "\n]\n"


def show(text: str) -> None:
    """Print once for the whole job, also under ``torchrun``."""
    if os.environ.get("RANK", "0") == "0":
        print(text)


def show_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    show("\n".join("  ".join(map(str.rjust, row, widths)) for row in cells))


def factor_columns(factors: Sequence[str]) -> list[str]:
    """The factors' names, kept apart from those of the other columns."""
    taken = {"image", "status", "choice", "probability", "seen", "feasibility", "error"}
    return [f"{factor}_label" if factor in taken else factor for factor in factors]


def wants_progress() -> bool:
    return sys.stderr.isatty()


def show_figures(title: str, figures: Mapping[str, Any], *, as_json: bool = False) -> None:
    if as_json:
        show(json.dumps(figures, allow_nan=False))
        return
    state, object_ = figures.get("factors", ("state", "object"))
    labels = _LABELS | {"state_accuracy": f"{state} accuracy", "object_accuracy": f"{object_} accuracy"}
    lines = [f"  {label:<20}{figures[key]:6.2f}" for key, label in labels.items() if figures.get(key) is not None]
    if figures["auc"] is None:
        lines.append(
            f"  There is no AUC: no label is {'an unseen' if figures['best_unseen'] is None else 'a seen'} pair."
        )
    show("\n".join([f"{title}, top-{figures.get('topk', 1)}, bias {figures['bias']:.4g} (percent)", *lines]))
