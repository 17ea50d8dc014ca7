"""A benchmark or a table of labels as PyTorch data sets, for a training loop of your own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.data.dataset import Dataset as Splits
from cocge_pyg.data.dataset import Split
from cocge_pyg.data.demo import draw_demo
from cocge_pyg.data.sources import DataSource
from cocge_pyg.evaluation.of_run import RunOnData
from cocge_pyg.inference.answering import candidates_for
from cocge_pyg.pixels.reading import load_image
from cocge_pyg.tasks.inputs import check_images_exist, split_inputs
from cocge_pyg.tasks.preparation import configured_encoder, read_words
from cocge_pyg.tasks.reading import open_dataset
from cocge_pyg.training.run import default_preset
from cocge_pyg.utils.choices import World
from cocge_pyg.utils.devices import choose_device
from cocge_pyg.utils.distributed import Team

__all__ = ["FeatureDataset", "ImageDataset", "Split", "Splits", "draw_demo", "load_splits", "load_word_vectors"]


def load_splits(data: DataSource, config: Config | None = None) -> Splits:
    """Read the labels, and split them as training would. Whatever takes ``data`` also takes the result.

    Args:
        data: A table of labels or a pandas frame, a folder of labelled folders, or a benchmark's folder.
        config: Its ``columns``, ``features`` and seeds are used. By default it is what ``cocge train`` would take.
    """
    return open_dataset(data, _or_default(config, data))


def load_word_vectors(data: DataSource, config: Config | None = None) -> tuple[Tensor, Tensor]:
    """The states' vectors ``[S, F]`` and the objects' ``[O, F]``, as a model's constructor takes them.

    The vectors of any further factors follow the objects'.

    Args:
        data: As for :func:`load_splits`.
        config: Its ``words`` and ``aliases`` say where the vectors come from.
    """
    config = _or_default(config, data)
    splits = open_dataset(data, config)
    space = splits.space(config.world)
    states, objects = read_words(splits, space, config)[0].tensor_split([len(space.states)])
    return states, objects


class _LabelledSplit(torch.utils.data.Dataset[tuple[Any, Tensor]]):
    def _describe(self, splits: Splits, split: Split, space: CompositionSpace, world: World) -> None:
        self.space, self.labels, self.paths = space, splits.encoded(split, space), splits.paths(split)
        is_unbounded = world == "open" and space.shape[2:]
        self.candidates = None if is_unbounded else candidates_for(space, split, world).mask()

    def __len__(self) -> int:
        return len(self.labels)


class ImageDataset(_LabelledSplit):
    """One split as a ``torch.utils.data.Dataset``. An item is an image and the id of its pair.

    Args:
        data: As for :func:`load_splits`.
        split: ``train``, ``val`` or ``test``.
        config: As for :func:`load_splits`; its ``world`` decides the space.
        transform: Applied to each upright RGB Pillow image, as in torchvision. A ``DataLoader`` needs one that gives
            tensors of one size.

    Attributes:
        space: The names and the pairs. It is the same for the three splits.
        labels: ``[N]`` pair ids. If any label has a gap or several names, they are ``[N, F, M]``: the indices of each
            factor's true names, filled up with -1.
        candidates: ``[S * O]`` bool, the pairs that compete when this split is evaluated. With three or more
            factors in the open world it is ``None``, since all compete.
        paths: The image files.
    """

    def __init__(
        self,
        data: DataSource,
        split: str = "train",
        config: Config | None = None,
        *,
        transform: Callable[[Image.Image], Any] | None = None,
    ) -> None:
        config = _or_default(config, data)
        splits = open_dataset(data, config)
        check_images_exist(splits, [part := splits.split(split)])
        self._describe(splits, part, splits.space(config.world), config.world)
        self.transform = transform

    def __getitem__(self, index: int) -> tuple[Any, Tensor]:
        image = load_image(self.paths[index])
        return image if self.transform is None else self.transform(image), self.labels[index]


class FeatureDataset(_LabelledSplit):
    """One split as a ``torch.utils.data.Dataset``. An item is a frozen backbone's features and the id of their pair.

    The features are those that training uses. They come from the same cache, and are extracted if it lacks them.

    Args:
        data: As for :func:`load_splits`.
        split: ``train``, ``val`` or ``test``.
        config: As for :func:`load_splits`; it also names the backbone, the world and the device that extracts.
        progress: Whether to show a progress bar while features are extracted.

    Attributes:
        features: ``[N, F]``, on the CPU.
        space, labels, candidates, paths: As in :class:`ImageDataset`.
    """

    def __init__(
        self, data: DataSource, split: str = "train", config: Config | None = None, *, progress: bool = False
    ) -> None:
        config = _or_default(config, data).frozen()
        splits, team = open_dataset(data, config), Team(device=choose_device(config.device))
        self._describe(splits, part := splits.split(split), splits.space(config.world), config.world)
        check_images_exist(splits, [part])
        encoder = configured_encoder(config, part.features).to(team.device)
        self.features = split_inputs(splits, part, encoder, config, team, progress).all_features().cpu()

    @classmethod
    def of_run(
        cls,
        run: str | Path,
        split: str = "test",
        *,
        data: str | Path | Splits | None = None,
        world: World | None = None,
        device: str = "auto",
    ) -> "FeatureDataset":
        """A split as the run's model that saw only ``train`` sees it: through its backbone, and with its pair ids.

        Args:
            run: A folder that training wrote.
            split: ``train``, ``val`` or ``test``.
            data: Where the run's data is now, or other splits whose states and objects the run knows.
            world: Which pairs are candidates; by default those of the training world.
            device: Where features are extracted.
        """
        job = RunOnData.of(run, data, Team(device=choose_device(device)), False, world=world, hard_mask=False)
        made = cls.__new__(cls)
        made.features = job.features(split).cpu()
        made._describe(job.dataset, job.dataset.split(split), job.model.space, job.config.world)
        return made

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.features[index], self.labels[index]


def _or_default(config: Config | None, data: DataSource) -> Config:
    return Config.create(default_preset(data)) if config is None else config
