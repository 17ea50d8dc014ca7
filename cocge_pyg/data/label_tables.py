"""Labels from tables in files, or from pandas frames."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cocge_pyg.data.cells import SEVERAL, LabelForm
from cocge_pyg.data.feature_files import read_matrix, row_names
from cocge_pyg.data.given_splits import split_of_place, splits_in_column
from cocge_pyg.data.images import IMAGE_SUFFIX
from cocge_pyg.data.labels import Entry, Labels
from cocge_pyg.data.paths import FileFinder
from cocge_pyg.data.problems import Problem, refuse
from cocge_pyg.data.sheet import Sheet, column_key
from cocge_pyg.data.tables import FRAME, open_table, pictures_folder
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError

COLUMNS = ("image", "state", "object", "split", "group")

_PHOTO = re.compile(rf"(?i)[\s;,|]*(.+?{IMAGE_SUFFIX.pattern}(?:\?[^\s;,|]*)?)(?=[\s;,|]|$)")
_FRAMES_GAPS = " To keep labels such as NA, read the file with keep_default_na=False and dtype=str."


def read_label_tables(
    tables: Sequence[Any],
    columns: Sequence[str],
    images: Path | None,
    form: LabelForm,
    root: Path | None = None,
    earlier: Labels | None = None,
) -> Labels:
    """The parts of one data set under ``root``; or without that, tables of which a later one corrects the earlier.

    Images are relative to their table, or else to the first one, or are found in ``images``. A folder's
    ``earlier`` labels count as the first table.
    """
    (wanted, needed), entries, problems = wanted_columns(columns, form), list[Entry](), list[Problem]()
    source = Path.cwd() if not isinstance(tables[0], Path) else root if root and tables[0].parent != root else tables[0]
    folder = images or (source if source.is_dir() else source.parent)
    if earlier:
        source, folder, entries = earlier.source, earlier.image_folder, list(earlier.entries)
        problems, form = [*earlier.problems, *earlier.left_out], replace(form, separator=earlier.form.separator)
    if form.input == "features":
        return _with_features(tables, wanted, needed, form)
    splits = [split_of_place(table.stem) if isinstance(table, Path) else "" for table in tables]
    for number, (table, split) in enumerate(zip(tables, splits, strict=True)):
        rank = 0 if root else number + bool(earlier)
        found, others = _entries(table, wanted, len(wanted) - 2 if rank else needed, form)
        if form.input == "image":
            place = table.parent if isinstance(table, Path) else Path.cwd()
            beside = images / place.relative_to(root or place) if images and not rank else place
            found = list(_each_photo(found, beside, folder))
        given = split if set(splits) - {"", "train"} and len(tables) > 1 else ""
        entries += [replace(entry, split=entry.split or given, table=rank) for entry in found]
        problems += others
    if entries and entries[0].image.startswith(str(pictures := pictures_folder())):
        folder, entries = pictures, [replace(e, image=e.image.removeprefix(f"{pictures}{os.sep}")) for e in entries]
    labels = Labels(source, folder, entries, tuple(wanted[1:-2]), problems, form=form, has_table=not earlier)
    labels = _with_sets(labels).checked(search=images is not None)
    gaps = [p.where.startswith(FRAME) and "--partial" in p.cure for p in labels.problems]
    return replace(
        labels,
        problems=[replace(p, cure=p.cure + _FRAMES_GAPS * g) for p, g in zip(labels.problems, gaps, strict=True)],
    )


def _entries(table: Any, wanted: Sequence[str], needed: int, form: LabelForm) -> tuple[list[Entry], list[Problem]]:
    """The split may stand in any column, and a label may stand only in its group's first row."""
    sheet = open_table(table, wanted, needed, gaps=form.partial)
    rows, problems = sheet.rows(wanted, needed, lists=range(form.input != "image", len(wanted) - 2))
    entries = [Entry(where, cells[0], tuple(cells[1:-2]), clean_name(cells[-2]), cells[-1]) for where, cells in rows]
    if not any(entry.split for entry in entries):
        for name, cells in _other_columns(sheet, wanted, entries):
            if splits := splits_in_column(name, cells):
                entries = [replace(entry, split=split) for entry, split in zip(entries, splits, strict=True)]
                break
    if form.partial or all(all(entry.pair) for entry in entries):
        return entries, problems
    if any(entry.group for entry in entries):
        return _filled_down(entries, [entry.group for entry in entries]), problems
    for name, cells in _other_columns(sheet, wanted, entries):
        if all(cells) and _filled_down(entries, cells) != entries:
            columns = ",".join([*wanted[: 1 if form.factors else -2], wanted[-2] * (needed > len(wanted) - 2), name])
            finding = f"a label stands only in the first row of each {name!r}"
            return [], [Problem(sheet.where, finding, f"Make that the group: --columns '{columns}'.", skippable=False)]
    return entries, problems


def _other_columns(sheet: Sheet, wanted: Sequence[str], entries: Sequence[Entry]) -> Iterator[tuple[str, list[str]]]:
    taken, places = sheet.find(wanted, 0), {entry.where for entry in entries}
    for at, name in enumerate(sheet.header):
        if name and at not in taken and at not in sheet.bulky:
            cells = [cell for place, cell in zip(sheet.places, sheet.texts(at), strict=True) if place in places]
            if len(cells) == len(entries):
                yield name, cells


