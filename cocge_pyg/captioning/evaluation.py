"""How good a run's captions are, and whether they tell an image from its look-alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from cocge_pyg.captioning.checkpoint import IMAGES_AT_ONCE, CaptionCheckpoint
from cocge_pyg.captioning.judge import Judge
from cocge_pyg.captioning.look_alikes import nearest_others
from cocge_pyg.captioning.loops import open_words, repeats_a_trigram
from cocge_pyg.captioning.metrics import caption_metrics, check_tools
from cocge_pyg.captioning.runs import CaptionFolder
from cocge_pyg.captioning.tokens import Words
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.devices import choose_device

_HARD_SHARE, _NEIGHBOURS = 0.2, 5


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
    """What was measured on a ``split``.

    Attributes:
        figures: For the generated captions.
        references: The accuracies and the faults of the data's own captions.
        by_image: Each image's part in the accuracies, from 0 to 1, in the order of ``pairs``. Two runs on the same
            images can so be compared with a paired test.
    """

    split: str
    figures: dict[str, float]
    references: dict[str, float]
    pairs: tuple[ImagePair, ...]
    by_image: dict[str, list[float]] = field(default_factory=dict)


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
    owners = own.repeat_interleave(torch.tensor(part.counts))
    wins, figures = task.wins(task.tokens, own), caption_metrics(task.captions, part, meteor=meteor, spice=spice)
    return CaptionEvaluation(
        split=split,
        figures=figures | task.accuracies(wins, own) | task.faults(task.captions),
        references=task.accuracies(task.wins(references, owners), owners) | task.faults(part.all_captions),
        pairs=task.pairs(),
        by_image={name: values.tolist() for name, values in wins.items()},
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
        self._open_words = set(open_words(data.split("train").all_captions))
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
        self.neighbours = nearest_others(features[:, 0], min(_NEIGHBOURS, len(features) - 1))
        self.distractors = self.neighbours[:, 0]
        self.hard = hard_pairs(captions, self.distractors)

    def pairs(self) -> tuple[ImagePair, ...]:
        rows = zip(self.paths, self.distractors.tolist(), self.hard.tolist(), self.captions, self.earlier, strict=True)
        return tuple(
            ImagePair(path, self.paths[other], hard, *map(" ".join, texts)) for path, other, hard, *texts in rows
        )

    def wins(self, captions: Tensor, owner: Tensor) -> dict[str, Tensor]:
        """``[M]`` by each judge, for ``captions [M, T]`` of the images ``owner [M]``."""
        wins: dict[str, Tensor] = {}
        for name, judge in ("accuracy", self.networks.judge), ("second_accuracy", self.networks.second_judge):
            against_each = self._wins(judge, captions, owner)
            wins |= {name: against_each[:, 0], f"{name}_five": against_each.mean(dim=1)}
        return wins

    def accuracies(self, wins: dict[str, Tensor], owner: Tensor) -> dict[str, float]:
        hard = {f"{name}_hard": wins[name][self.hard[owner]] for name in ("accuracy", "second_accuracy")}
        return {name: 100 * float(values.mean()) for name, values in sorted((wins | hard).items())}

    def faults(self, captions: Sequence[Words]) -> dict[str, float]:
        return {
            "repeats": 100 * fmean(map(repeats_a_trigram, captions)),
            "open_endings": 100 * fmean(not self._open_words.isdisjoint(words[-1:]) for words in captions),
        }

    @torch.no_grad()
    def _wins(self, judge: Judge, captions: Tensor, owner: Tensor) -> Tensor:
        """``[M, K]``: whether a caption fits its image better than each of that image's neighbours."""
        parts = self.features.split(IMAGES_AT_ONCE)
        images = torch.cat([judge.embed_images(self.networks.standardised(part)) for part in parts])
        texts = torch.cat([judge.embed_captions(part.to(images.device)) for part in captions.split(IMAGES_AT_ONCE)])
        gaps = [((images[owner] - images[others]) * texts).sum(dim=1) for others in self.neighbours[owner].T]
        return (torch.stack(gaps, dim=1) > 0).double().cpu()


def hard_pairs(captions: Sequence[Words], distractors: Tensor) -> Tensor:
    """``[N]`` bool: the fifth of the pairs whose two captions share the most words, by intersection over union."""
    sets = [set(caption) for caption in captions]
    others = [sets[row] for row in distractors.tolist()]
    overlap = torch.tensor([len(a & b) / max(1, len(a | b)) for a, b in zip(sets, others, strict=True)])
    chosen = overlap.argsort(descending=True, stable=True)[: math.ceil(_HARD_SHARE * len(sets))]
    return torch.zeros(len(sets), dtype=torch.bool).index_fill(0, chosen, True)
