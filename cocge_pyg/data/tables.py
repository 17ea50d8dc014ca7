"""Named columns from any table: delimited text, JSON Lines, Parquet or a workbook."""

import datetime
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from cocge_pyg.data.columns import TITLE_ROWS, Row, column_key, column_places, header_fit
from cocge_pyg.data.delimited import delimited_rows
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.text import read_text
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.utils.file_kinds import wrong_kind

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")

_TOKEN_LINE = re.compile(r'"?([^\t\n",;]+?\.[\w.]+)#\d+"?[\t ](.*)')
_JSON_START = re.compile(r'\s*(?:(?:```|//)[^\n]*\n\s*)*(?P<list>\[\s*)?\{(?P<space>\s*)"')

Table = tuple[list[Row], list[Problem]]
_Records = Iterable[tuple[str, Sequence[object]]]


def read_columns(path: Path, wanted: Sequence[str], needed: int, *, prose: bool = False, gaps: bool = False) -> Table:
    """Each row's place and its ``wanted`` cells as text, and the problems of the other rows.

    The first ``needed`` columns must exist; the others' cells are empty if they do not. The file's content tells
    its format. ``prose`` says that the cells hold sentences, which may run over several lines, and ``gaps`` that
    a needed cell may be empty.
    """
    start = _first_bytes(path)
    if other_kind := wrong_kind(path, "a table", accept=["a zip archive"]):
        raise CocgeError(other_kind)
    if start == b"PAR1":
        return _parquet_rows(path, wanted, needed, prose)
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        if start != b"PK\x03\x04" or path.suffix.lower() in (".ods", ".numbers", ".xlsb", ".zip"):
            raise CocgeError(f"{path} is an archive, or a spreadsheet of another kind. Save it as plain .xlsx or CSV.")
        return _workbook_rows(path, wanted, needed)
    text = read_text(path)
    if prose and (first := _first_token_line(text, wanted[0])):
        return _token_rows(text, first, path, wanted)
    if _JSON_START.match(text) or path.suffix.lower() in (".jsonl", ".ndjson"):
        return _json_rows(text, path, wanted, needed, prose)
    return delimited_rows(text, path, wanted, needed, prose=prose, gaps=gaps)


def cell_text(value: object) -> str | None:
    """A typed cell as a spreadsheet shows it, so ``7.0`` is ``7``. ``None`` if it holds several values."""
    if isinstance(value, Mapping):  # Hugging Face's image column
        return cell_text(value["path"]) if value.get("path") else None
    if isinstance(value, list | tuple | np.ndarray):
        return None if len(value) > 1 else "" if len(value) == 0 else cell_text(value[0])
    if isinstance(value, bytes):
        return None
    if value is None or pandas.isna([value]).all():
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).strip()


def _first_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise CocgeError(f"{path}: cannot read it ({error.strerror}). Check the path.") from error


def _text_rows(records: _Records, wanted: Sequence[str], *, prose: bool = False) -> Table:
    """From records of the wanted cells. In ``prose``, a list in the second cell gives a row for each of its items."""
    rows, problems = [], []
    for where, (first, second, *others) in records:
        is_list = prose and isinstance(second, list | np.ndarray) and len(second) > 0
        for item in list(second) if is_list else [second]:  # type: ignore[call-overload]
            cells = [cell.strip() if isinstance(cell, str) else cell_text(cell) for cell in (first, item, *others)]
            if None in cells:
                finding = f"{wanted[cells.index(None)]!r} is not one text"
                cure = "Give one name in each cell, and images as paths to files."
                problems.append(Problem(where, finding, cure, "rows have a cell that is not one text"))
            elif "\0" in str(cells[0]) or any(re.search("[\ud800-\udfff]", str(cell)) for cell in cells):
                problems.append(Problem(where, "a character is not valid", "Remove it.", "rows are not valid text"))
            elif any(cells):
                rows.append(Row(where, list(map(str, cells))))
    return rows, problems


def _chosen(cells: Sequence[object], places: Sequence[int | None]) -> list[object]:
    return [None if place is None else cells[place] for place in places]


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles and extensions, which are not read.
            yield
    except ImportError as error:
        raise CocgeError(f"{path}: reading {kind} needs an extra. Run pip install 'cocge_pyg[tables]'.") from error
    except CocgeError:
        raise
    except Exception as error:  # A damaged file can raise almost anything.
        raise CocgeError(f"{path}: cannot read it as {kind} ({reason(error)}). Export it again.") from error


