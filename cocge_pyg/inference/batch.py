"""Label very many inputs into one file. The feature cache is the job's memory, so a killed job loses little."""

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice, tee
from pathlib import Path
from typing import Any, NamedTuple

from cocge_pyg.data.cells import SEVERAL
from cocge_pyg.data.label_tables import photos_in
from cocge_pyg.data.paths import FileFinder
from cocge_pyg.data.problems import Problem, refuse
from cocge_pyg.data.tables import TABLE_SUFFIXES, open_table
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.answers import Prediction
from cocge_pyg.inference.predictor import Predictor
from cocge_pyg.inference.records import answer_columns, answer_rows, as_text, factor_columns
from cocge_pyg.utils.locks import held
from cocge_pyg.utils.progress import shown_progress
from cocge_pyg.utils.tables import csv_text

logger = logging.getLogger(__name__)

_ROWS_AT_ONCE = 1024

Columns = Sequence[tuple[str, type]]
Rows = Iterable[Sequence[object]]


@dataclass(frozen=True)
class Item:
    """A ``source`` to label, the ``cells`` that go with it, its ``known`` labels, and any ``error`` that stops it."""

    source: Any
    cells: Sequence[object]
    known: Mapping[str, str] | None = None
    error: str | None = None


class Answer(NamedTuple):
    item: Item
    prediction: Prediction

    @property
    def error(self) -> str | None:
        return self.prediction.error


@dataclass(frozen=True)
class Job:
    """``items()`` gives a fresh iterator. ``labels`` and ``source`` are the places of columns in the ``header``."""

    header: Sequence[str]
    items: Callable[[], Iterator[Item]]
    labels: Sequence[int | None]
    source: int = 0


def is_table(predictor: Predictor, path: Path) -> bool:
    return predictor.checkpoint.encoder.input != "features" and path.suffix.lower() in TABLE_SUFFIXES


def job_of_files(predictor: Predictor, files: Sequence[Path], texts: Sequence[str] = ()) -> Job:
    encoder = predictor.checkpoint.encoder

    def items() -> Iterator[Item]:
        for row, source in enumerate(encoder.each(texts or encoder.in_files(files)), start=1):
            yield Item(source, [str(row if encoder.input == "features" else source)])

    next(items(), None)  # An empty folder shows before any output does.
    return Job([predictor.kind], items, [None] * len(predictor.factors))


def job_of_table(predictor: Predictor, table: Path, column: str | None, images: Path | None) -> Job:
    """A row whose photo is not there, or whose label the model lacks, is answered with an error."""
    first = column or next(iter(predictor.checkpoint.config.columns), predictor.kind)
    sheet = open_table(table, [first, *predictor.factors], 1, gaps=True)
    if column is None and sheet.find([first], 0) == [None]:
        first = predictor.kind
    place, *labels = sheet.find([first, *predictor.factors], 0)
    refuse([Problem(p.where, p.finding, p.cure, p.cause, False, is_harmless=p.is_harmless) for p in sheet.problems])
    if place is None or not sheet.places:
        raise CocgeError(f"{sheet.where}: there is no column {first!r} with rows under it. Name yours with --column.")
    refuse([v for at in range(len(sheet.header)) for v in sheet.column(at) if isinstance(v, Problem)])
    kept = [sheet.as_written(at) for at in range(len(sheet.header))]
    sources, *names = ([""] * len(sheet.places) if at is None else sheet.texts(at) for at in (place, *labels))
    finder = FileFinder(images or table.parent, search=images is not None)
    found = finder.find_all(sources) if predictor.kind == "image" else {}

    @cache
    def refusal(cells: tuple[str, ...]) -> str | None:
        try:
            predictor.given(known={factor: name for factor, name in zip(predictor.factors, cells, strict=True) if name})
        except CocgeError as error:
            return "a label has several names. Keep one." if SEVERAL in "".join(cells) else str(error)
        return None

    def items() -> Iterator[Item]:
        for where, source, cells, known in zip(
            sheet.places, sources, zip(*kept, strict=True), zip(*names, strict=True), strict=True
        ):
            files, known = (
                found.get(source, [source]),
                tuple(name if SEVERAL in name else clean_name(name) for name in known),
            )
            if not source:
                error = f"{where}: it has no {first}." if any(cells) else ""
            elif found and len(photos_in(source, finder.folder)) > 1:
                error = f"{where}: it has several photos. Keep one."
            elif len(files) != 1:
                error = str(finder.problem(where, source, files))
            else:
                given = {factor: name for factor, name in zip(predictor.factors, known, strict=True) if name}
                fault = (reason := refusal(known)) and f"{where}: {reason}"
                yield Item(finder.folder / files[0] if found else source, cells, given, fault)
                continue
            if error:
                yield Item(None, cells, error=error)

    return Job(sheet.header, items, labels, place)


