"""Two logistic regressions on standardised features, whose logits add up to a pair's score."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg import CompositionMetric, Metrics
from cocge_pyg.data.dataset import World
from cocge_pyg.evaluation.of_run import RunOnData
from cocge_pyg.inference.answering import candidate_mask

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


class TwoClassifiers:
    """On a run's features and split, with the penalty that has the best open-world validation AUC."""

    def __init__(self, job: RunOnData) -> None:
        self.job, (features, labels, _) = job, job.task("train")
        sides = job.model.space.factorize(labels)
        fits = [[logistic_regression(features, side, penalty) for side in sides] for penalty in PENALTIES]
        self.heads = max(fits, key=lambda heads: self._measure(heads, "val", "open").criterion)

    def evaluate(self, split: str, world: World) -> Metrics:
        return self._measure(self.heads, split, world)

    def _measure(self, heads: list[Callable[[Tensor], Tensor]], split: str, world: World) -> Metrics:
        space, (inputs, target, _) = self.job.model.space, self.job.task(split)
        metric = CompositionMetric(space, candidate_mask(space, self.job.dataset.split(split), world))
        metric.update((heads[0](inputs)[:, :, None] + heads[1](inputs)[:, None]).flatten(1), target)
        return metric.compute()
