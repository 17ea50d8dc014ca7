"""A label has a cell for each factor. A cell is one name; on request it may be empty, or hold several."""

import ast
import datetime
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas

from cocge_pyg.core.space import Pair
from cocge_pyg.errors import listing
from cocge_pyg.utils.choices import InputKind

# What stands between the items of a cell that is a list.
SEVERAL = "\x1f"

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_PRINTED_LIST = re.compile(rf"\[\]|[\[({{]\s*(?:{_QUOTED}[\s,]*)+[\])}}]")
_UNKNOWN = {"-", "--", "?", "na", "n/a", "#n/a", "<na>", "nan", "null", "unknown"}
_UNKNOWN |= {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}  # A spreadsheet's failed formulas.
_SEPARATORS = "|;,/+&"


@dataclass(frozen=True)
class LabelForm:
    """How a table's cells are meant. These are the settings of the same names, and any ``known`` names."""

    factors: tuple[str, ...] = ()
    partial: bool = False
    separator: str | None = None
    input: InputKind = "image"
    features: str | None = None
    layout: str | None = None
    known: frozenset[str] = field(default=frozenset(), compare=False)


PLAIN = LabelForm()


def cell_text(value: object) -> str | None:
    """A cell as a spreadsheet shows it, so ``7.0`` is ``7``; ``None`` if it is neither a text nor a list of texts."""
    if isinstance(value, str) and isinstance(value := _parsed(value.strip()), str):
        return value
    if isinstance(value, Mapping):  # Hugging Face's image, or Label Studio's choices.
        return next((cell_text(value[key]) for key in ("path", "choices") if value.get(key) is not None), None)
    if isinstance(value, list | tuple | set | np.ndarray):
        items = list(map(cell_text, value))
        return None if any(item is None or SEVERAL in item for item in items) else SEVERAL.join(filter(None, items))
    if isinstance(value, float | np.floating) and not np.isnan(value):
        is_single = (
            abs(float(value)) < 2**24 and float(np.float32(value)) == value
        )  # Its further digits would be noise.
        return str(int(value)) if float(value).is_integer() else str(np.float32(value) if is_single else value)
    if isinstance(value, bytes):
        return None
    if value is None or pandas.isna(value):
        return ""
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value).strip()


def _parsed(text: str) -> object:
    """What Python, numpy or JSON has printed into a cell. ``[0, 5]`` may well be a name, and stays one."""
    if not text.startswith(("[", "{", "(")):
        return text
    with suppress(ValueError, SyntaxError, RecursionError):
        if re.match(r'\{\s*"[^"]*"\s*:|\[\s*[\[{"]', text):
            return json.loads(text)
        if _PRINTED_LIST.fullmatch(text):
            return list(map(ast.literal_eval, re.findall(_QUOTED, text)))
    return text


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
    if lists := [cell for cell in counts if re.fullmatch(r"\[.*\]|\{.*\}", cell)]:
        lines.append(f"The {factor} {listing(map(repr, lists), 3)} is read as one name. Quote the items of a list.")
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
