"""The standard layout of MIT-States, UT-Zappos and C-GQA."""

import csv
import posixpath
import re
from collections import Counter
from pathlib import Path

from cocge_pyg.core.space import Pair
from cocge_pyg.data.dataset import FACTORS, SPLITS, Dataset, Split
from cocge_pyg.data.problems import Problem, refuse, warn
from cocge_pyg.data.text import clean_name, read_text
from cocge_pyg.data.torch_files import load_plain
from cocge_pyg.errors import CocgeError, listing

PAIR_FOLDER = "compositional-split-natural"
METADATA = f"metadata_{PAIR_FOLDER}.t7"
_ANY_METADATA = "metadata_*.t7"


def looks_like_benchmark(path: Path) -> bool:
    """Whether it is a benchmark's metadata file, or a folder with any of a benchmark's parts."""
    if not path.is_dir():
        return path.match(_ANY_METADATA)
    if (path / METADATA).exists() or (path / PAIR_FOLDER).exists():
        return True
    return not (path / "labels.csv").exists() and any([*path.glob(_ANY_METADATA), *path.glob("*/train_pairs.txt")])


def read_benchmark(source: str | Path, *, images: Path | None = None, new_names: bool = False) -> Dataset:
    """Read the pair lists and the metadata. No image is opened.

    Args:
        source: The benchmark's folder; or, to choose among several splits, one ``metadata_NAME.t7`` in it.
        images: The images' folder, if it is not ``images`` in the benchmark's.
        new_names: Allow states and objects that no training image shows.
    """
    dataset, problems, warnings = examine_benchmark(Path(source), images, new_names)
    refuse(problems)
    warn(warnings)
    return dataset


def examine_benchmark(source: Path, images: Path | None, new_names: bool) -> tuple[Dataset, list[Problem], list[str]]:
    """As :func:`read_benchmark`, but the problems and the warnings are returned."""
    metadata = _metadata_file(source)
    root, name = metadata.parent, metadata.stem.removeprefix("metadata_")
    lists = {split: root / name / f"{split}_pairs.txt" for split in SPLITS}
    for needed in (*lists.values(), metadata):
        if not needed.is_file():
            raise CocgeError(
                f"{needed} is missing. Give a folder with images/, {metadata.name} and "
                f"{name}/{{train,val,test}}_pairs.txt."
            )
    records = _read_records(metadata)
    spellings = [{name.casefold(): name for name in names} for names in zip(*(r[3] for r in records), strict=True)]
    exact = [set(names) for names in zip(*(r[3] for r in records), strict=True)]

    def respelled(pair: Pair) -> Pair:
        state, object_ = (
            name if name in exact[i] else spellings[i].get(name.casefold(), name) for i, name in enumerate(pair)
        )
        return state, object_

    lines = {split: {respelled(pair): line for pair, line in read_pairs(path).items()} for split, path in lists.items()}
    listed = {pair for pairs in lines.values() for pair in pairs}
    problems: list[Problem] = []
    splits = _split_records(metadata, [record for record in records if record[3] in listed], lines, problems)
    problems += [] if new_names else _untrained_names(lists, lines, splits["train"])
    warnings = []
    if unlisted := Counter(pair for *_, pair in records if pair not in listed):
        example = " ".join(unlisted.most_common(1)[0][0])
        warnings.append(
            f"{metadata}: left out {unlisted.total()} images whose pair is in no list, such as {example!r}."
        )
    if empty := sorted(set(splits["train"].pairs) - set(splits["train"].labels)):
        count = "1 training pair has" if len(empty) == 1 else f"{len(empty):,} training pairs have"
        warnings.append(
            f"{count} no training image, but will count as seen: {listing(map(' '.join, empty))}. "
            "Add images, or remove such pairs from train_pairs.txt."
        )
    dataset = Dataset(source, images or root / "images", splits["train"], splits["val"], splits["test"])
    return dataset, problems, warnings


