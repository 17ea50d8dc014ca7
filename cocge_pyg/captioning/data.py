"""Images with their captions, from Karpathy's JSON, COCO's annotations or a table."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from cocge_pyg.captioning.annotations import annotation_rows
from cocge_pyg.captioning.tables import is_json_records, read_tables
from cocge_pyg.captioning.tokens import Words, split_caption
from cocge_pyg.data.copies import copies_across_splits, joined_keys
from cocge_pyg.data.dataset import SPLITS
from cocge_pyg.data.folders import tables_in
from cocge_pyg.data.given_splits import split_name
from cocge_pyg.data.labels import empty_cells, group_name, unknown_split
from cocge_pyg.data.paths import FileFinder, plain_path
from cocge_pyg.data.photos import copy_keys, photos_of
from cocge_pyg.data.problems import Problem, describe_left_out, refuse, unreadable_images, warn
from cocge_pyg.data.sheet import Table, column_key
from cocge_pyg.data.tables import parse_json
from cocge_pyg.data.text import clean_name, read_text
from cocge_pyg.errors import CocgeError, unknown

_COLUMNS = ("image", "caption", "split", "group")
_MOST_WORDS, _MOST_HELD_OUT = 200, 5000
_CAPTION_NUMBER = re.compile(r"(\.\w+)#\d+$")


@dataclass(frozen=True)
class CaptionSplit:
    """``images`` are relative to the image folder, and each has one or more ``captions``."""

    images: tuple[str, ...]
    captions: tuple[tuple[Words, ...], ...]

    def __len__(self) -> int:
        return len(self.images)

    @property
    def counts(self) -> list[int]:
        return [len(captions) for captions in self.captions]

    @property
    def all_captions(self) -> list[Words]:
        return [caption for captions in self.captions for caption in captions]


@dataclass(frozen=True)
class CaptionData:
    image_folder: Path
    splits: dict[str, CaptionSplit]

    def split(self, name: str) -> CaptionSplit:
        if name not in SPLITS:
            raise CocgeError(unknown("split", name, SPLITS))
        return self.splits[name]

    def paths(self, name: str) -> list[Path]:
        return [self.image_folder / image for image in self.split(name).images]


class _Row(NamedTuple):
    where: str
    image: str
    caption: str
    split: str
    group: str = ""


def read_captions(
    path: str | Path,
    images: str | Path | None = None,
    columns: Sequence[str] = (),
    *,
    skip_bad_rows: bool = False,
    earlier: CaptionData | None = None,
) -> CaptionData:
    """Without a validation split, a tenth of the training images is held out; without any split, another for the test.

    Args:
        images: The images' folder, in which they are also found by name or stem. By default it is the file's own
            folder, ``images`` in it, or that of ``earlier``.
        skip_bad_rows: Log the rows and images that cannot be used and leave them out, in place of an error.
        earlier: A run's data. If it has the same images and agrees with any given split, its split is kept.
    """
    path = Path(path)
    root = path if path.is_dir() else path.parent
    cells, problems = _table(path, root, columns)
    rows = [_Row(where, _CAPTION_NUMBER.sub(r"\1", image), *others) for where, (image, *others) in cells]
    finder = _finder(root, rows, earlier) if images is None else FileFinder(Path(images), search=True)
    captions, first = _grouped(rows, finder, problems)
    if skip_bad_rows:
        problems += unreadable_images(list(first), [finder.folder / image for image in first])
        dropped = {problem.image for problem in problems}
        first = {image: row for image, row in first.items() if image not in dropped}
        refuse([replace(problem, skippable=False) for problem in problems if not (first and problem.skippable)])
        warn(describe_left_out(problems))
    else:
        refuse(problems)
    copies = dict(zip(first, copy_keys(photos_of(finder.folder / image for image in first)), strict=True))
    members = _earlier_split(first, earlier) or _with_held_out(first, copies)
    if min(len(members["train"]), len(members["val"])) < 2:
        raise CocgeError(f"{path}: training and validation each need two images or more. Add some.")
    warn(copies_across_splits(members, copies))
    splits = {
        name: CaptionSplit(tuple(names), tuple(tuple(captions[image]) for image in names))
        for name, names in members.items()
    }
    return CaptionData(finder.folder, splits)


def _table(path: Path, root: Path, columns: Sequence[str]) -> Table:
    if path.suffix.lower() == ".json" and not is_json_records(text := read_text(path)):
        return annotation_rows(parse_json(text, path), path)
    tables = tables_in(path, "captions") if path.is_dir() else [path]
    if not tables:
        raise CocgeError(f"{path} holds no captions.csv or metadata.jsonl. Give the file of captions itself.")
    if tables[0] != path and tables[0].suffix == ".json":
        return _table(tables[0], root, columns)
    return read_tables(root, tables, _wanted(columns), max(2, len(columns)))


def _wanted(columns: Sequence[str]) -> list[str]:
    names = [*map(clean_name, columns)]
    if len(names) not in (0, 2, 3, 4) or len(set(filter(None, map(column_key, names)))) < len(names):
        raise CocgeError(
            f"The columns are {','.join(columns)!r}. Name the image's and the caption's, such as file,text; "
            "then, if you have them, those of the split and the group."
        )
    return [*names, *_COLUMNS[len(names) :]]


def _finder(root: Path, rows: Sequence[_Row], earlier: CaptionData | None) -> FileFinder:
    finders = [FileFinder(root), FileFinder(root / "images")]
    if earlier is not None and earlier.image_folder.is_dir():
        finders.append(FileFinder(earlier.image_folder, search=True))
    sample = [row.image for row in rows[:100]]
    return max(finders, key=lambda finder: sum(len(files) == 1 for files in finder.find_all(sample).values()))


def _grouped(
    rows: Sequence[_Row], finder: FileFinder, problems: list[Problem]
) -> tuple[dict[str, list[Words]], dict[str, _Row]]:
    """Each image's captions, and its first row with the split's usual name."""
    captions: dict[str, list[Words]] = {}
    first: dict[str, _Row] = {}
    groups: dict[str, _Row] = {}
    found, spellings = finder.find_all(row.image for row in rows), dict[str, str]()
    names = {
        written: spellings.setdefault(plain_path(finder.folder / files[0]), files[0])
        for written, files in found.items()
        if len(files) == 1
    }
    has_splits = any(row.split for row in rows)
    for row in rows:
        words, group = split_caption(row.caption), group_name(row.group)
        split = "train" if row.split.lower() == "restval" else split_name(clean_name(row.split))
        if not row.image or not words:
            problems.append(empty_cells(row.where, ["caption" if row.image else "image"]))
        elif len(words) > _MOST_WORDS:
            finding, cure = f"the caption has {len(words)} words", f"Keep {_MOST_WORDS} at most."
            problems.append(Problem(row.where, finding, cure, "captions are too long"))
        elif has_splits and split not in SPLITS:
            problems.append(unknown_split(row.where, row.split))
        elif (image := names.get(row.image)) is None:
            problems.append(finder.problem(row.where, row.image, found[row.image]))
        elif (earlier := first.setdefault(image, row._replace(split=split, group=group))).split != split:
            finding, cure = f"{image} has another split at {earlier.where}", "Keep an image in one split."
            problems.append(Problem(row.where, finding, cure, "rows contradict an earlier row", image=image))
        elif group and (earlier := groups.setdefault(group, first[image])).split != split:
            finding, cure = f"the group {group!r} has another split at {earlier.where}", "Keep it in one."
            problems.append(Problem(row.where, finding, cure, "rows contradict their group", skippable=False))
        else:
            captions.setdefault(image, []).append(words)
    return captions, first


def _earlier_split(rows: dict[str, _Row], earlier: CaptionData | None) -> dict[str, list[str]] | None:
    if earlier is None:
        return None
    stored = {image: name for name, split in earlier.splits.items() for image in split.images}
    gives_val = any(row.split == "val" for row in rows.values())
    is_same = stored.keys() == rows.keys() and all(
        row.split in ("", stored[image]) or (not gives_val and (row.split, stored[image]) == ("train", "val"))
        for image, row in rows.items()
    )
    return {name: list(split.images) for name, split in earlier.splits.items()} if is_same else None


def _with_held_out(rows: dict[str, _Row], copies: dict[str, str]) -> dict[str, list[str]]:
    """By whole groups, with their copies. The names decide, so that runs with other seeds share their test images."""
    members = {name: [image for image, row in rows.items() if (row.split or "train") == name] for name in SPLITS}
    dealt = members["train"]
    groups: dict[bytes, list[str]] = {}
    keys = joined_keys([rows[image].group or image for image in dealt], [copies[image] for image in dealt])
    for image, key in zip(dealt, keys, strict=True):
        groups.setdefault(hashlib.sha256(key.encode(errors="replace")).digest(), []).append(image)
    pool, count = [groups[key] for key in sorted(groups)], max(2, min(_MOST_HELD_OUT, len(dealt) // 10))
    for name in () if members["val"] else ("val",) if any(row.split for row in rows.values()) else ("val", "test"):
        while pool and len(members[name]) < count:
            members[name] += pool.pop()
    members["train"] = [image for group in pool for image in group]
    return {name: sorted(images) for name, images in members.items()}
