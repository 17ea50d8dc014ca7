"""What the other rows say about each row's label: logistic regressions that never see the row that they judge."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.utils.seeding import seeded

_COMPONENTS = 512
_MOST_ROWS = 4096
_PENALTY = 150.0
_STEPS = 40


def deal_folds(groups: Sequence[object], count: int, seed: int) -> Tensor:
    """A fold ``[N]`` for each row. Rows of one group share theirs, or they would vouch for each other's label."""
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    order = torch.randperm(len(numbers), generator=torch.Generator().manual_seed(seed))
    return order[[numbers[group] for group in groups]] % count


def components(features: Tensor) -> Tensor:
    """The standardised features' leading directions. No label is used. Shapes: ``[N, F]`` -> ``[N, K]``."""
    scale, mean = torch.std_mean(features, dim=0, correction=0)
    standard = (features - mean) / scale.where(scale > 0, 1)
    with seeded(0, torch.device("cpu")):
        sample = standard[torch.randperm(len(standard))[:_MOST_ROWS]]
        _, _, directions = torch.svd_lowrank(sample, q=min(_COMPONENTS, *sample.shape), niter=2)
    projected = standard @ directions
    return projected / (projected.square().mean().sqrt() or 1)


def out_of_fold(inputs: Tensor, labels: Tensor, folds: Tensor) -> Tensor:
    """Log probabilities ``[N, C]`` of the classes, for each row from the other folds' ``inputs`` and ``labels [N]``.

    A class that those folds lack, as they do a misspelt name, is taken to be as likely as one row in N.
    """
    result = torch.full((len(labels), int(labels.max()) + 1), -math.log(len(labels)))
    for fold in folds.unique():
        judged = folds == fold
        classes, targets = labels[~judged].unique(return_inverse=True)
        weight, bias = _logistic_regression(inputs[~judged], targets)
        result[judged.nonzero(), classes] = F.linear(inputs[judged], weight, bias).log_softmax(dim=1)
    return result.log_softmax(dim=1)


@torch.enable_grad()
def _logistic_regression(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    bias = torch.bincount(targets).float().log().requires_grad_()
    weight = torch.zeros(len(bias), inputs.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=_STEPS, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = F.cross_entropy(F.linear(inputs, weight, bias), targets, reduction="sum")
        value = (total + _PENALTY / 2 * weight.square().sum()) / len(targets)
        value.backward()
        return value

    optimizer.step(loss)
    return weight.detach(), bias.detach()
