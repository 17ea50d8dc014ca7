"""Labelled images in three splits, whatever they were read from."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg.core.knowledge import ANY
from cocge_pyg.core.label_sets import encode_sets
from cocge_pyg.core.space import CompositionSpace, Pair, space_of
from cocge_pyg.data.cells import names_in, pairs_in
from cocge_pyg.data.photos import Photo
from cocge_pyg.errors import CocgeError, counted, listing, unknown
from cocge_pyg.utils.choices import NOUNS, InputKind, World

SPLITS = ("train", "val", "test")
FACTORS = ("state", "object")
_NAMES_SHOWN = 16


@dataclass(frozen=True)
class Split:
    """The training, validation or test images.

    Attributes:
        images: Names, relative to the data set's image folder.
        labels: One for each image, with a cell for each factor. An empty cell is an unknown name.
        pairs: The split's listed pairs, which may include some without an image.
        features: ``[N, F]``, where they were given in place of image files.
    """

    images: tuple[str, ...]
    labels: tuple[Pair, ...]
    pairs: tuple[Pair, ...]
    features: Tensor | None = None

    @classmethod
    def of(cls, labels: Mapping[str, Pair], separator: str | None = None) -> "Split":
        """From each image's label, with no other pair listed. A ``separator`` joins several names in one cell."""
        return cls(tuple(labels), tuple(labels.values()), _pairs_of(labels.values(), separator))

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, rows: Sequence[int], separator: str | None) -> "Split":
        part = Split.of({self.images[row]: self.labels[row] for row in rows}, separator)
        return part if self.features is None else replace(part, features=self.features[list(rows)])


