"""Captions in tables, and in Flickr's token file."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cocge_pyg.data.cells import SEVERAL
from cocge_pyg.data.given_splits import split_of_place
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.sheet import TITLE_ROWS, Row, Table, column_key, header_fit
from cocge_pyg.data.tables import open_table
from cocge_pyg.data.text import read_text
from cocge_pyg.errors import CocgeError

_TOKEN_LINE = re.compile(r'"?([^\t\n",;]+?\.[\w.]+)#\d+"?[\t ](.*)')


def read_tables(root: Path, tables: Sequence[Path], wanted: Sequence[str], needed: int) -> Table:
    """A row for each caption, with its image relative to ``root``. A table in ``train/`` or the like has that split."""
    rows, problems = list[Row](), list[Problem]()
    for table in tables:
        found, others = _table_rows(table, wanted, needed)
        place = table.parent.relative_to(root)
        split = next(filter(None, map(split_of_place, [*place.parts, table.stem * (len(tables) > 1)])), "")
        for where, (image, captions, own, group) in found:
            image = (place / image).as_posix() if image and place.parts else image
            rows += [Row(where, [image, caption, own or split, group]) for caption in captions.split(SEVERAL)]
        problems += others
    return rows, problems


def _table_rows(path: Path, wanted: Sequence[str], needed: int) -> Table:
    with suppress(CocgeError):  # It may be a table that is no text.
        if first := _first_token_line(text := read_text(path), wanted[0]):
            return _token_rows(text, first, path, wanted)
    return open_table(path, wanted, needed, prose=True).rows(wanted, needed, lists=[1])


def _first_token_line(text: str, image_column: str) -> int | None:
    """Flickr's token file has no header, and no quoting: ``name.jpg#0``, a tab, the caption."""
    for number, line in enumerate(text.split("\n", TITLE_ROWS)[:TITLE_ROWS], start=1):
        if _TOKEN_LINE.match(line.strip()):
            return number
        if header_fit(list(map(column_key, re.split('[\t,;|"]', line))), [image_column])[0]:
            break
    return None


def _token_rows(text: str, first: int, path: Path, wanted: Sequence[str]) -> Table:
    rows, problems = [], []
    for number, line in enumerate(text.split("\n"), start=1):
        where, is_title = f"{path}, line {number}", number < first and not re.search(r"\.\w+[\t#]", line)
        if found := _TOKEN_LINE.match(line.strip() + "\t"):
            rows.append(Row(where, [found[1], found[2].strip(), *[""] * (len(wanted) - 2)]))
        elif re.search(r"\w", line) and not (is_title or line.lstrip().startswith(("#", "```"))):
            cure, cause = "Write name.jpg#0, a tab, and the caption.", "lines name no image"
            problems.append(Problem(where, "it does not start with an image and a number", cure, cause))
    return rows, problems


def is_json_records(text: str) -> bool:
    """Whether it starts like a list of objects, or like JSON Lines, and not like one document."""
    return bool(re.match(r"\s*(\[\s*\{|\{[^\n]*\}[ \t]*\n\s*\{)", text))