def _filled_down(entries: list[Entry], groups: Sequence[str]) -> list[Entry]:
    """A factor that no row has but the first of its group holds for the whole group, as in a shop's export."""
    first: dict[str, Entry] = {}
    heads = [first.setdefault(group, entry) if group else entry for entry, group in zip(entries, groups, strict=True)]
    later = (entry.pair for entry, head in zip(entries, heads, strict=True) if entry is not head)
    shared = [not any(cells) for cells in zip(*later, strict=True)] if len(first) > 1 else []
    return (
        [
            replace(
                entry, pair=tuple((head if is_shared else entry).pair[side] for side, is_shared in enumerate(shared))
            )
            for entry, head in zip(entries, heads, strict=True)
        ]
        if shared
        else entries
    )


def photos_in(cell: str, folder: Path) -> list[str]:
    """The images that a cell names. A file may be called anything, so one that exists is not cut up."""
    parts = [found[1] for found in _PHOTO.finditer(cell)] if len(IMAGE_SUFFIX.findall(cell)) > 1 else []
    return cell.split(SEVERAL) if SEVERAL in cell or len(parts) < 2 or FileFinder(folder).find(cell) else parts


def _each_photo(entries: Sequence[Entry], beside: Path, folder: Path) -> Iterator[Entry]:
    """A row's photos form a group. A photo that lies ``beside`` its table is named from the images' ``folder``."""
    finder, way = FileFinder(beside), Path(os.path.relpath(beside.resolve(), folder.resolve()))
    for entry in entries:
        for photo in (photos := photos_in(entry.image, beside)):
            own = finder.find(photo) if photo and way != Path() else None
            image = Path(os.path.normpath(way / own)).as_posix() if own else photo
            yield replace(entry, image=image, group=entry.group or photos[0] * (len(photos) > 1))


def _with_sets(labels: Labels) -> Labels:
    """A list is a set of true names, under the user's separator or one that no name has."""
    if SEVERAL not in (cells := "".join(cell for entry in labels.entries for cell in entry.pair)):
        return labels
    separator = labels.form.separator or next((mark for mark in "|;" if mark not in cells), SEVERAL)
    entries = [replace(e, pair=tuple(cell.replace(SEVERAL, separator) for cell in e.pair)) for e in labels.entries]
    return replace(labels, entries=entries, form=replace(labels.form, separator=separator))


def _with_features(tables: Sequence[Any], wanted: Sequence[str], needed: int, form: LabelForm) -> Labels:
    """Only their order ties the features to the rows, so a row that cannot be counted cannot be skipped."""
    if len(tables) > 1 or not isinstance(table := tables[0], Path):
        raise CocgeError("A run reads features from one file. Give one table's path, or call fit(features, pairs).")
    sheet = open_table(table, wanted[1:], needed - 1, gaps=form.partial)
    rows, problems = sheet.rows(wanted[1:], needed - 1, lists=range(len(wanted) - 3))
    refuse([replace(problem, skippable=False) for problem in problems])
    features = read_matrix(path := Path(form.features or table).expanduser(), wanted[0])
    if len(features) != len(rows):
        raise CocgeError(
            f"{path} has {len(features):,} rows, and {table} {len(rows):,} with a label. Give one for each."
        )
    named = zip(row_names(len(rows)), rows, strict=True)
    entries = [
        Entry(where, name, tuple(cells[:-2]), clean_name(cells[-2]), cells[-1]) for name, (where, cells) in named
    ]
    return _with_sets(Labels(table, table.parent, entries, tuple(wanted[1:-2]), features=features, form=form)).checked()


def wanted_columns(columns: Sequence[str], form: LabelForm) -> tuple[list[str], int]:
    """The names of the image's, the factors', the split's and the group's columns, and how many of them must exist."""
    factors, count = form.factors, len(form.factors) or 2
    # Features in a file of their own have no column in the table.
    if form.input == "features" and columns and (form.features or (not factors and len(columns) == count)):
        columns = [form.input, *columns]
    first = columns[:1] or [form.input]
    named = [*first, *factors, *columns[1:]] if factors else list(columns or [*first, *COLUMNS[1:3]])
    keys = [column_key(name) for name in named]
    if not 1 + count <= len(named) <= 3 + count or len(set(keys)) < len(keys) or not all(keys[: 1 + count]):
        if factors:
            raise CocgeError(
                f"The columns are {','.join(named)!r}. With --factors, name each factor once, and let --columns "
                "name only the image's column and then, if you have them, those of the split and the group."
            )
        raise CocgeError(
            f"The columns are {','.join(columns)!r}. Name three different ones, for the image and the two labels, "
            "such as file,colour,garment; then, if you have them, those of the split and the group."
        )
    # A factor may itself be called "group".
    optional = ["" if name in keys else name for name in COLUMNS[len(named) - count + 2 :]]
    return [*map(clean_name, named), *optional], len(named)
