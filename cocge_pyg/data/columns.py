"""Find the wanted columns in a table's header."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError, listing

TITLE_ROWS = 50
# The image, two labels, the split and the group.
_USUAL_COLUMNS = 5
# What Hugging Face's imagefolder calls them.
_OTHER_NAMES = {"image": "file name", "caption": "text"}


class Row(NamedTuple):
    """A row's place, for messages, and the text of its wanted cells."""

    where: str
    cells: list[str]


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", clean_name(name).casefold()).strip("# ")


def header_fit(header: Sequence[str], needed: Sequence[str]) -> tuple[int, int]:
    """The best header has most of the needed columns, or else is the widest."""
    return sum(_key_in(header, name) in header for name in needed), min(len(needed), sum(map(bool, header)))


def column_places(header: Sequence[str], wanted: Sequence[str], needed: int, where: str) -> list[int | None]:
    """``header`` holds column keys. The first ``needed`` of the ``wanted`` names must be among them."""
    places: list[int | None] = []
    for index, name in enumerate(wanted):
        key = _key_in(header, name)
        count = header.count(key) if name else 0
        if count > 1:
            raise CocgeError(f"{where}: there are {count} columns {name!r}. Keep one.")
        if name and not count and index < needed:
            raise CocgeError(
                f"{where}: there is no column {name!r}, only {listing(map(repr, filter(None, header)), 12)}. "
                f"Add a header row, or give your names for {', '.join(wanted[:needed])} with --columns"
                f"{' and --factors' * (len(wanted) > _USUAL_COLUMNS)}."
            )
        places.append(header.index(key) if count else None)
    return places


def _key_in(header: Sequence[str], name: str) -> str:
    key = column_key(name)
    return key if key in header else _OTHER_NAMES.get(key, key)
