"""People's own labels: one entry an image, checked as a whole so that every problem shows at once."""

import logging
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from cocge_pyg.core.space import Pair
from cocge_pyg.data.cells import PLAIN, LabelForm, cell_of, hints, names_in
from cocge_pyg.data.copies import joined_keys
from cocge_pyg.data.dataset import FACTORS, SPLITS, Dataset, Split
from cocge_pyg.data.digests import content_digest
from cocge_pyg.data.feature_files import contents_of, rows_of, with_rows
from cocge_pyg.data.given_splits import named_splits, splits_by_place
from cocge_pyg.data.paths import FileFinder, plain_path
from cocge_pyg.data.photos import Photo, copy_keys, photos_of
from cocge_pyg.data.problems import Problem, refuse, unreadable_images
from cocge_pyg.data.splitting import assign_splits, extend_splits
from cocge_pyg.data.text import clean_name
from cocge_pyg.errors import listing

logger = logging.getLogger(__name__)

_MOST_COMBINATIONS = 1000
# Spacing, dashes and apostrophes; and the ".0" that pandas gives whole numbers in a column with gaps.
_SPACING = re.compile(r"(?<!\d)[\s._\u2010-\u2015-]+(?!\d)|['`\u2018\u2019\u02bc]|(?<=\d)\.0+$")
_NO_GROUP = {"-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"}


def group_name(text: str) -> str:
    """Empty for the ways to write "none"."""
    name = clean_name(text).casefold()
    return "" if name in _NO_GROUP else name


def unknown_split(where: str, text: str) -> Problem:
    return Problem(where, f"the split is {text!r}", "Write train, val or test.", "rows have no known split")


def empty_cells(where: str, columns: Iterable[str], *, may_be_gap: bool = False) -> Problem:
    cure = "Fill that in, or remove the row." + " If the label is not known, add --partial." * may_be_gap
    return Problem(where, f"no {' and no '.join(columns)}", cure, "rows lack a value")


@dataclass(frozen=True)
class Entry:
    """``where`` names its place in errors. An empty ``split`` or ``group`` is none. A later ``table`` corrects."""

    where: str
    image: str
    pair: Pair
    split: str = ""
    group: str = ""
    table: int = 0


