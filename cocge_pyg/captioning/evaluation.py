"""How good a run's captions are, and whether they tell an image from its look-alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg._utils.distributed import choose_device
from cocge_pyg.captioning.checkpoint import IMAGES_AT_ONCE, CaptionCheckpoint
from cocge_pyg.captioning.judge import Judge
from cocge_pyg.captioning.metrics import caption_metrics, check_tools
from cocge_pyg.captioning.runs import CaptionFolder
from cocge_pyg.captioning.tokens import Words
from cocge_pyg.errors import CocgeError

_HARD_SHARE = 0.2


@dataclass(frozen=True)
class ImagePair:
    """An image with its generated ``caption``, and the image that is nearest to it."""

    image: Path
    distractor: Path
    hard: bool
    caption: str
    caption_before_tuning: str


@dataclass(frozen=True)
class CaptionEvaluation:
    """``figures`` are for the generated captions; ``references`` has the accuracies of the data's own."""

    split: str
    figures: dict[str, float]
    references: dict[str, float]
    pairs: tuple[ImagePair, ...]


def evaluate_captions(
    run: str | Path,
    *,
    split: str = "test",
    images: str | Path | None = None,
    pairs_from: str | Path | None = None,
    beam: int | None = None,
    meteor: bool = False,
    spice: bool = False,
    device: str = "auto",
    progress: bool = False,
) -> CaptionEvaluation:
    """Evaluate a finished run.

    Args:
        images: Where the run's images are now, if they have moved.
        pairs_from: The run that decides the pairs of images. Give the same one for all the runs that you compare.
        split: ``train``, ``val`` or ``test``.
        beam: How many captions the beam search keeps.
        meteor, spice: Whether to add those two figures, which need Java.
        device: ``auto``, ``cpu``, ``cuda`` or a card such as ``cuda:1``.
        progress: Whether to show a progress bar.
    """
    check_tools(meteor=meteor, spice=spice)
    task = PairTask(run, split, images, pairs_from, beam, device, progress)
    networks, part = task.networks, task.split
    own = torch.arange(len(part))
    references = networks.vocabulary.encode(part.all_captions, networks.config.max_words)
    return CaptionEvaluation(
        split=split,
        figures=caption_metrics(task.captions, part, meteor=meteor, spice=spice) | task.accuracies(task.tokens, own),
        references=task.accuracies(references, own.repeat_interleave(torch.tensor(part.counts))),
        pairs=task.pairs(),
    )


class PairTask:
    """A split's images, each with the run's caption and a distractor."""

    def __init__(
        self,
        run: str | Path,
        split: str,
        images: str | Path | None,
        pairs_from: str | Path | None,
        beam: int | None,
        device: str,
        progress: bool,
    ) -> None:
        data, place = CaptionFolder(run).data(images), choose_device(device)
        self.split, self.paths = data.split(split), data.paths(split)
        if len(self.split) < 2:
            raise CocgeError(f"{run} has fewer than two {split} images. Choose another --split.")
        self.networks = CaptionCheckpoint.load(run).to(place)
        beam = self.networks.config.updated(**({} if beam is None else {"beam": beam})).beam
        self.features = self.networks.backbone.cached_features(self.paths, progress)
        self.tokens = self.networks.captions(self.features, beam=beam)
        self.captions = self.networks.vocabulary.decode(self.tokens)
        self.earlier = self.networks.vocabulary.decode(self.networks.captions(self.features, before_tuning=True))
        features, captions = self.features, self.earlier
        if pairs_from is not None:
            other = CaptionCheckpoint.load(pairs_from).to(place)
            features = other.backbone.cached_features(self.paths, progress)
            captions = other.vocabulary.decode(other.captions(features, before_tuning=True))
        self.distractors = nearest_others(features[:, 0])
        self.hard = hard_pairs(captions, self.distractors)

    def pairs(self) -> tuple[ImagePair, ...]:
        rows = zip(self.paths, self.distractors.tolist(), self.hard.tolist(), self.captions, self.earlier, strict=True)
        return tuple(
            ImagePair(path, self.paths[other], hard, *map(" ".join, texts)) for path, other, hard, *texts in rows
        )

    def accuracies(self, captions: Tensor, owner: Tensor) -> dict[str, float]:
        """By both judges, on all pairs and on the hard ones, for ``captions [M, T]`` of the images ``owner [M]``."""
        figures: dict[str, float] = {}
        for name, judge in ("accuracy", self.networks.judge), ("second_accuracy", self.networks.second_judge):
            wins = self._wins(judge, captions, owner)
            figures |= {name: 100 * float(wins.mean()), f"{name}_hard": 100 * float(wins[self.hard[owner]].mean())}
        return figures

    @torch.no_grad()
    def _wins(self, judge: Judge, captions: Tensor, owner: Tensor) -> Tensor:
        parts = self.features.split(IMAGES_AT_ONCE)
        images = torch.cat([judge.embed_images(self.networks.standardised(part)) for part in parts])
        texts = torch.cat([judge.embed_captions(part.to(images.device)) for part in captions.split(IMAGES_AT_ONCE)])
        return (((images[owner] - images[self.distractors[owner]]) * texts).sum(dim=1) > 0).double().cpu()


def nearest_others(features: Tensor) -> Tensor:
    """``[N, F]`` -> ``[N]``: each row's nearest other row."""
    return torch.cat(
        [
            torch.cdist(features[rows], features).scatter(1, rows[:, None], math.inf).argmin(dim=1)
            for rows in torch.arange(len(features)).split(1024)
        ]
    )


def hard_pairs(captions: Sequence[Words], distractors: Tensor) -> Tensor:
    """``[N]`` bool: the fifth of the pairs whose two captions share the most words, by intersection over union."""
    sets = [set(caption) for caption in captions]
    others = [sets[row] for row in distractors.tolist()]
    overlap = torch.tensor([len(a & b) / max(1, len(a | b)) for a, b in zip(sets, others, strict=True)])
    chosen = overlap.argsort(descending=True, stable=True)[: math.ceil(_HARD_SHARE * len(sets))]
    return torch.zeros(len(sets), dtype=torch.bool).index_fill(0, chosen, True)
