"""A paired bootstrap of the AUC, which draws whole photos, since the crops of one photo are not independent."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean

import pandas as pd
import torch
from torch import Tensor

from cocge_pyg import CompositionMetric
from cocge_pyg.datasets import FeatureDataset
from cocge_pyg.models import CompositionModel

_PAIRS_AT_ONCE = 512


class Outcomes:
    """All that the top-1 protocol needs of a model on a split, so that any sample of its rows is quick to score.

    The four columns are the best seen pair, any other seen pair, the best unseen pair, and any other unseen pair.
    Any of an image's true pairs is right.
    """

    @torch.no_grad()
    def __init__(
        self, model: CompositionModel, data: FeatureDataset, seen: Tensor | None = None, allowed: Tensor | None = None
    ) -> None:
        """Masks ``[S * O]`` of the pairs that count as seen, by default the model's, and of those a hard mask left."""
        seen = data.space.seen_mask if seen is None else seen
        candidates = data.space.pair_ids if data.candidates is None else data.candidates.nonzero()[:, 0]
        candidates, true = candidates if allowed is None else candidates[allowed[candidates]], true_ids(data)
        is_seen = (seen[true] & (true >= 0)).any(dim=1)
        self.scores, is_best = torch.full((len(data), 4), -math.inf), torch.zeros(len(data), dtype=torch.bool)
        score = model.scorer(data.features)
        for column, ids in (0, candidates[seen[candidates]]), (2, candidates[~seen[candidates]]):
            if len(ids):
                self.scores[:, column], best = _best_pairs(score, ids, len(data))
                is_best |= (best[:, None] == true).any(dim=1) & (is_seen == (column == 0))
        self.target = 2 * ~is_seen + ~is_best

    def auc(self, rows: Tensor) -> float:
        metric = CompositionMetric(torch.tensor([True, True, False, False]))
        metric.update(self.scores[rows], self.target[rows])
        return metric.compute().auc or 0.0

    def accuracy(self, bias: float) -> float:
        """Top-1 in percent, with ``bias`` added to the unseen pairs."""
        answers = (self.scores + torch.tensor([0, 0, bias, bias])).argmax(dim=1)
        return 100 * float((answers == self.target).double().mean())


def _best_pairs(score: Callable[[Tensor], Tensor], ids: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each of ``count`` samples' best score among the pairs ``ids``, and that pair."""
    peak, best = torch.full((count,), -math.inf), torch.full((count,), int(ids[0]))
    for block in ids.split(_PAIRS_AT_ONCE):
        scores = score(block)
        rows = scores.amax(dim=1) > peak  # Few, after the first blocks; and the place costs more than the value.
        peak[rows], places = scores[rows].max(dim=1)
        best[rows] = block[places]
    return peak, best


def true_ids(data: FeatureDataset) -> Tensor:
    """``[N, M]``: the ids of each sample's true pairs, filled up with -1."""
    if data.labels.dim() == 1:
        return data.labels[:, None]
    states, objects = data.labels[:, 0, :, None], data.labels[:, 1, None]
    return (states * len(data.space.objects) + objects).masked_fill((states < 0) | (objects < 0), -1).flatten(1)


def photos_of(table: Path, images: Sequence[Path]) -> list[str]:
    """The table's group for each of the ``images``; without that column, each image is a photo of its own."""
    if table.is_dir():
        return [*map(str, images)]
    labels = pd.read_csv(table, dtype=str, keep_default_na=False)
    paths = [(table.parent / image).resolve() for image in labels["image"]]
    photo = dict(zip(paths, labels.get("group", labels["image"]), strict=True))
    return [photo[path.resolve()] for path in images]


def resamples(photos: Sequence[str], count: int) -> list[Tensor]:
    """Rows for each of ``count`` draws, with replacement, of as many photos as there are."""
    number = {photo: index for index, photo in enumerate(dict.fromkeys(photos))}
    of_row, generator = torch.tensor([number[photo] for photo in photos]), torch.Generator().manual_seed(0)
    draws = torch.randint(len(number), (count, len(number)), generator=generator)
    return [torch.repeat_interleave(draw.bincount(minlength=len(number))[of_row]) for draw in draws]


def resampled_aucs(seeds: Sequence[Outcomes], samples: Sequence[Tensor]) -> Tensor:
    """The mean over the seeds, for each sample."""
    return torch.tensor([mean(seed.auc(rows) for seed in seeds) for rows in samples])


def interval(differences: Tensor) -> str:
    """The middle 95%."""
    low, high = differences.quantile(torch.tensor([0.025, 0.975])).tolist()
    return f"{low:+.2f} to {high:+.2f}"
