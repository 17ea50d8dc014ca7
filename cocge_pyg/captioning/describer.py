"""Caption one's own photos."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg.captioning.checkpoint import CaptionCheckpoint
from cocge_pyg.captioning.decoding import FAULT_COST
from cocge_pyg.data.images import expand_images
from cocge_pyg.encoders.features import BATCH_SIZE, extract_features
from cocge_pyg.utils.devices import choose_device

_CANDIDATES = 20


@dataclass(frozen=True)
class Description:
    """An unreadable image has no ``caption``, and an ``error``."""

    image: Path
    caption: str | None
    error: str | None = None


class Describer:
    """A finished run, or its ``model.safetensors``, ready to caption. Nothing is downloaded."""

    def __init__(self, checkpoint: CaptionCheckpoint, *, device: str = "auto") -> None:
        self._networks = checkpoint.to(choose_device(device))

    @classmethod
    def load(cls, run: str | Path, *, device: str = "auto") -> "Describer":
        """From a run folder or its model file."""
        return cls(CaptionCheckpoint.load(run), device=device)

    def describe(
        self, images: str | Path | Iterable[str | Path], *, against: str | Path | None = None, beam: int | None = None
    ) -> list[Description]:
        """Caption image files, and the images in folders.

        Args:
            against: Another image. Of the beam's captions, the one is chosen that the judge finds to fit best,
                compared with how it fits this one.
            beam: The search's width; by default the run's, or 20 with ``against``.
        """
        return list(self.stream(images, against=against, beam=beam))

    def stream(
        self, images: str | Path | Iterable[str | Path], *, against: str | Path | None = None, beam: int | None = None
    ) -> Iterator[Description]:
        """As :meth:`describe`, one at a time, in memory that does not grow."""
        networks, paths = self._networks, expand_images(images)
        other = None if against is None else extract_features(networks.backbone, [Path(against)])
        usual = networks.config.beam if other is None else _CANDIDATES
        width = networks.config.updated(beam=usual if beam is None else beam).beam

        def captions(features: Tensor) -> Iterator[str]:
            tokens = networks.captions(features, beam=width) if other is None else self._telling(features, other, width)
            yield from map(" ".join, networks.vocabulary.decode(tokens))

        def descriptions() -> Iterator[Description]:
            while batch := list(islice(paths, BATCH_SIZE)):
                features, errors = networks.backbone.read(batch, 0)
                texts = captions(features)
                for at, path in enumerate(batch):
                    yield Description(path, None if at in errors else next(texts), errors.get(at))

        return descriptions()

    @torch.no_grad()
    def _telling(self, features: Tensor, other: Tensor, width: int) -> Tensor:
        networks = self._networks
        inputs, judge = networks.standardised(features), networks.judge
        found, scores = networks.search(inputs, width, width)
        texts = judge.embed_captions(found.flatten(0, 1)).unflatten(0, scores.shape)
        contrast = judge.embed_images(inputs) - judge.embed_images(networks.standardised(other))
        contrast *= contrast.norm(dim=1, keepdim=True) > 1e-4  # Against itself, an image gets its likeliest caption.
        is_faulty = scores < scores[:, :1] - FAULT_COST / 2
        gains = (texts * contrast[:, None]).sum(dim=2).masked_fill(is_faulty, -math.inf)
        return found[torch.arange(len(found), device=found.device), gains.argmax(dim=1)]
