"""The ways in which people say that a row is for training, validation or the test."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from cocge_pyg.data.dataset import SPLITS
from cocge_pyg.data.sheet import column_key

_WORDS = {name: name for name in SPLITS} | {"training": "train", "testing": "test"}
_WORDS |= dict.fromkeys(("valid", "validation", "validate", "dev"), "val")
_PLACE = re.compile(rf"(?:is )?({'|'.join(_WORDS)})(?: ?(?:data|set|split|images?|imgs|photos|labels|\d.*))*")
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def split_name(text: str) -> str:
    """``Validation`` -> ``val``. Text that names no split stays as it is."""
    return split_of_place(unicodedata.normalize("NFKC", text).rstrip(".")) or text


def split_of_place(name: str) -> str:
    """The split that a folder, a file or a column is called after, as in ``train_data`` or ``val2017``; or nothing."""
    return _WORDS[found[1]] if (found := _PLACE.fullmatch(column_key(name))) else ""


def splits_in_column(name: str, cells: Sequence[str]) -> list[str] | None:
    """The split, if a column of any ``name`` holds it: in words, or as a flag such as ``is_test``."""
    counts, flagged = Counter(cells), split_of_place(name)
    if flagged and {_TRUTHS.get(cell.casefold()) for cell in counts} == {True, False}:
        yes, no = ("train", "test") if flagged == "train" else (flagged, "train")
        splits = [yes if _TRUTHS[cell.casefold()] else no for cell in cells]
        # Where most rows are "valid", the word means something else.
        return splits if flagged != "val" or 2 * splits.count("train") > len(splits) else None
    named = {split_name(cell) for cell in counts if cell} if len(counts) < 10 else set()
    return list(cells) if len(named & set(SPLITS)) > 1 and "train" in named else None


def named_splits(cells: Sequence[str]) -> list[str]:
    """0, 1 and 2 are the three splits where training is by far the largest, and so cannot be one of three folds."""
    counts = Counter(cells)
    is_numbered = counts.keys() == set("012") and counts["0"] > 1.2 * max(counts["1"], counts["2"])
    names = {cell: SPLITS[int(cell)] if is_numbered else split_name(cell) for cell in counts}
    return [names[cell] for cell in cells]


def splits_by_place(paths: Sequence[str]) -> list[str]:
    """The splits of files that lie in folders such as ``train/`` and ``test/``; empty ones if all lie alike."""
    parts = [path.split("/") for path in paths]
    shared = next((at for at, level in enumerate(zip(*parts, strict=False)) if len(set(level)) > 1), 0)
    places = {part: split_of_place(part) for part in {part for path in parts for part in path[:-1]}}
    splits = [next(filter(None, map(places.get, path[shared:-1])), "train") for path in parts]
    return splits if len(set(splits)) > 1 else [""] * len(paths)