@dataclass(frozen=True)
class Dataset:
    """Labelled images in three splits. It is public as ``Splits``; ``dataclasses.replace`` makes a changed copy.

    Attributes:
        source: What it was read from.
        image_folder: The folder that the images' names are relative to.
        train, val, test: The three splits.
        factors: The user's words for "state" and "object".
        own: Whether it is the user's own labels, which a run keeps a copy of, and not a benchmark.
        vectors: The names' vectors, where they were given in place of a source of word vectors.
        left_out: Each row that was skipped, with the reason.
        separator: What joins several true names in one cell of a label, if any cell may have several.
        dealt: Those of ``val`` and ``test`` that were chosen automatically. The deployed model learns from them too,
            unless you replace their images.
        gaps: For ``val`` and ``test``, the rows that belong there but have a gap, so that they cannot be judged.
        units: For each image that has a group or a copy, a key that it shares with those.
        contents: What each image's file, text or row of features held when the labels were read.
        moved: Where the images are now that no longer lie under their names.
        vocabulary, listed: Labels without a photo, which add their names; and those of them that count as seen.
        input: What is labelled. A split's ``images`` are the texts themselves, or the names of rows of features.
    """

    source: Path
    image_folder: Path
    train: Split
    val: Split
    test: Split
    factors: tuple[str, ...] = FACTORS
    own: bool = False
    vectors: Mapping[str, Tensor] | None = None
    left_out: tuple[str, ...] = ()
    separator: str | None = None
    dealt: tuple[str, ...] = ()
    gaps: Mapping[str, Split] = field(default_factory=dict)
    units: Mapping[str, str] = field(default_factory=dict)
    contents: Mapping[str, Photo] = field(default_factory=dict)
    moved: Mapping[str, Path] = field(default_factory=dict)
    input: InputKind = "image"
    vocabulary: tuple[Pair, ...] = ()
    listed: tuple[Pair, ...] = ()
    as_dealt: Mapping[str, tuple[str, ...]] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        """A split whose images a program has replaced is one that the user gave."""
        images = {name: self.split(name).images for name in self.dealt}
        unchanged = {name: now for name, now in images.items() if (self.as_dealt or images).get(name, now) == now}
        object.__setattr__(self, "dealt", tuple(unchanged))
        object.__setattr__(self, "as_dealt", unchanged)

    @property
    def folder(self) -> Path:
        """Where files of word vectors are looked for."""
        return self.source if self.source.is_dir() else self.source.parent

    def split(self, name: str) -> Split:
        """The split with this ``name``: ``train``, ``val`` or ``test``."""
        if name not in SPLITS:
            raise CocgeError(unknown("split", name, SPLITS))
        split: Split = getattr(self, name)
        return split

    def filled_split(self, name: str) -> Split:
        if len(split := self.split(name)) == 0:
            raise CocgeError(f"{self.source} has no {name} images. Choose another --split.")
        return split

    def space(self, world: World) -> CompositionSpace:
        """The names and pairs of the ``open`` or ``closed`` ``world``. The open one's follow from training alone."""
        return self._space(world, [self.train])

    def whole_space(self, world: World) -> CompositionSpace:
        """As :meth:`space`, but also with the names that only validation or the test has."""
        return self._space(world, [self.train, self.val, self.test])

    @property
    def seen_pairs(self) -> tuple[Pair, ...]:
        return self.train.pairs + self.listed

    def with_vocabulary(self, rows: Sequence[Sequence[str]]) -> "Dataset":
        """With the rows of the setting ``vocabulary``, spelt as the labels are."""
        if any(len(row) != len(self.factors) + 1 for row in rows):
            raise CocgeError(f"The vocabulary does not fit the factors {listing(self.factors)}. Give it as a table.")
        labels = {label for label, _ in self.rows().values()} if rows else set()
        spelt = [
            {ANY: ""} | {name.casefold(): name for label in labels for name in names_in(label[side], self.separator)}
            for side in range(len(self.factors))
        ]
        names = [
            tuple(usual.get(name.casefold(), name) for usual, name in zip(spelt, row, strict=False)) for row in rows
        ]
        listed = (label for label, row in zip(names, rows, strict=True) if all(label) and float(row[-1]))
        return replace(self, vocabulary=tuple(names), listed=tuple(listed))

    def _space(self, world: World, named_by: Iterable[Split]) -> CompositionSpace:
        labels = {label for split in named_by for label in (*split.pairs, *split.labels, *self.vocabulary)}
        names = [
            sorted({name for cell in cells for name in names_in(cell, self.separator)})
            for cells in zip(*labels, strict=True)
        ]
        if not (names and all(names)):
            raise CocgeError("There are no seen pairs, and a factor has no name. Give at least one pair.")
        return space_of(names, self.seen_pairs, None if world == "open" else self.val.pairs + self.test.pairs)

    def encoded(self, split: Split, space: CompositionSpace) -> Tensor:
        """A split's labels as a model takes them; see :mod:`cocge_pyg.core.label_sets`."""
        return encode_sets(space, [[names_in(cell, self.separator) for cell in label] for label in split.labels])

    def beyond_pairs(self, split: Split) -> str | None:
        """What a model that takes only plain pairs would stumble over."""
        sizes = {len(names_in(cell, self.separator)) for label in set(split.labels) for cell in label}
        if len(self.factors) > 2:
            return f"{len(self.factors)} factors"
        return "gaps" if 0 in sizes else "several names in a cell" if sizes - {1} else None

    def unseen_pairs(self, name: str) -> list[Pair]:
        """The pairs that the split ``name`` lists and that training lacks."""
        return sorted(set(self.split(name).pairs) - set(self.seen_pairs))

    def describe_names(self) -> list[str]:
        """A line for each factor, with its commonest names and their numbers of rows."""
        lines, labels = [], [label for label, _ in self.rows().values()]
        for side, factor in enumerate(self.factors):
            counts = Counter(name for label in labels for name in names_in(label[side], self.separator))
            names = listing((f"{name} ({count:,})" for name, count in counts.most_common()), _NAMES_SHOWN)
            lines.append(f"{factor} has {len(counts):,} names: {names}.")
        return lines

    def describe_splits(self) -> list[str]:
        pairs, noun = "pairs" if len(self.factors) == 2 else "combinations", NOUNS[self.input]
        lines = [f"train: {counted(len(self.train), noun)} of {counted(len(self.train.pairs), pairs)}."]
        for name in "val", "test":
            unseen = self.unseen_pairs(name)
            held_out = f"{counted(len(unseen), pairs)} held out: {listing(map(' '.join, unseen), 25)}"
            held_out = held_out if unseen else f"no {pairs[:-1]} held out"
            lines.append(f"{name}: {counted(len(self.split(name)), noun)}; {held_out}.")
        return lines

    def learnt_splits(self, refit: bool | None) -> tuple[str, ...]:
        """Those that the deployed model learns from. By default only a split that the user gave is kept from it."""
        return SPLITS if refit else ("train", *self.dealt) if refit is None else ("train",)

    def merged(self, names: Sequence[str] = SPLITS) -> "Dataset":
        """The splits with these ``names`` as training data, their rows with gaps included, and no other images."""
        parts = [*map(self.split, names), *(self.gaps[name] for name in names if name in self.gaps)]
        labels = tuple(label for part in parts for label in part.labels)
        given = [part.features for part in parts if part.features is not None]
        everything = Split(
            tuple(name for part in parts for name in part.images),
            labels,
            _pairs_of([*labels, *self.train.pairs], self.separator),
            torch.cat(given) if given else None,
        )
        # In the closed world, these compete beside the trained pairs.
        pairs = set(self.val.pairs + self.test.pairs) - set(everything.pairs)
        listed = Split((), (), tuple(sorted(pairs)))
        return replace(self, train=everything, val=listed, test=Split((), (), ()), dealt=(), gaps={})

    def rows(self) -> dict[str, tuple[Pair, str]]:
        """Each image's label, and the name of its split."""
        parts = [*((name, self.split(name)) for name in SPLITS), *self.gaps.items()]
        return {
            image: (label, name) for name, part in parts for image, label in zip(part.images, part.labels, strict=True)
        }

    def mapped(self, change: Callable[[Split], Split]) -> "Dataset":
        """With a ``change`` made to every split."""
        train, val, test = (change(self.split(name)) for name in SPLITS)
        return replace(self, train=train, val=val, test=test, gaps={n: change(part) for n, part in self.gaps.items()})

    @property
    def reads_files(self) -> bool:
        return self.input == "image" and self.train.features is None

    def inputs(self, split: Split) -> Sequence[Path] | Sequence[str]:
        """What an encoder takes, for a ``split`` that has no features."""
        return self.paths(split) if self.input == "image" else split.images

    def paths(self, split: Split) -> list[Path]:
        """The image files of a ``split``, in its order."""
        return [self.locate(name) for name in split.images]

    def locate(self, name: str) -> Path:
        return self.moved.get(name) or self.image_folder / self.name_on_disk(name)

    def name_on_disk(self, name: str) -> str:
        """MIT-States' archive has spaces in its folders' names where the metadata has underscores."""
        folder, slash, file = name.rpartition("/")
        spaced = folder.replace("_", " ") + slash + file
        is_spaced = spaced != name and not (self.image_folder / name).exists() and (self.image_folder / spaced).exists()
        return spaced if is_spaced else name


def _pairs_of(labels: Iterable[Pair], separator: str | None) -> tuple[Pair, ...]:
    return tuple(sorted({pair for label in set(labels) for pair in pairs_in(label, separator)}))
