"""A label has a cell for each factor. A cell is one name; on request it may be empty, or hold several."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from cocge_pyg.core.space import Pair
from cocge_pyg.errors import listing
from cocge_pyg.utils.choices import InputKind

_UNKNOWN = {"-", "--", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "unknown"}
_UNKNOWN |= {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}  # A spreadsheet's failed formulas.
_SEPARATORS = "|;,/+&"


@dataclass(frozen=True)
class LabelForm:
    """How a table's cells are meant. These are the settings of the same names."""

    factors: tuple[str, ...] = ()
    partial: bool = False
    separator: str | None = None
    input: InputKind = "image"
    features: str | None = None


PLAIN = LabelForm()


def names_in(cell: str, separator: str | None) -> list[str]:
    return [name for name in (cell.split(separator) if separator else [cell]) if name]


def cell_of(names: Iterable[str], separator: str | None) -> str:
    """The same set of names always gives the same text."""
    return (separator or "").join(sorted(set(names) - {""}))


def pairs_in(label: Pair, separator: str | None) -> list[Pair]:
    """All combinations of a label's names. A label with a gap has none."""
    return list(product(*(names_in(cell, separator) for cell in label)))


def nearest_pair(label: Pair, answer: Pair, separator: str | None) -> Pair:
    """The true combination that shares the most names with ``answer``."""
    true = (names_in(cell, separator) for cell in label)
    return tuple(name if name in names else names[0] for name, names in zip(answer, true, strict=True))


def hints(factor: str, cells: Sequence[str], separator: str | None) -> list[str]:
    """Warnings about one factor's cells that are probably meant as a gap, or as several names."""
    counts, lines = Counter(name for cell in cells for name in names_in(cell, separator)), []
    if unknown := [cell for cell in counts if cell.casefold() in _UNKNOWN]:
        lines.append(
            f"The {factor} {listing(map(repr, unknown))} of {sum(map(counts.__getitem__, unknown)):,} images is read "
            "as a name. If it means that the label is not known, empty those cells and add --partial."
        )
    known = {cell.casefold() for cell in counts}
    for mark in _SEPARATORS:
        parts = {cell: re.split(rf"\s*{re.escape(mark)}\s*", cell.casefold()) for cell in counts if mark in cell}
        # Other marks than the bar also occur inside names, so their parts must be names too.
        if sets := [cell for cell, names in parts.items() if all(names) and (mark == "|" or known >= set(names))]:
            cure = f"write {separator!r} between them" if separator else f"add --separator '{mark}'"
            lines.append(
                f"The {factor} of {sum(map(counts.__getitem__, sets)):,} images looks like several names, but is read "
                f"as one: {listing(map(repr, sets), 3)}. If each of them is true, {cure}."
            )
    return lines
