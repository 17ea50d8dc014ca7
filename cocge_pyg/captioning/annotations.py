"""Captions in Karpathy's JSON and in COCO's annotations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cocge_pyg.data.problems import Problem
from cocge_pyg.data.sheet import Row, Table
from cocge_pyg.errors import CocgeError


def annotation_rows(content: object, path: Path) -> Table:
    """The image, caption, split and (empty) group of each caption in the parsed file ``path``."""
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        raise CocgeError(f"{path} has no list of \"images\". Give Karpathy's or COCO's JSON, or a table.")
    problems: list[Problem] = []
    read = _coco_rows if isinstance(content.get("annotations"), list) else _karpathy_rows
    return list(read(content, path, problems)), problems


def _field(entry: object, name: str, kind: Any, where: str, problems: list[Problem]) -> Any:
    value = entry.get(name) if isinstance(entry, dict) else None
    if isinstance(value, kind) and value != []:
        return value
    finding = f'"{name}" is missing, empty or of the wrong type'
    problems.append(Problem(where, finding, "Correct it, or remove the entry.", "entries lack a value"))
    return None


def _karpathy_rows(content: dict[str, Any], path: Path, problems: list[Problem]) -> Iterator[Row]:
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
                yield Row(place, [name, text, str(image.get("split") or ""), ""])


def _coco_rows(content: dict[str, Any], path: Path, problems: list[Problem]) -> Iterator[Row]:
    names: dict[str, str | None] = {}
    for index, image in enumerate(content["images"]):
        where = f"{path}, images[{index}]"
        if (key := _field(image, "id", int | str, where, problems)) is not None:
            if str(key) in names:
                finding = f"an earlier image has the id {key!r} too"
                problems.append(Problem(where, finding, "Give each its own.", "ids recur", skippable=False))
            names[str(key)] = _field(image, "file_name", str, where, problems)
    for index, note in enumerate(content["annotations"]):
        where = f"{path}, annotations[{index}]"
        key, text = _field(note, "image_id", int | str, where, problems), _field(note, "caption", str, where, problems)
        if key is not None and str(key) not in names:
            cure = "Add the image, or remove the annotation."
            problems.append(Problem(where, f"no image has the id {key!r}", cure, "annotations have no image"))
        elif text is not None and (name := names.get(str(key))) is not None:
            yield Row(where, [name, text, "", ""])
