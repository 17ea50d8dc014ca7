"""How sure an answer must be to reach an accuracy, by a model's answers to samples that it had not learnt."""

import math
from dataclasses import dataclass

from torch import Tensor

from cocge_pyg.errors import CocgeError


@dataclass(frozen=True)
class Threshold:
    """What it takes for one factor's answers to reach an accuracy.

    Attributes:
        probability: The least that a name must have. It is infinite if no answer is reliable enough.
        share: Of the held-out samples, from 0 to 1, that would get an answer.
    """

    probability: float
    share: float


def thresholds_for(held_out: Tensor | None, accuracy: float) -> list[Threshold]:
    """From ``held_out [N, factors, 2]``: the probability of each sample's best name, and whether that was right."""
    if not 0 < accuracy < 1:
        raise CocgeError(f"The least accuracy is {accuracy}. Give a number between 0 and 1, such as 0.95.")
    if held_out is None:
        raise CocgeError(
            "This model holds no answers to held-out labels, so no accuracy can be promised. Train on labels of your "
            "own; for a run of an earlier release, repeat its train command with --resume."
        )
    return [_threshold(factor[:, 0], factor[:, 1], accuracy) for factor in held_out.cpu().double().unbind(dim=1)]


def _threshold(probabilities: Tensor, is_right: Tensor, accuracy: float) -> Threshold:
    values, places, sizes = probabilities.neg().unique(return_inverse=True, return_counts=True)
    counts, hits = sizes.cumsum(0), is_right.new_zeros(len(values)).index_add_(0, places, is_right).cumsum(0)
    # One standard error under the measured accuracy, by Wilson: the lowest threshold that passes is also the luckiest.
    cautious = (hits + 0.5 - (hits * (1 - hits / counts) + 0.25).sqrt()) / (counts + 1)
    if not len(passing := (cautious >= accuracy).nonzero()):
        return Threshold(math.inf, 0)
    return Threshold(-float(values[last := int(passing[-1])]), int(counts[last]) / len(probabilities))
