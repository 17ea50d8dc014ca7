"""Open any table: delimited text, JSON Lines, Parquet, a workbook or a pandas frame."""

import json
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from cocge_pyg.data.delimited import read_delimited
from cocge_pyg.data.digests import content_digest
from cocge_pyg.data.problems import Problem
from cocge_pyg.data.sheet import Sheet, column_key
from cocge_pyg.data.text import read_text
from cocge_pyg.data.workbook import read_workbook
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.utils.file_kinds import wrong_kind
from cocge_pyg.utils.storage import cache_root, write_atomically

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
FRAME = "The frame"

_JSON_START = re.compile(r'\s*(?:(?:```|//)[^\n]*\n\s*)*(?P<list>\[\s*)?\{(?P<space>\s*)"')


def open_table(table: Any, wanted: Sequence[str], needed: int, *, prose: bool = False, gaps: bool = False) -> Sheet:
    """From a path, whose content tells its format, or from a frame.

    The first ``needed`` of the ``wanted`` columns tell which row is the header. ``prose`` says that the cells hold
    sentences, which may run over several lines, and ``gaps`` that a needed cell may be empty.
    """
    if not isinstance(table, str | Path):
        if not hasattr(table, "isna"):
            raise CocgeError(f"The data is a {type(table).__name__}. Give a path or a pandas frame.")
        places = [f"{FRAME}, row {label}" for label in table.index]
        return Sheet(FRAME, list(map(str, table.columns)), places, lambda at: table.iloc[:, at].tolist())
    try:
        with (path := Path(table)).open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise CocgeError(f"{table}: cannot read it ({error.strerror}). Check the path.") from error
    if other_kind := wrong_kind(path, "a table", accept=["a zip archive"]):
        raise CocgeError(other_kind)
    if start == b"PAR1":
        return _parquet(path)
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        if start != b"PK\x03\x04" or path.suffix.lower() in (".ods", ".numbers", ".xlsb", ".zip"):
            raise CocgeError(f"{path} is an archive, or a spreadsheet of another kind. Save it as plain .xlsx or CSV.")
        with _reading(path, "a workbook"):
            return read_workbook(path, wanted[:needed])
    if _JSON_START.match(text := read_text(path)) or path.suffix.lower() in (".jsonl", ".ndjson"):
        return _json(text, path)
    return read_delimited(text, path, wanted, needed, prose=prose, gaps=gaps)


def pictures_folder() -> Path:
    """Where the pictures that a table holds become files."""
    return (cache_root() / "pictures").absolute()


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


def _parquet(path: Path) -> Sheet:
    with _reading(path, "Parquet"):
        from pyarrow.parquet import read_metadata, read_schema, read_table

        schema, count = read_schema(path), read_metadata(path).num_rows
        # Hugging Face stores a class as its number, and the names beside the table.
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})

    @cache
    def column(at: int) -> list[object]:
        with _reading(path, "Parquet"):
            values, feature = read_table(path, columns=[name := schema.names[at]])[0].to_pylist(), features.get(name)
        names = feature.get("feature", feature).get("names") if isinstance(feature, dict) else None
        return list(map(partial(_named, dict(enumerate(names))) if names else _as_file, values))

    bulky = [at for at, kind in enumerate(schema.types) if kind.num_fields or "binary" in str(kind)]
    return Sheet(str(path), schema.names, [f"{path}, row {row + 1}" for row in range(count)], column, bulky=bulky)


def _named(names: dict[int, str], value: Any) -> object:
    return list(map(names.get, value)) if isinstance(value, list) else names.get(value)


def _as_file(value: object) -> object:
    if not isinstance(content := value.get("bytes") if isinstance(value, dict) else value, bytes):
        return value
    if not (file := pictures_folder() / content_digest(content)).exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, content)
    return file


def _json(text: str, path: Path) -> Sheet:
    """Line by line, since pandas would neither name a broken line nor go on after it."""
    values: list[tuple[str, Any]] = []
    # A number stays as it is written, but for the ".0" that pandas gives whole ones.
    options: dict[str, Any] = {"parse_float": lambda number: number.removesuffix(".0")}
    if (start := _JSON_START.match(text)) and (start["list"] or "\n" in start["space"]):
        records = content if isinstance(content := parse_json(text, path, **options), list) else [content]
        values = [(f"{path}, record {number}", value) for number, value in enumerate(records, start=1)]
    else:
        for number, line in enumerate(text.split("\n"), start=1):
            if line.strip() and not line.lstrip().startswith(("#", "//", "```")):
                try:
                    values.append((f"{path}, line {number}", json.loads(line.strip().removesuffix(","), **options)))
                except (ValueError, RecursionError):
                    values.append((f"{path}, line {number}", None))
    cure = 'Write one object for each row, such as {"image": "1.jpg", ...}, on one line.'
    problems = [
        Problem(where, "not a valid JSON object", cure, "rows are not valid JSON")
        for where, value in values
        if not isinstance(value, dict)
    ]
    objects = [(where, value) for where, value in values if isinstance(value, dict)]
    if len(objects) == 1 and not any(isinstance(cell, str) for cell in objects[0][1].values()):
        raise CocgeError(f"{path} holds one JSON object, not a table. Export the labels as CSV or as JSON Lines.")
    keys = {name: column_key(name) for name in dict.fromkeys(name for _, value in objects for name in value)}
    header = {key: name for name, key in keys.items()}
    keyed = ((where, {keys[name]: cell for name, cell in value.items()}) for where, value in objects)
    return Sheet.of(str(path), [*header.values()], [(where, [*map(row.get, header)]) for where, row in keyed], problems)


def parse_json(text: str, path: Path, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except (ValueError, RecursionError) as error:
        where = f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else str(path)
        raise CocgeError(f"{where}: not valid JSON ({getattr(error, 'msg', 'unreadable')}). Correct it.") from error