def _metadata_file(source: Path) -> Path:
    if source.match(_ANY_METADATA) and not source.is_dir():
        return source
    names = {path.stem.removeprefix("metadata_") for path in source.glob(_ANY_METADATA)}
    with_lists = {path.parent.name for path in source.glob("*/train_pairs.txt")}
    names = names & with_lists or names or with_lists
    if len(names) > 1 and PAIR_FOLDER not in names:
        raise CocgeError(
            f"{source} holds several splits: {listing(sorted(names))}. "
            f"Give the metadata of the one to use, such as {source / f'metadata_{min(names)}.t7'}."
        )
    return source / (f"metadata_{min(names)}.t7" if len(names) == 1 else METADATA)


def read_pairs(path: Path) -> dict[Pair, int]:
    """Each ``state object`` pair with its line number.

    Names may have spaces if a tab, comma, semicolon or plus sign parts them.
    """
    lines = {
        number: line
        for number, line in enumerate(read_text(path).split("\n"), start=1)
        if line.strip(" \t,;") and not line.lstrip().startswith("#")
    }
    # In a list of "state object" lines, a plus sign is part of a name.
    uses_plus = 2 * sum(bool(re.search(r"\S\+\S|\s\+\s", line)) for line in lines.values()) > len(lines)
    pairs: dict[Pair, int] = {}
    for number, line in lines.items():
        names = _fields(line, "\t;,+ " if uses_plus else "\t;, +")
        if not names:
            continue
        if len(names) != 2:
            raise CocgeError(
                f"{path}, line {number}: expected a state and an object, found {line.strip()[:60]!r}. "
                "Write two names with a space between them, or with a tab if they contain spaces."
            )
        pairs.setdefault((names[0], names[1]), number)
    return pairs


def _fields(line: str, separators: str) -> list[str]:
    for separator in separators:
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
    records = list[_Record]()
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


def _split_records(
    path: Path, records: list[_Record], listed: dict[str, dict[Pair, int]], problems: list[Problem]
) -> dict[str, Split]:
    kept: dict[str, list[tuple[str, Pair]]] = {split: [] for split in SPLITS}
    first_use: dict[str, tuple[int, str]] = {}
    for number, split, image, pair in records:
        earlier, earlier_split = first_use.setdefault(image, (number, split))
        if pair not in listed[split] and pair not in listed["train"]:
            finding = f"{image} is in {split}, but {split}_pairs.txt lacks its pair {' '.join(pair)!r}"
            cure, cause = "List the pair there, or move the image.", "images have a pair that their split lacks"
            problems.append(Problem(f"{path}, record {number}", finding, cure, cause, skippable=False))
        elif earlier_split != split:
            where, finding = (
                f"{path}, records {earlier} and {number}",
                f"{image} is in both {earlier_split} and {split}",
            )
            problems.append(
                Problem(where, finding, "Keep it in one split.", "images are in two splits", skippable=False)
            )
        else:
            kept[split].append((image, pair))
    return {
        split: Split(tuple(image for image, _ in rows), tuple(pair for _, pair in rows), tuple(sorted(listed[split])))
        for split, rows in kept.items()
    }


def _untrained_names(files: dict[str, Path], listed: dict[str, dict[Pair, int]], train: Split) -> list[Problem]:
    """One problem that lists them all, each with the first line that has it."""
    places: dict[str, str] = {}
    for side, kind in enumerate(FACTORS):
        shown = {pair[side] for pair in train.labels}
        for split, pairs in listed.items():
            for pair, line in pairs.items():
                if pair[side] not in shown:
                    places.setdefault(f"the {kind} {pair[side]!r}", f"{files[split].name}, line {line}")
    finding = f"no training image shows {listing((f'{name} ({place})' for name, place in places.items()), 20)}"
    cure = "Add training images, or remove those pairs; cocge zero-shot can score such a split as it is."
    return [Problem(str(files["train"].parent), finding, cure, skippable=False)] if places else []