def _parquet_rows(path: Path, wanted: Sequence[str], needed: int, prose: bool) -> Table:
    with _reading(path, "Parquet"):
        from pyarrow.parquet import read_schema

        schema = read_schema(path)
        places = column_places(list(map(column_key, schema.names)), wanted, needed, str(path))
        names = [None if place is None else schema.names[place] for place in places]
        frame = pandas.read_parquet(path, columns=list(dict.fromkeys(filter(None, names))), dtype_backend="pyarrow")
        frame = frame.reset_index(drop=all(name is None or name in frame for name in names))
        columns: list[list[Any]] = [[None] * len(frame) if name is None else frame[name].tolist() for name in names]
        # Hugging Face stores a class as its number, and the names beside the table.
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        for column, name in zip(columns, names, strict=True):
            if isinstance(feature := features.get(name), dict) and feature.get("names"):
                column[:] = map(dict(enumerate(feature["names"])).get, column)
    records = ((f"{path}, row {row}", cells) for row, cells in enumerate(zip(*columns, strict=True), start=1))
    return _text_rows(records, wanted, prose=prose)


def _workbook_rows(path: Path, wanted: Sequence[str], needed: int) -> Table:
    """From the one sheet that has the columns."""
    with _reading(path, "a workbook"), path.open("rb") as file:
        frames = pandas.read_excel(file, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    sheets = {name: frame.to_numpy().tolist() for name, frame in frames.items()}
    headers = [
        (name, number, _keys(cells))
        for name, rows in sheets.items()
        for number, cells in enumerate(rows[:TITLE_ROWS], start=1)
    ]
    if not headers:
        raise CocgeError(f"{path} is empty. Write the columns {','.join(wanted[:needed])}, and a row for each image.")
    fits = [header_fit(header, wanted[:needed]) for _, _, header in headers]
    sheet, first, header = headers[fits.index(max(fits))]
    rivals = {name for (name, _, _), fit in zip(headers, fits, strict=True) if fit[0] == needed}
    if len(rivals) > 1:
        raise CocgeError(
            f"{path}: the sheets {' and '.join(map(repr, sorted(rivals)))} each have the columns. "
            "Put all rows on one sheet, and remove the others."
        )
    place = f"{path}, sheet {sheet!r}" if len(sheets) > 1 else str(path)
    places = column_places(header, wanted, needed, f"{place}, row {first}")
    records = (
        (f"{place}, row {number}", _chosen(cells, places))
        for number, cells in enumerate(sheets[sheet], start=1)
        if number > first and _keys(cells) != header
    )
    return _text_rows(records, wanted)


def _keys(cells: Iterable[object]) -> list[str]:
    return [column_key(str(cell)) for cell in cells]


def _first_token_line(text: str, image_column: str) -> int | None:
    """Flickr's token file has no header, and no quoting: ``name.jpg#0``, a tab, the caption."""
    for number, line in enumerate(text.split("\n", TITLE_ROWS)[:TITLE_ROWS], start=1):
        if _TOKEN_LINE.match(line.strip()):
            return number
        if header_fit(_keys(re.split('[\t,;|"]', line)), [image_column])[0]:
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


def _json_rows(text: str, path: Path, wanted: Sequence[str], needed: int, prose: bool) -> Table:
    """Line by line, since pandas would neither name a broken line nor go on after it."""
    values: list[tuple[str, object]] = []
    if (start := _JSON_START.match(text)) and (start["list"] or "\n" in start["space"]):
        if not isinstance(content := parse_json(text, path), list):
            raise CocgeError(f"{path} holds one JSON object, not a table. Give a list of objects, or one on each line.")
        values = [(f"{path}, record {number}", value) for number, value in enumerate(content, start=1)]
    else:
        for number, line in enumerate(text.split("\n"), start=1):
            if line.strip() and not line.lstrip().startswith(("#", "//", "```")):
                try:
                    values.append((f"{path}, line {number}", json.loads(line.strip().removesuffix(","))))
                except (ValueError, RecursionError):
                    values.append((f"{path}, line {number}", None))
    cure = 'Write one object for each row, such as {"image": "1.jpg", ...}, on one line.'
    problems = [
        Problem(where, "not a valid JSON object", cure, "rows are not valid JSON")
        for where, value in values
        if not isinstance(value, dict)
    ]
    objects = [(where, value) for where, value in values if isinstance(value, dict)]
    if not objects:
        return [], problems
    keys = {name: column_key(name) for name in dict.fromkeys(name for _, value in objects for name in value)}
    header = list(dict.fromkeys(keys.values()))
    places = column_places(header, wanted, needed, str(path))
    chosen = [None if place is None else header[place] for place in places]
    keyed = ((where, {keys[name]: cell for name, cell in value.items()}) for where, value in objects)
    records = ((where, [value.get(key) if key else None for key in chosen]) for where, value in keyed)
    rows, others = _text_rows(records, wanted, prose=prose)
    return rows, problems + others


def is_json_records(text: str) -> bool:
    """Whether it starts like a list of objects, or like JSON Lines, and not like one document."""
    return bool(re.match(r"\s*(\[\s*\{|\{[^\n]*\}[ \t]*\n\s*\{)", text))


def parse_json(text: str, path: Path) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        where = f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else str(path)
        raise CocgeError(f"{where}: not valid JSON ({getattr(error, 'msg', 'unreadable')}). Correct it.") from error
