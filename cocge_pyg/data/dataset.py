"""Labelled images in three splits, whatever they were read from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from torch import Tensor

from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.space import CompositionSpace, Pair

World = Literal["open", "closed"]
SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Split:
    """The training, validation or test images.

    Attributes:
        images: Names, relative to the data set's image folder.
        labels: One for each image.
        pairs: The split's listed pairs, which may include some without an image.
        features: ``[N, F]``, where they were given in place of image files.
    """

    images: tuple[str, ...]
    labels: tuple[Pair, ...]
    pairs: tuple[Pair, ...]
    features: Tensor | None = None

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Dataset:
    """``source`` is what it was read from, and what a run records in order to find it again."""

    source: Path
    image_folder: Path
    train: Split
    val: Split
    test: Split

    def split(self, name: str) -> Split:
        if name not in SPLITS:
            raise CocgeError(unknown("split", name, SPLITS))
        split: Split = getattr(self, name)
        return split

    def space(self, world: World) -> CompositionSpace:
        """The open world's depends on the training pairs alone."""
        return CompositionSpace.from_pairs(
            self.train.pairs, None if world == "open" else self.val.pairs + self.test.pairs
        )

    def paths(self, split: Split) -> list[Path]:
        return [self.locate(name) for name in split.images]

    def locate(self, name: str) -> Path:
        path = self.image_folder / name
        if not path.exists():  # MIT-States' archive has spaces in its folders' names where the metadata has "_".
            folder, _, file = name.rpartition("/")
            if (spaced := self.image_folder / folder.replace("_", " ") / file).exists():
                return spaced
        return path
