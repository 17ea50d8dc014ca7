"""The standard layout of MIT-States, UT-Zappos and C-GQA."""

import csv
import logging
import posixpath
import re
from collections import Counter
from pathlib import Path

from cocge_pyg.core.space import Pair
from cocge_pyg.data.dataset import SPLITS, Dataset, Split
from cocge_pyg.data.text import clean_name, read_text
from cocge_pyg.data.torch_files import load_plain
from cocge_pyg.errors import CocgeError

logger = logging.getLogger(__name__)

PAIR_FOLDER = "compositional-split-natural"
METADATA = f"metadata_{PAIR_FOLDER}.t7"


def read_benchmark(root: str | Path) -> Dataset:
    """Read the pair lists and the metadata under ``root``. No image is opened."""
    root = Path(root)
    lists = {split: root / PAIR_FOLDER / f"{split}_pairs.txt" for split in SPLITS}
    for needed in (*lists.values(), root / METADATA):
        if not needed.is_file():
            raise CocgeError(
                f"{needed} is missing. Give a folder with images/, {METADATA} and "
                f"{PAIR_FOLDER}/{{train,val,test}}_pairs.txt."
            )
    records = _read_records(root / METADATA)
    spellings = [{name.casefold(): name for name in names} for names in zip(*(r[3] for r in records), strict=True)]
    exact = [set(names) for names in zip(*(r[3] for r in records), strict=True)]

    def respelled(pair: Pair) -> Pair:
        state, object_ = (
            name if name in exact[i] else spellings[i].get(name.casefold(), name) for i, name in enumerate(pair)
        )
        return state, object_

    lines = {split: {respelled(pair): line for pair, line in read_pairs(path).items()} for split, path in lists.items()}
    splits = _split_records(root / METADATA, records, lines)
    _check_primitives(lists, lines, splits["train"])
    return Dataset(root, root / "images", splits["train"], splits["val"], splits["test"])


def read_pairs(path: Path) -> dict[Pair, int]:
    """Each ``state object`` pair with its line number. Names parted by a tab, comma or semicolon may have spaces."""
    pairs: dict[Pair, int] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip(" \t,;") or line.lstrip().startswith("#"):
            continue
        names = _fields(line)
        if not names:
            continue
        if len(names) != 2:
            raise CocgeError(
                f"{path}, line {number}: expected a state and an object, found {line.strip()[:60]!r}. "
                "Write two names with a space between them, or with a tab if they contain spaces."
            )
        pairs.setdefault((names[0], names[1]), number)
    return pairs


def _fields(line: str) -> list[str]:
    for separator in "\t;, ":
        try:
            cells = next(
                csv.reader([re.sub(r"[^\S\t]", " ", line).strip()], delimiter=separator, skipinitialspace=True)
            )
        except (csv.Error, StopIteration):
            cells = [line]
        names = [name for cell in cells if (name := clean_name(cell))]
        if len(names) > 1:
            break
    return names


_Record = tuple[int, str, str, Pair]


def _read_records(path: Path) -> list[_Record]:
    """``(number, split, image, pair)`` of the labelled records."""
    content = load_plain(path)
    if not isinstance(content, list):
        raise CocgeError(f"{path}: expected a list of records. Download the metadata again.")
    records = []
    for number, record in enumerate(content, start=1):
        values = [record.get(key) for key in ("image", "attr", "obj", "set")] if isinstance(record, dict) else [None]
        if not all(isinstance(value, str) for value in values):
            raise CocgeError(f"{path}, record {number}: it needs the texts image, attr, obj and set. Add them.")
        image, state, object_, split = map(str, values)
        if "NA" in (state, split):
            continue
        if split not in SPLITS:
            raise CocgeError(f"{path}, record {number}: the set is {split!r}. Write train, val, test or NA.")
        image = posixpath.normpath(image.replace("\\", "/"))
        records.append((number, split, image, (clean_name(state), clean_name(object_))))
    if not records:
        raise CocgeError(f"{path}: no record has a label and a set. Download the metadata again.")
    return records


def _split_records(path: Path, records: list[_Record], listed: dict[str, dict[Pair, int]]) -> dict[str, Split]:
    kept: dict[str, list[tuple[str, Pair]]] = {split: [] for split in SPLITS}
    first_use: dict[str, tuple[int, str]] = {}
    dropped: Counter[Pair] = Counter()
    for number, split, image, pair in records:
        if not any(pair in pairs for pairs in listed.values()):
            dropped[pair] += 1
            continue
        if pair not in listed[split] and pair not in listed["train"]:
            raise CocgeError(
                f"{path}, record {number}: {image} is in {split}, but {split}_pairs.txt lacks its pair "
                f"{' '.join(pair)!r}. List the pair there, or move the image."
            )
        earlier, earlier_split = first_use.setdefault(image, (number, split))
        if earlier_split != split:
            raise CocgeError(
                f"{path}, records {earlier} and {number}: {image} is in both {earlier_split} and {split}. "
                "Keep it in one split."
            )
        kept[split].append((image, pair))
    if dropped:
        example = " ".join(dropped.most_common(1)[0][0])
        logger.warning("%s: left out %d images whose pair is in no list, such as %r.", path, dropped.total(), example)
    return {
        split: Split(tuple(image for image, _ in rows), tuple(pair for _, pair in rows), tuple(sorted(listed[split])))
        for split, rows in kept.items()
    }


def _check_primitives(files: dict[str, Path], listed: dict[str, dict[Pair, int]], train: Split) -> None:
    for side, kind in enumerate(("state", "object")):
        shown = {pair[side] for pair in train.labels}
        for split, pairs in listed.items():
            for pair, line in pairs.items():
                if pair[side] not in shown:
                    raise CocgeError(
                        f"{files[split]}, line {line}: no training image shows the {kind} {pair[side]!r}. "
                        "Add training images of it, or remove its pairs."
                    )