@dataclass(frozen=True)
class Labels:
    """Labelled images before they are split.

    Attributes:
        entries: One for each image, sorted by its name.
        factors: The user's words for state and object.
        problems: What must be mended or skipped.
        left_out: The problems whose rows have been skipped.
        features: ``[N, F]``, for all rows as they were read, if those are the inputs.
        form: What is labelled, and whether a cell may be empty or hold several names.
        has_table: Whether tables gave them. The images' folders may then give the split.
        refused: The rows that are a problem for their gaps. Once mended, they will show their other names.
    """

    source: Path
    image_folder: Path
    entries: Sequence[Entry]
    factors: tuple[str, ...] = FACTORS
    problems: Sequence[Problem] = ()
    left_out: Sequence[Problem] = ()
    features: Tensor | None = None
    form: LabelForm = PLAIN
    refused: Sequence[Entry] = ()
    has_table: bool = False

    @property
    def paths(self) -> list[Path]:
        return [self.image_folder / entry.image for entry in self.entries]

    @cached_property
    def contents(self) -> list[Photo]:
        """Texts that differ only in case and spacing are copies, as are equal rows of features."""
        if self.form.input == "image":
            return photos_of(self.paths)
        if self.form.input == "text":
            return [Photo(content_digest(clean_name(entry.image).casefold().encode())) for entry in self.entries]
        return contents_of(self.inputs)

    @property
    def inputs(self) -> Any:
        """What an encoder takes."""
        names = [entry.image for entry in self.entries]
        return (
            self.paths
            if self.form.input == "image"
            else names
            if self.features is None
            else rows_of(self.features, names)
        )

    @cached_property
    def copies(self) -> list[str]:
        """For each entry, a key that the copies of its image share; empty if there are none."""
        return copy_keys(self.contents)

    @property
    def dealt(self) -> tuple[str, ...]:
        """The held-out splits that the rows leave to be chosen."""
        given = {entry.split for entry in self.entries}
        return () if "val" in given else ("val",) if "test" in given else ("val", "test")

    def units(self) -> list[str]:
        """For each entry, a key shared by the entries that must stay in its split: its group, and its copies."""
        return joined_keys([entry.group for entry in self.entries], self.copies)

    def checked(self, *, from_program: bool = False, as_written: bool = False, search: bool = False) -> "Labels":
        """With one spelling for each label and split, without repeated rows, and with each row's problems.

        Args:
            from_program: The entries are taken as they are written.
            as_written: Neither merge labels that differ in letter case, nor look for repeated rows.
            search: Find images anywhere in the image folder, by name or stem.
        """
        problems, finder = [p for p in self.problems if not p.is_harmless], FileFinder(self.image_folder, search=search)
        entries, refused = [], []
        are_files = self.form.input == "image"
        found = finder.find_all(entry.image for entry in self.entries) if are_files else {}
        for entry in self.entries if as_written else self._corrected(found):
            cells = entry.pair if as_written else tuple(map(self._tidy, entry.pair))
            gaps = [factor for factor, cell in zip(self.factors, cells, strict=True) if not clean_name(cell)]
            may_be_gap = bool(entry.image) and len(gaps) < len(cells)
            if (gaps or not entry.image) and not (may_be_gap and self.form.partial):
                problems.append(
                    empty_cells(entry.where, [self.form.input] * (not entry.image) + gaps, may_be_gap=may_be_gap)
                )
                refused.append(replace(entry, pair=cells))
            elif (count := math.prod(len(self.names(entry, side)) for side in range(len(cells)))) > _MOST_COMBINATIONS:
                cure = f"Keep its main names, with at most {_MOST_COMBINATIONS:,} combinations."
                problems.append(
                    Problem(entry.where, f"it has {count:,} combinations", cure, "rows have too many names")
                )
            elif len(files := found.get(entry.image, [entry.image])) != 1:
                problems.append(finder.problem(entry.where, entry.image, files))
            else:
                entries.append(Entry(entry.where, files[0], cells, entry.split, group_name(entry.group)))
        if not (from_program or as_written):
            entries = _without_repeats(self._respelled(entries), self.image_folder if are_files else None, problems)
        if not entries and not problems:
            problems.append(Problem(str(self.source), "it has no labelled images", "Add some.", skippable=False))
        entries.sort(key=lambda entry: entry.image)
        left_out = [problem for problem in self.problems if problem.is_harmless]
        return replace(self, entries=entries, problems=problems, refused=refused, left_out=left_out)

    def decoded(self) -> "Labels":
        """With a problem for each image that cannot be read."""
        unreadable = (
            unreadable_images([e.image for e in self.entries], self.paths) if self.form.input == "image" else []
        )
        return replace(self, problems=[*self.problems, *unreadable])

    def without_bad_rows(self) -> "Labels":
        """Leave out the rows that have a problem, unless no row would remain."""
        skipped = [problem for problem in self.problems if problem.skippable]
        images = {problem.image for problem in skipped}
        entries = [entry for entry in self.entries if entry.image not in images]
        if not entries:
            return replace(self, problems=[replace(problem, skippable=False) for problem in self.problems])
        problems = [problem for problem in self.problems if not problem.skippable]
        return replace(self, entries=entries, problems=problems, left_out=[*self.left_out, *skipped], refused=())

    def with_known_splits(self, kept: Mapping[str, str]) -> "Labels":
        """If some rows say train, all must give a split, unless an earlier run's splits are ``kept``."""
        given = {entry.split for entry in self.entries} - {""}
        if given and "train" not in given and not kept:  # Only the held-out rows are marked.
            self = replace(self, entries=[replace(entry, split=entry.split or "train") for entry in self.entries])
        allowed = (*SPLITS, "") if kept or not given else SPLITS
        entries = [entry for entry in self.entries if entry.split in allowed]
        problems = [unknown_split(entry.where, entry.split) for entry in self.entries if entry.split not in allowed]
        problems += _straddling_groups(entries)
        return replace(self, entries=entries, problems=[*self.problems, *problems])

    def with_trained_names(self, kept: Mapping[str, str], vocabulary: Sequence[Sequence[str]] = ()) -> "Labels":
        """With a problem for each row that has a label which neither training nor the vocabulary has."""
        problems = list(self.problems)
        for side, factor in enumerate(self.factors):
            trained = (e for e in (*self.entries, *self.refused) if kept.get(e.image, e.split) in ("", "train"))
            known = {name for e in trained for name in self.names(e, side)}
            listed = {row[side].casefold() for row in vocabulary if side < len(row)}
            cause, cure = (
                f"rows have {'an' if factor[:1] in 'aeio' else 'a'} {factor} that training lacks",
                "Move some to train, or remove its rows.",
            )
            problems += [
                Problem(e.where, f"no training image has the {factor} {name!r}", cure, cause, image=e.image)
                for e in self.entries
                for name in self.names(e, side)
                if name not in known and name.casefold() not in listed
            ]
        return replace(self, problems=problems)

    def lone_names(self) -> list[Problem]:
        """A factor with one value has nothing to learn, and usually means a wrong column or folder."""
        cure = "Give two or more, or check that the right columns or folders are read."
        problems = []
        for side, factor in enumerate(self.factors):
            if len(names := {name for entry in self.entries for name in self.names(entry, side)}) < 2:
                finding = f"every image has the {factor} {names.pop()!r}" if names else f"no image has a {factor}"
                problems.append(Problem(str(self.source), finding, cure, factor, skippable=False))
        return problems

    def names(self, entry: Entry, side: int) -> list[str]:
        return names_in(entry.pair[side], self.form.separator)

    def misread_cells(self) -> list[str]:
        """Warnings about cells that are read as one name, and are probably meant otherwise."""
        columns = zip(self.factors, zip(*(entry.pair for entry in self.entries), strict=True), strict=True)
        return [line for factor, cells in columns for line in hints(factor, cells, self.form.separator)]

    def near_names(self) -> list[str]:
        """A warning about labels that differ only in spacing or punctuation, and are probably meant as one."""
        spellings: dict[tuple[int, str], list[str]] = defaultdict(list)
        for side in range(len(self.factors)):
            for name in sorted({name for entry in self.entries for name in self.names(entry, side)}):
                spellings[side, _SPACING.sub("", unicodedata.normalize("NFKC", name)).casefold()].append(name)
        found = [" and ".join(map(repr, names)) for (_, key), names in spellings.items() if key and len(names) > 1]
        return [f"These look alike, but are different labels: {listing(found)}. Spell each one way."] if found else []

    def dataset(self, seed: int) -> Dataset:
        """Split checked labels for training. Any problem is an error."""
        refuse(self.with_known_splits({}).with_trained_names({}).problems)
        return self.split(seed, {})

    def split(self, seed: int, kept: Mapping[str, str], dealt_before: Sequence[str] = SPLITS) -> Dataset:
        """Keep any split that the rows give, or that an earlier run gave to the images in ``kept``; deal the rest.

        A split that the user gave to that run, and that so is not among ``dealt_before``, stays theirs.
        """
        dealt = tuple(name for name in self.dealt if name in dealt_before)
        names, pairs = [entry.split for entry in self.entries], [entry.pair for entry in self.entries]
        separator, units = self.form.separator, self.units()
        if kept:
            earlier = [kept.get(entry.image, "") for entry in self.entries]
            names = extend_splits(pairs, units, names, earlier, seed, separator, dealt)
        elif self.dealt:
            names = assign_splits(pairs, units, names, seed, separator)
        rows: dict[str, dict[str, Pair]] = {name: {} for name in SPLITS}
        gaps: dict[str, dict[str, Pair]] = defaultdict(dict)
        left_out = [f"{problem.where}: {problem.finding}" for problem in self.left_out]
        for entry, name in zip(self.entries, names, strict=True):
            is_judged = name == "train" or all(entry.pair)
            (rows if is_judged else gaps)[name][entry.image] = entry.pair
            if not is_judged and name not in dealt:
                left_out.append(f"{entry.where}: it has a gap, so it cannot be judged in {name}")
        train, val, test = (Split.of(rows[name], separator) for name in SPLITS)
        images = [entry.image for entry in self.entries]
        dataset = Dataset(
            self.source,
            self.image_folder,
            train,
            val,
            test,
            self.factors,
            own=True,
            left_out=tuple(left_out),
            separator=separator,
            dealt=dealt,
            gaps={name: Split.of(part, separator) for name, part in gaps.items()},
            units={image: unit for image, unit in zip(images, units, strict=True) if unit},
            input=self.form.input,
            contents={image: photo for image, photo in zip(images, self.contents, strict=True) if photo.digest},
        )
        return dataset if self.features is None else with_rows(dataset, self.features)

    def _corrected(self, found: Mapping[str, list[str]]) -> list[Entry]:
        """Each image's rows in the last table that has it, with the splits that cells or folders give."""
        entries, files = list(self.entries), {written: files[0] for written, files in found.items() if len(files) == 1}
        if any(entry.table for entry in entries):
            keys = [plain_path(self.image_folder / files[e.image]) if e.image in files else e.image for e in entries]
            first, last = dict(zip(keys[::-1], entries[::-1], strict=True)), dict(zip(keys, entries, strict=True))
            entries = [
                replace(e, image=first[key].image, split=e.split or first[key].split, group=e.group or first[key].group)
                for key, e in zip(keys, entries, strict=True)
                if e.table == last[key].table
            ]
        if any(splits := named_splits([entry.split for entry in entries])):
            homes = {entry.group: split for entry, split in zip(entries, splits, strict=True) if entry.group and split}
            splits = [s or homes.get(e.group, "train" * bool(e.table)) for e, s in zip(entries, splits, strict=True)]
        elif files and self.has_table:
            splits = splits_by_place([files.get(entry.image, entry.image) for entry in entries])
        return [replace(entry, split=split) for entry, split in zip(entries, splits, strict=True)]

    def _tidy(self, cell: str) -> str:
        separator = self.form.separator
        return cell_of(map(clean_name, names_in(cell, separator)), separator) if separator else cell

    def _respelled(self, entries: Sequence[Entry]) -> list[Entry]:
        """Labels that differ only in letter case are one label, under its most common spelling."""
        usual, merged = list[dict[str, str]](), []
        for side in range(len(self.factors)):
            counts = Counter(clean_name(name) for entry in entries for name in self.names(entry, side))
            usual.append({})
            for name in sorted(sorted(counts, reverse=True), key=lambda name: -counts[name]):
                if usual[side].setdefault(name.casefold(), name) != name:
                    merged.append(f"{name!r} is read as {usual[side][name.casefold()]!r}")
        if merged:
            logger.warning("The label %s.", listing(merged))

        def respell(entry: Entry, side: int) -> str:
            names = (usual[side][clean_name(name).casefold()] for name in self.names(entry, side))
            return cell_of(names, self.form.separator)

        return [replace(entry, pair=tuple(respell(entry, side) for side in range(len(usual)))) for entry in entries]


