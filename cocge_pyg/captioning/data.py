"""Images with their captions, from Karpathy's JSON, COCO's annotations or a table."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cocge_pyg.captioning.tokens import Words, split_caption
from cocge_pyg.data.dataset import SPLITS
from cocge_pyg.data.delimited import column_key, read_columns
from cocge_pyg.data.labels import group_name, split_name
from cocge_pyg.data.paths import FileFinder, plain_path
from cocge_pyg.data.text import clean_name, read_text
from cocge_pyg.errors import CocgeError, unknown

_COLUMNS = ("image", "caption", "split", "group")
_MOST_WORDS, _MOST_HELD_OUT, _PROBLEMS_SHOWN = 200, 5000, 5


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
    path: str | Path, images: str | Path | None = None, columns: Sequence[str] = (), *, also_in: Path | None = None
) -> CaptionData:
    """Without a validation split, a tenth of the training images is held out; without any split, another for the test.

    Args:
        images: The images' folder; by default the file's own, ``images`` in it, or ``also_in``.
    """
    path, problems = Path(path), list[str]()
    if path.suffix.lower() == ".json":
        rows = list(_json_rows(path, problems))
    else:
        cells, problems = read_columns(path, _wanted(columns), max(2, len(columns)), prose=True)
        rows = [_Row(where, *values) for where, values in cells]
    folder = _image_folder(path, rows, also_in) if images is None else Path(images)
    captions, first = _grouped(rows, folder, problems)
    if problems:
        more = len(problems) - _PROBLEMS_SHOWN
        raise CocgeError(" ".join(problems[:_PROBLEMS_SHOWN]) + f" There are {more} more problems." * (more > 0))
    members = _with_held_out(first)
    if min(len(members["train"]), len(members["val"])) < 2:
        raise CocgeError(f"{path}: training and validation each need two images or more. Add some.")
    splits = {
        name: CaptionSplit(tuple(names), tuple(tuple(captions[image]) for image in names))
        for name, names in members.items()
    }
    return CaptionData(folder, splits)


def _wanted(columns: Sequence[str]) -> list[str]:
    names = [*map(clean_name, columns)]
    if len(names) not in (0, 2, 3, 4) or len(set(filter(None, map(column_key, names)))) < len(names):
        raise CocgeError(
            f"The columns are {','.join(columns)!r}. Name the image's and the caption's, such as file,text; "
            "then, if you have them, those of the split and the group."
        )
    return [*names, *_COLUMNS[len(names) :]]


def _image_folder(path: Path, rows: Sequence[_Row], also_in: Path | None) -> Path:
    finders = [FileFinder(folder) for folder in (path.parent, path.parent / "images", also_in) if folder]
    return max(finders, key=lambda files: sum(files.find(row.image) is not None for row in rows[:100])).folder


def _grouped(rows: Sequence[_Row], folder: Path, problems: list[str]) -> tuple[dict[str, list[Words]], dict[str, _Row]]:
    """Each image's captions, and its first row with the split's usual name."""
    captions: dict[str, list[Words]] = {}
    first: dict[str, _Row] = {}
    groups: dict[str, _Row] = {}
    files, found, spellings = FileFinder(folder), dict[str, str | None](), dict[str, str]()
    has_splits = any(row.split for row in rows)
    for row in rows:
        words, split = split_caption(row.caption), split_name(clean_name(row.split)).replace("restval", "train")
        group = group_name(row.group)
        if is_new := row.image not in found:
            name = files.find(row.image)
            found[row.image] = name and spellings.setdefault(plain_path(folder / name), name)
        if not row.image or not words:
            problems.append(f"{row.where}: no {'caption' if row.image else 'image'}. Fill that in, or remove it.")
        elif len(words) > _MOST_WORDS:
            problems.append(f"{row.where}: the caption has {len(words)} words. Keep {_MOST_WORDS} at most.")
        elif has_splits and split not in SPLITS:
            problems.append(f"{row.where}: the split is {row.split!r}. Write train, val or test.")
        elif (image := found[row.image]) is None:
            if is_new:
                problems.append(f"{row.where}: there is no file {folder / row.image}. Correct that, or give --images.")
        elif (earlier := first.setdefault(image, row._replace(split=split, group=group))).split != split:
            problems.append(f"{row.where}: {image} has another split at {earlier.where}. Keep an image in one split.")
        elif group and (earlier := groups.setdefault(group, first[image])).split != split:
            problems.append(f"{row.where}: the group {group!r} has another split at {earlier.where}. Keep it in one.")
        else:
            captions.setdefault(image, []).append(words)
    return captions, first


def _with_held_out(rows: dict[str, _Row]) -> dict[str, list[str]]:
    """By whole groups. The names decide, so that runs with other seeds share their test images."""
    members = {name: [image for image, row in rows.items() if (row.split or "train") == name] for name in SPLITS}
    groups: dict[bytes, list[str]] = {}
    for image in members["train"]:
        groups.setdefault(hashlib.sha256((rows[image].group or image).encode(errors="replace")).digest(), []).append(
            image
        )
    pool, count = [groups[key] for key in sorted(groups)], max(2, min(_MOST_HELD_OUT, len(members["train"]) // 10))
    for name in () if members["val"] else ("val",) if any(row.split for row in rows.values()) else ("val", "test"):
        while pool and len(members[name]) < count:
            members[name] += pool.pop()
    members["train"] = [image for group in pool for image in group]
    return {name: sorted(images) for name, images in members.items()}


def _json_rows(path: Path, problems: list[str]) -> Iterator[_Row]:
    try:
        content = json.loads(read_text(path))
    except CocgeError:
        raise
    except (ValueError, RecursionError) as error:
        where = f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else str(path)
        raise CocgeError(f"{where}: not valid JSON ({getattr(error, 'msg', 'unreadable')}). Correct it.") from error
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        raise CocgeError(f"{path} has no list of \"images\". Give Karpathy's or COCO's JSON, or a CSV file.")
    is_coco = isinstance(content.get("annotations"), list)
    return (_coco_rows if is_coco else _karpathy_rows)(content, path, problems)


def _field(entry: object, name: str, kind: Any, where: str, problems: list[str]) -> Any:
    value = entry.get(name) if isinstance(entry, dict) else None
    if isinstance(value, kind) and value != []:
        return value
    problems.append(f'{where}: "{name}" is missing, empty or of the wrong type. Correct it, or remove the entry.')
    return None


def _karpathy_rows(content: dict[str, Any], path: Path, problems: list[str]) -> Iterator[_Row]:
    for index, image in enumerate(content["images"]):
        where = f"{path}, images[{index}]"
        if (name := _field(image, "filename", str, where, problems)) is None:
            continue
        name = f"{image['filepath']}/{name}" if image.get("filepath") else name
        for number, sentence in enumerate(_field(image, "sentences", list, where, problems) or []):
            place = f"{where}.sentences[{number}]"
            tokens = sentence.get("tokens") if isinstance(sentence, dict) else None
            is_split = isinstance(tokens, list) and all(isinstance(token, str) for token in tokens)
            text = " ".join(tokens) if tokens and is_split else _field(sentence, "raw", str, place, problems)
            if text is not None:
                yield _Row(place, name, text, str(image.get("split") or ""))


def _coco_rows(content: dict[str, Any], path: Path, problems: list[str]) -> Iterator[_Row]:
    names: dict[str, str | None] = {}
    for index, image in enumerate(content["images"]):
        where = f"{path}, images[{index}]"
        if (key := _field(image, "id", int | str, where, problems)) is not None:
            if str(key) in names:
                problems.append(f"{where}: an earlier image has the id {key!r} too. Give each its own.")
            names[str(key)] = _field(image, "file_name", str, where, problems)
    for index, note in enumerate(content["annotations"]):
        where = f"{path}, annotations[{index}]"
        key, text = _field(note, "image_id", int | str, where, problems), _field(note, "caption", str, where, problems)
        if key is not None and str(key) not in names:
            problems.append(f"{where}: no image has the id {key!r}. Add the image, or remove the annotation.")
        elif text is not None and (name := names.get(str(key))) is not None:
            yield _Row(where, name, text, "")
