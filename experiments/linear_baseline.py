"""A logistic regression for each factor, on standardised features. Their logits add up to a pair's score."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from runner import World
from torch import Tensor

from cocge_pyg import CompositionMetric, Metrics
from cocge_pyg.datasets import FeatureDataset

PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1)


def logistic_regression(features: Tensor, target: Tensor, penalty: float) -> Callable[[Tensor], Tensor]:
    mean, deviation = features.mean(dim=0), features.std(dim=0).clamp(min=1e-6)
    standardised, layer = (features - mean) / deviation, torch.nn.Linear(features.shape[1], int(target.max()) + 1)
    for weight in layer.parameters():
        torch.nn.init.zeros_(weight)
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(layer(standardised), target) + penalty / 2 * layer.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return lambda inputs: layer((inputs - mean) / deviation).detach()


class LinearClassifiers:
    """On a run's features and split, with the penalty that has the best open-world validation AUC."""

    def __init__(self, run: Path) -> None:
        self._split = cache(lambda split, world: FeatureDataset.of_run(run, split, world=world))
        training = FeatureDataset.of_run(run, "train")
        labels = training.labels
        names = training.space.factorize(labels) if labels.dim() == 1 else labels[:, :, 0].T
        fits = [
            [logistic_regression(training.features[own >= 0], own[own >= 0], penalty) for own in names]
            for penalty in PENALTIES
        ]
        self.heads = max(fits, key=lambda heads: self._measure(heads, "val", "open").criterion)

    def evaluate(self, split: str, world: World) -> Metrics:
        return self._measure(self.heads, split, world)

    def accuracy(self, split: str) -> float:
        """How often all classifiers are right, in percent."""
        data = self._split(split, "open")
        names = zip(self.heads, data.space.factorize(data.labels), strict=True)
        right = torch.stack([head(data.features).argmax(dim=1) == true for head, true in names])
        return 100 * float(right.all(dim=0).double().mean())

    def _measure(self, heads: list[Callable[[Tensor], Tensor]], split: str, world: World) -> Metrics:
        data = self._split(split, world)
        logits, metric = [head(data.features) for head in heads], CompositionMetric(data.space, data.candidates)

        def scores(ids: Tensor) -> Tensor:
            first, *others = (part[:, names] for part, names in zip(logits, data.space.factorize(ids), strict=True))
            return sum(others, first)

        metric.update_from(scores, data.labels)
        return metric.compute()
