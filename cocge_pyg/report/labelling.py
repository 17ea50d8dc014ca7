"""The page on which people accept or change guesses, and the photos that are worth labelling on it."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from cocge_pyg.data.digests import content_digest
from cocge_pyg.data.images import thumbnail
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.suggestion import Suggestions
from cocge_pyg.report.templates import write_page
from cocge_pyg.utils.storage import write_atomically
from cocge_pyg.utils.tables import csv_text

_SIDE = 320


@dataclass(frozen=True)
class Card:
    """A row to decide on. ``source`` is its first cell, and ``guesses`` has each factor's names, best first."""

    source: str
    caption: str
    picture: str | None
    guesses: Sequence[Sequence[str]]
    label: Sequence[str] | None = None

    @classmethod
    def of(
        cls, sample: Path | str, folder: Path, note: str, guesses: Sequence[Sequence[str]], label: Sequence[str] | None
    ) -> "Card":
        """A photo is named from the ``folder`` of the first table's images, so the saved table may lie anywhere."""
        if isinstance(sample, str):
            return cls(sample, f"{sample} ({note})", None, guesses, label)
        return cls(_relative(sample, folder), f"{sample.name} ({note})", thumbnail(sample, _SIDE), guesses, label)


def write_label_page(
    page: Path,
    cards: Sequence[Card],
    columns: Sequence[str],
    names: Sequence[Sequence[str]],
    *,
    separator: str | None,
    partial: bool,
    **text: str,
) -> None:
    """``text`` is the page's ``command``, ``title`` and ``introduction``, and the ``digest`` of its table."""
    task = {"items": list(map(asdict, cards)), "columns": columns, "names": names}
    task_id = content_digest(json.dumps(task).encode())  # The browser keeps the work under it.
    write_page(page, "label.html", task={**task, "id": task_id, "separator": separator, "mayHaveGaps": partial}, **text)


def suggestion_files(out: str | Path) -> tuple[Path, Path]:
    """The table's and the page's paths. An earlier page stays, since work that is not yet saved needs it."""
    files = Path(out, "guesses.csv"), Path(out, "label.html")
    if Path(out).is_file() or Path(out).suffix.lower() in (".csv", ".html"):
        raise CocgeError(f"{out} names a file. Give a folder for label.html and guesses.csv with --out.")
    for file in filter(Path.exists, files):
        raise CocgeError(f"{file} exists. Choose another --out for each round of labelling.")
    return files


def write_suggestions(suggestions: Suggestions, out: str | Path) -> tuple[Path, Path]:
    """Write ``guesses.csv`` and ``label.html``, and return their paths. The page needs no server.

    Args:
        suggestions: The result of :func:`suggest`.
        out: The folder for the two files.
    """
    (table, page), config = suggestion_files(out), suggestions.config
    photos = [(prediction.image, prediction) for prediction in suggestions.predictions if prediction.image]
    columns = [next(iter(config.columns), "image"), *suggestions.predictions.factors]
    cards = []
    for photo, prediction in photos:
        best, sides = prediction.choices[0], prediction.by_factor
        guesses = [
            [*dict.fromkeys([name, *(c.name for c in side)])] for name, side in zip(best.names, sides, strict=True)
        ]
        cards.append(Card.of(photo, suggestions.image_folder, f"{best.probability:.0%} sure", guesses, None))
    rows = ([_relative(photo, table.parent), *prediction.choices[0].names] for photo, prediction in photos)
    content = csv_text([columns, *rows]).encode("utf-8-sig", errors="backslashreplace")
    write_label_page(
        page,
        cards,
        columns,
        suggestions.names,
        separator=config.separator,
        partial=config.partial,
        command="suggest",
        title=f"{len(cards):,} photos to label",
        introduction="The model would learn the most from these. Its guesses are filled in, and many are wrong.",
        digest=content_digest(content),
    )
    write_atomically(table, content)
    return table, page


def _relative(photo: Path, folder: Path) -> str:
    return Path(os.path.relpath(photo.parent.resolve() / photo.name, folder.resolve())).as_posix()
