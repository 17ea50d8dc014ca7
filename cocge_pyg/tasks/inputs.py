"""Feed a split to a model: frozen features, or images through a backbone that learns."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from cocge_pyg.config.settings import Config
from cocge_pyg.data.dataset import Dataset, Split
from cocge_pyg.data.images import check_images, pixel_batches
from cocge_pyg.encoders import Backbone, Encoder
from cocge_pyg.encoders.blocks import LastBlocks
from cocge_pyg.encoders.features import BATCH_SIZE, extract_features
from cocge_pyg.encoders.tokens import TokenCache
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.nn.execution import device_memory
from cocge_pyg.tasks.token_inputs import TokenInputs
from cocge_pyg.utils.distributed import Team
from cocge_pyg.utils.seeding import seeded

_ROWS_AT_ONCE = 8192


class Inputs(Protocol):
    def batches(self, rows: Sequence[Tensor], seed: int) -> Iterator[Tensor]:
        """Training features ``[B, F]`` for each batch of row numbers."""

    def all_features(self) -> Tensor:
        """Evaluation features ``[N, F]``."""

    def fixed_features(self) -> Tensor | None:
        """The same, if training does not change them, so that a model may standardise by them."""


class FrozenInputs:
    """Features that would take over half of a GPU stay where they are, and go there batch by batch."""

    def __init__(self, features: Tensor, team: Team) -> None:
        fits = 2 * features.nbytes <= device_memory(team.device)
        self.features, self.device = features.to(team.device) if fits else features, team.device

    def batches(self, rows: Sequence[Tensor], seed: int) -> Iterator[Tensor]:
        for batch in torch.cat(list(rows)).to(self.features.device).split([len(batch) for batch in rows]):
            yield self.features[batch].to(self.device)

    def all_features(self) -> Tensor:
        return self.features

    def fixed_features(self) -> Tensor:
        return self.all_features()

    @torch.no_grad()
    def mapped(self, change: Callable[[Tensor], Tensor]) -> "FrozenInputs":
        """With a ``change`` of each row, unless that returns its argument."""
        if change(first := self.features[:1].to(self.device)) is first:
            return self
        blocks = (change(block.to(self.device)).to(block.device) for block in self.features.split(_ROWS_AT_ONCE))
        return FrozenInputs(torch.cat(list(blocks)), Team(device=self.device))


class ImageInputs:
    """A team's processes each run the backbone on their part of a batch, and all get the whole batch's features."""

    def __init__(self, paths: Sequence[Path], backbone: Backbone, config: Config, team: Team) -> None:
        self.paths, self.backbone, self.team = paths, backbone, team
        self.min_area, self.half_dtype = config.min_crop_area, config.execution().half_dtype

    def batches(self, rows: Sequence[Tensor], seed: int) -> Iterator[Tensor]:
        device = self.team.device
        mine = ([(self.paths[row], seed + row) for row in self.team.share(batch.tolist())] for batch in rows)
        decoded = pixel_batches(mine, self.backbone.preprocessing, min_area=self.min_area)
        for step, (batch, pixels) in enumerate(zip(rows, decoded, strict=True)):
            if device.type == "cuda":
                pixels = pixels.pin_memory().to(device, non_blocking=True)
            # The backbone's own dropout must not put the processes' generators out of step for the model's.
            with (
                seeded(seed + step * self.team.size + self.team.rank + 1, device),
                torch.autocast(device.type, self.half_dtype, enabled=self.half_dtype is not None),
            ):
                features = self.backbone(pixels).float()
            yield self.team.interleave(features, len(batch))

    def all_features(self) -> Tensor:
        rows = [
            row for batch in self.team.share(torch.arange(len(self.paths)).split(BATCH_SIZE)) for row in batch.tolist()
        ]
        features = torch.zeros(len(self.paths), self.backbone.width)
        features[rows] = extract_features(self.backbone, [self.paths[row] for row in rows])
        self.team.sum_([features])
        return features.to(self.team.device)

    def fixed_features(self) -> None:
        return None

    def sample(self, most: int) -> "ImageInputs":
        """Up to ``most`` of the images, evenly spaced."""
        part = copy(self)
        part.paths = self.paths[:: 1 + (len(self.paths) - 1) // most]
        return part


def check_images_exist(dataset: Dataset, splits: Sequence[Split]) -> None:
    """The quick check, before anything is downloaded or decoded."""
    if not dataset.reads_files:
        return
    if not dataset.image_folder.is_dir():
        files = sorted(dataset.folder.glob("*_featurers.t7"))
        cure = f"give --features {files[0]}" if files else "give the data's new place, or a file with --features"
        raise CocgeError(f"{dataset.image_folder} is missing. Put the images there, or {cure}.")
    if missing := [path for split in splits for path in dataset.paths(split) if not path.is_file()]:
        raise CocgeError(f"Missing images: {listing(missing)}. Restore them, or remove them from the labels.")


def fill_caches(dataset: Dataset, encoder: Encoder, config: Config, team: Team, progress: bool) -> None:
    """For all splits in one go: there is one estimate of the time, and a corrupt test image shows before training."""
    splits = [split for split in (dataset.train, dataset.val, dataset.test) if len(split) and split.features is None]
    if isinstance(encoder, Backbone) and config.finetune:
        check_images(dataset.paths(dataset.test))
    elif isinstance(encoder, Backbone) and config.tune_blocks and splits:  # This also gives the frozen features.
        paths = [path for split in splits for path in dataset.paths(split)]
        TokenCache(LastBlocks(encoder, config.tune_blocks)).get(paths, progress=progress, team=team)
    elif len(splits) > 1:
        encoder.encode([each for split in splits for each in dataset.inputs(split)], progress=progress, team=team)


def split_inputs(
    dataset: Dataset, split: Split, encoder: Encoder, config: Config, team: Team, progress: bool
) -> Inputs:
    if split.features is not None:
        return FrozenInputs(split.features, team)
    if not (isinstance(encoder, Backbone) and (config.finetune or config.tune_blocks)):
        return FrozenInputs(encoder.encode(dataset.inputs(split), progress=progress, team=team), team)
    paths = dataset.paths(split)
    if config.finetune:
        check_images(paths)
        return ImageInputs(paths, encoder, config, team)
    blocks = LastBlocks(encoder, config.tune_blocks)
    return TokenInputs(TokenCache(blocks).get(paths, progress=progress, team=team), blocks, config, team)