def _without_repeats(entries: Iterable[Entry], folder: Path | None, problems: list[Problem]) -> list[Entry]:
    first: dict[str, Entry] = {}
    for entry in entries:
        earlier = first.setdefault(plain_path(folder / entry.image) if folder else entry.image, entry)
        # A text may well recur in another group, and then counts in the first.
        if (entry.pair, entry.split) != (earlier.pair, earlier.split) or (folder and entry.group != earlier.group):
            kind = "label" if entry.pair != earlier.pair else "split" if entry.split != earlier.split else "group"
            value = {"label": " ".join(entry.pair), "split": entry.split, "group": entry.group}[kind]
            finding = f"{entry.image} has the {kind} {value!r} here, and another {kind} at {earlier.where}"
            cause = "rows contradict an earlier row"
            problems.append(Problem(entry.where, finding, "Keep one row.", cause, image=earlier.image))
    return list(first.values())


def _straddling_groups(entries: Iterable[Entry]) -> Iterator[Problem]:
    by_group: dict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        if entry.group and entry.split:
            by_group[entry.group].setdefault(entry.split, entry)
    for group, found in by_group.items():
        first, *others = found.values()
        for other in others[:1]:
            finding = f"the group {group!r} is in {other.split}, but in {first.split} at {first.where}"
            yield Problem(other.where, finding, "Keep a group in one split.", "groups span splits", skippable=False)