def answered(predictor: Predictor, job: Job, *, cached: bool, **options: Any) -> Iterator[Answer]:
    """``options`` are those of :meth:`Predictor.stream`. A row's own labels come before any that they give."""
    items, asked = tee(job.items())
    sources, known = tee(item for item in asked if not item.error)
    common = predictor.given(options.pop("state"), options.pop("object"), options.pop("known"))
    shared = {f: names[at] for f, names, at in zip(predictor.factors, predictor.space.names, common) if at is not None}  # noqa: B905
    givens = (predictor.given(known={**shared, **(item.known or {})}) for item in known)
    predictions = predictor.answers((item.source for item in sources), givens, cached=cached, **options)
    return (Answer(item, Prediction((), error=item.error) if item.error else next(predictions)) for item in items)


def as_table(predictor: Predictor, job: Job, answers: Iterable[Answer], lists_names: bool) -> tuple[Columns, Rows]:
    """The job's own columns, with the answers in those of the labels, and then the answers' other columns."""
    own = answer_columns(factor_columns(predictor.factors, predictor.kind), lists_names)
    filled = {2 + side: place for side, place in enumerate(job.labels) if place is not None}
    added = [
        (f"answer_{name}" if name in job.header else name, kind)
        for at, (name, kind) in enumerate(own)
        if at not in filled
    ]

    def rows() -> Iterator[list[object]]:
        for item, prediction in answers:
            for row in answer_rows(prediction, len(predictor.factors), lists_names):
                cells = list(item.cells)
                for at, place in filled.items():
                    cells[place] = cells[place] if str(cells[place]).strip() not in ("", "[]") else row[at]
                yield [*cells, *(value for at, value in enumerate(row) if at not in filled)]

    return [*((name, str) for name in job.header), *added], rows()


def csv_lines(columns: Columns, rows: Rows) -> Iterator[str]:
    names = [name for name, _ in columns]
    yield csv_text([names])
    yield from (csv_text([map(as_text, names, row)]) for row in rows)


def json_lines(columns: Columns, rows: Rows) -> Iterator[str]:
    return (json.dumps({name: cell for (name, _), cell in zip(columns, row, strict=True)}) + "\n" for row in rows)


def write_answers(
    predictor: Predictor, job: Job, out: Path, *, overwrite: bool, progress: bool, **options: Any
) -> Counter[str]:
    """The file appears only once it is whole. Returns how often each status occurs, and each factor has an answer."""
    if (suffix := out.suffix.lower()) not in (".csv", ".jsonl", ".parquet"):
        raise CocgeError(f"{out} has no known format. Give a file that ends in .csv, .jsonl or .parquet.")
    if out.exists() and not overwrite:
        raise CocgeError(f"{out} exists, so its job has ended. Choose another --out, or add --overwrite.")
    counts, answers = Counter[str](), answered(predictor, job, cached=True, **options)
    with (
        _replacing(out) as partial,
        shown_progress("answers", sum(1 for _ in job.items()), "row", bar=progress) as advance,
    ):

        def counted() -> Iterator[Answer]:
            for item, prediction in answers:
                counts.update(
                    [prediction.status, *(f"label {at}" for at, name in enumerate(prediction.labels) if name)]
                )
                advance(1)
                yield Answer(item, prediction)

        columns, rows = as_table(predictor, job, counted(), options["above"] is not None)
        if suffix == ".parquet":
            _write_parquet(partial, columns, rows)
        else:
            with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines((csv_lines if suffix == ".csv" else json_lines)(columns, rows))
    return counts


@contextmanager
def _replacing(out: Path) -> Iterator[Path]:
    partial, lock = (out.with_name(f".{out.name}.{end}") for end in ("partial", "lock"))
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        with held(lock):
            try:
                yield partial
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
                partial.replace(out)
            finally:
                partial.unlink(missing_ok=True)
    except TimeoutError as error:
        raise CocgeError(f"Another process is writing {out}. Wait, or choose another --out.") from error
    lock.unlink(missing_ok=True)


def _write_parquet(path: Path, columns: Columns, rows: Rows) -> None:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise CocgeError("Writing Parquet needs an extra. Run pip install 'cocge_pyg[tables]'.") from error
    types = {str: pyarrow.string(), int: pyarrow.int64(), float: pyarrow.float64(), bool: pyarrow.bool_()}
    schema, rows = pyarrow.schema([(name, types[kind]) for name, kind in columns]), iter(rows)
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while block := list(islice(rows, _ROWS_AT_ONCE)):
            writer.write_table(pyarrow.table(list(map(list, zip(*block, strict=True))), schema=schema))
