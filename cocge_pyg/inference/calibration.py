"""From scores to probabilities: a softmax of (score + bias on unseen pairs) / temperature."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from cocge_pyg.models import CompositionModel
from cocge_pyg.nn.embedder import Scorer

_BLOCK_SCORES = 2**20
_FIT_SCORES = 2**22


def biased_scorer(model: CompositionModel, features: Tensor, bias: float) -> Scorer:
    """In float64, where the bias that means "unseen only" leaves small differences intact."""
    score = model.scorer(features)
    return lambda ids: score(ids).double() + bias * (~model.seen_mask[ids]).double()


def blocks(ids: Tensor, rows: int) -> Iterator[Tensor]:
    yield from ids.split(max(1, min(8192, _BLOCK_SCORES // max(1, rows))))


@torch.no_grad()
def fit_temperature(
    model: CompositionModel, features: Tensor, labels: Tensor, candidates: Tensor, bias: float
) -> float:
    """The temperature under which the labels are likeliest.

    A large space uses an even sample of at least 256 images. As in Platt scaling, a label is trusted at
    (n + 1) / (n + 2), so that a validation set without a mistake does not make every answer certain.
    """
    ids = candidates.nonzero()[:, 0].to(features.device)
    rows = candidates.to(labels.device)[labels].nonzero()[:, 0]
    rows = rows[:: max(1, len(rows) // max(256, _FIT_SCORES // len(ids)))]
    if len(rows) == 0:
        return 1.0
    score, labels = biased_scorer(model, features[rows], bias), labels[rows]
    true = torch.full((len(rows),), -math.inf, dtype=torch.float64, device=ids.device)
    peak, total, count = true.clone(), torch.zeros_like(true), torch.zeros_like(true)
    for block in blocks(ids, len(rows)):
        scores = score(block)
        true = true.maximum(scores.masked_fill(block != labels[:, None], -math.inf).amax(dim=1))
        peak = peak.maximum(scores.amax(dim=1))
        total, count = total + scores.nan_to_num(neginf=0).sum(dim=1), count + scores.isfinite().sum(dim=1)
    usable = true.isfinite()
    spread = float((peak - total / count)[usable].mean())
    if not spread > 0:
        return 1.0
    target = true.lerp(total / count, 1 / (int(usable.sum()) + 2)) - peak
    centre, reach = spread / 16, 256.0
    for _ in range(3):  # The loss has one minimum, so each grid can close in on the last one's best point.
        grid = [centre * reach ** (step / 4) for step in range(-4, 5)]
        sums = true.new_zeros(len(grid), len(rows))
        for block in blocks(ids, len(rows)):
            below = (score(block) - peak[:, None]).float()
            sums += torch.stack([(below / value).clamp_(min=-60).exp_().sum(dim=1) for value in grid])
        losses = (sums.log() - target / sums.new_tensor(grid)[:, None])[:, usable].mean(dim=1)
        centre, reach = grid[int(losses.argmin())], reach**0.25
    return centre
