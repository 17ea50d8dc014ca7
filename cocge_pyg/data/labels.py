"""People's own labels: one entry an image, checked as a whole so that every problem shows at once."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cocge_pyg.core.space import Pair
from cocge_pyg.data.dataset import FACTORS, SPLITS, Dataset, Split
from cocge_pyg.data.paths import FileFinder, plain_path
from cocge_pyg.data.splitting import assign_splits
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import CocgeError

logger = logging.getLogger(__name__)

_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
_NO_GROUP = {"-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}


def split_name(text: str) -> str:
    """``Validation`` -> ``val``."""
    name = unicodedata.normalize("NFKC", text).lower().rstrip(".")
    return _SPLIT_NAMES.get(name, name)


def group_name(text: str) -> str:
    """Empty for the ways to write "none"."""
    name = clean_name(text).casefold()
    return "" if name in _NO_GROUP else name


@dataclass(frozen=True)
class Entry:
    """``where`` names its place in errors. An empty ``split`` or ``group`` is none."""

    where: str
    image: str
    pair: Pair
    split: str = ""
    group: str = ""


@dataclass(frozen=True)
class Labels:
    """``entries`` are those without a problem of their own. ``factors`` are the user's words for state and object."""

    source: Path
    image_folder: Path
    entries: Sequence[Entry]
    factors: tuple[str, str] = FACTORS
    problems: Sequence[str] = field(default_factory=tuple)

    def checked(self, *, from_program: bool = False) -> "Labels":
        """With one spelling for each label and split, without repeated rows, and with the problems between rows.

        Entries ``from_program`` have no files, and their labels are taken as they are.
        """
        problems, entries, files = list(self.problems), [], FileFinder(self.image_folder)
        has_splits = any(entry.split for entry in self.entries)
        for entry in self.entries:
            split = split_name(entry.split)
            names = zip(("image", *self.factors), (entry.image, *map(clean_name, entry.pair)), strict=True)
            if empty := [column for column, name in names if not name]:
                problems.append(f"{entry.where}: no {' and no '.join(empty)}. Fill that in, or remove the row.")
            elif has_splits and split not in SPLITS:
                problems.append(f"{entry.where}: the split is {entry.split!r}. Write train, val or test.")
            elif (image := entry.image if from_program else files.find(entry.image)) is None:
                problems.append(
                    f"{entry.where}: there is no file {self.image_folder / entry.image}. "
                    "Correct the path, or remove the row."
                )
            else:
                entries.append(replace(entry, image=image, split=split, group=group_name(entry.group)))
        entries = entries if from_program else _without_repeats(_respelled(entries), self.image_folder, problems)
        problems += _straddling_groups(entries) + self._unshown_primitives(entries)
        if not entries and not problems:
            problems.append(f"{self.source} has no labelled images. Add some.")
        return replace(self, entries=sorted(entries, key=lambda entry: entry.image), problems=problems)

    def dataset(self, seed: int) -> Dataset:
        """Split checked labels, keeping any split that they give."""
        if self.problems:
            more = len(self.problems) - 1
            raise CocgeError(
                self.problems[0] + f" There are {more} more problems: cocge inspect lists all." * (more > 0)
            )
        given = [entry.split for entry in self.entries]
        pairs, groups = [entry.pair for entry in self.entries], [entry.group for entry in self.entries]
        names = given if "val" in given else assign_splits(pairs, groups, given, seed)
        train, val, test = (
            Split.of(
                {entry.image: entry.pair for entry, split in zip(self.entries, names, strict=True) if split == name}
            )
            for name in SPLITS
        )
        return Dataset(self.source, self.image_folder, train, val, test, self.factors, own=True)

    def _unshown_primitives(self, entries: Sequence[Entry]) -> list[str]:
        problems = []
        for side, factor in enumerate(self.factors):
            known = {entry.pair[side] for entry in entries if entry.split in ("", "train")}
            for entry in entries:
                if entry.pair[side] not in known:
                    known.add(entry.pair[side])
                    problems.append(
                        f"{entry.where}: no training image has the {factor} {entry.pair[side]!r}. "
                        "Move some to train, or remove its rows."
                    )
        return problems


def _respelled(entries: Sequence[Entry]) -> list[Entry]:
    """Labels that differ only in letter case are one label, under its most common spelling."""
    usual: list[dict[str, str]] = []
    for side in range(2):
        counts, spellings = Counter(clean_name(entry.pair[side]) for entry in entries), dict[str, str]()
        for name in sorted(sorted(counts, reverse=True), key=lambda name: -counts[name]):
            if spellings.setdefault(name.casefold(), name) != name:
                logger.warning("The label %r is read as %r.", name, spellings[name.casefold()])
        usual.append(spellings)

    def respell(pair: Pair) -> Pair:
        return usual[0][clean_name(pair[0]).casefold()], usual[1][clean_name(pair[1]).casefold()]

    return [replace(entry, pair=respell(entry.pair)) for entry in entries]


def _without_repeats(entries: Iterable[Entry], folder: Path, problems: list[str]) -> list[Entry]:
    first: dict[str, Entry] = {}
    for entry in entries:
        earlier = first.setdefault(plain_path(folder / entry.image), entry)
        if replace(entry, where=earlier.where, image=earlier.image) != earlier:
            kind = "label" if entry.pair != earlier.pair else "split" if entry.split != earlier.split else "group"
            problems.append(f"{entry.where}: {entry.image} has another {kind} at {earlier.where}. Keep one row.")
    return list(first.values())


def _straddling_groups(entries: Iterable[Entry]) -> list[str]:
    by_group: dict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        by_group[entry.group].setdefault(entry.split, entry)
    return [
        f"{other.where}: the group {group!r} is in {other.split}, but in {first.split} at {first.where}. "
        "Keep a group in one split."
        for group, (first, *others) in ((group, list(found.values())) for group, found in by_group.items() if group)
        for other in others
    ]
