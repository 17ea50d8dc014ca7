"""The accuracy of what ``predict`` really answers. Nothing is chosen on the labels that it is measured with."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cocge_pyg.core.pair_prior import bounded_share
from cocge_pyg.core.space import CompositionSpace, Pair
from cocge_pyg.data.cells import names_in, pairs_in
from cocge_pyg.data.dataset import Split
from cocge_pyg.inference.answers import Prediction
from cocge_pyg.utils.choices import NOUNS, InputKind

CROSS_VALIDATION = "cross-validation"

_Z = NormalDist().inv_cdf(0.975)
_BINS = 10
_NOTABLE_SHARE = 0.15


@dataclass(frozen=True)
class Accuracy:
    """The share of right answers, with Wilson's 95% interval. It is wider where a group's answers go together.

    Attributes:
        percent, low, high: The share and the ends of its interval, from 0 to 100.
        samples: How many answers were judged.
    """

    percent: float
    low: float
    high: float
    samples: int


@dataclass(frozen=True, kw_only=True)
class DeployedAccuracy:
    """How often ``predict`` is right on a set of labelled images.

    Attributes:
        pair: All names are right.
        state, object: That name of the answered pair is right.
        seen, unseen: As ``pair``, on the images whose pair training did and did not show; ``None`` without any.
        calibration_error: The mean gap, in points, between the best answer's probability and its accuracy, over ten
            equally full bins. Chance alone leaves a gap, of about 3 points with 1,000 images.
        off_topic: The percentage of images that were flagged, or ``None`` if the run has no detector. Their answers
            are judged like all others.
        unknown_states, unknown_objects: The names that the run lacks, each with its number of images. They count as
            wrong answers.
        topk: An answer is right if any of this many best pairs is.
        factors: The run's words for "state" and "object".
        further, unknown_further: As ``state`` and ``unknown_states``, for each factor beyond the second.
        several_true: The number of images with several true names in a factor. Any of them counts as right, and such
            an image is among the seen ones if any of its true pairs is seen.
        unseen_share: The share of unseen pairs that the answers expected, from 0 to 1.
        measured_on: The split's name, ``labels`` for new ones, or ``cross-validation`` where the model has learnt the
            images, so that each was answered by a model that lacked it.
        input: What was labelled: ``image``, ``text`` or ``features``.
    """

    pair: Accuracy
    state: Accuracy
    object: Accuracy
    seen: Accuracy | None
    unseen: Accuracy | None
    calibration_error: float
    off_topic: float | None
    unknown_states: dict[str, int]
    unknown_objects: dict[str, int]
    topk: int
    factors: tuple[str, ...]
    further: tuple[Accuracy, ...] = ()
    unknown_further: tuple[dict[str, int], ...] = ()
    several_true: int = 0
    unseen_share: float | None = None
    measured_on: str = "labels"
    input: InputKind = "image"

    def to_dict(self) -> dict[str, Any]:
        """As ``--json`` prints it under ``deployed``."""
        return asdict(self)


@dataclass(frozen=True, kw_only=True)
class Answers:
    """A prediction for each image of a ``split``, and whether the model had ``seen`` a true pair of it.

    Images with the same key in ``units`` are of one group, or copies.
    """

    split: Split
    predictions: Sequence[Prediction]
    seen: Sequence[bool]
    units: Sequence[str]
    separator: str | None = None
    measured_on: str = "labels"
    input: InputKind = "image"


def shown_in_training(space: CompositionSpace, labels: Sequence[Pair], separator: str | None) -> list[bool]:
    seen = set(space.decode(space.seen_ids))
    return [not seen.isdisjoint(pairs_in(label, separator)) for label in labels]


def other_mix(found: DeployedAccuracy) -> str | None:
    """A remark if far more or fewer of the images show an unseen pair than the answers expected."""
    share = (found.unseen.samples if found.unseen else 0) / found.pair.samples
    if found.unseen_share is None or abs(share - found.unseen_share) < _NOTABLE_SHARE:
        return None
    whole = "combination" if found.further else "pair"
    return (
        f"{share:.0%} of these {NOUNS[found.input]} show an unseen {whole}, and the answers expect "
        f"{found.unseen_share:.0%}. If yours will be like these, add --unseen-share {bounded_share(share):.2f}; "
        f"otherwise go by the figures for seen and unseen {whole}s."
    )


def accuracy(right: Sequence[bool], units: Sequence[str] = ()) -> Accuracy:
    """Of at least one answer. Those with the same key in ``units`` may depend on each other.

    >>> found = accuracy([True] * 8 + [False] * 2)
    >>> round(found.low, 1), found.percent, round(found.high, 1)
    (49.0, 80.0, 94.3)
    """
    share, size = sum(right) / len(right), _effective_size(right, units)
    centre = (share * size + _Z**2 / 2) / (size + _Z**2)
    reach = _Z * math.sqrt(share * (1 - share) * size + _Z**2 / 4) / (size + _Z**2)
    low, high = 0.0 if share == 0 else centre - reach, 1.0 if share == 1 else centre + reach
    return Accuracy(100 * sum(right) / len(right), 100 * low, 100 * high, len(right))


def _effective_size(right: Sequence[bool], units: Sequence[str]) -> float:
    """How many independent answers would vary as much. Without a mistake or a hit, each unit counts once."""
    share, deviations = sum(right) / len(right), defaultdict[str | int, float](float)
    for row, hit in enumerate(right):
        deviations[(units[row] if units else "") or row] += hit - share
    if share in (0, 1) or len(deviations) in (1, len(right)):
        return len(deviations)
    # With few units, their own spread reads too low.
    spread = sum(value**2 for value in deviations.values()) * len(deviations) / (len(deviations) - 1)
    return len(right) / max(1, spread / (share * (1 - share) * len(right)))


def calibration_error(probabilities: Sequence[float], right: Sequence[bool]) -> float:
    """The expected calibration error in points, over equally full bins."""
    gaps = (np.array(probabilities) - np.array(right))[np.argsort(probabilities, kind="stable")]
    return 100 * sum(abs(float(part.sum())) for part in np.array_split(gaps, _BINS)) / len(gaps)


def held_out_names(answers: Answers, factors: int) -> Tensor:
    """``[N, factors, 2]``: the probability of each factor's best name, over the listed choices, and if it is right."""
    rows = []
    for label, prediction in zip(answers.split.labels, answers.predictions, strict=True):
        for side in range(factors):
            chances = defaultdict[str, float](float)
            for choice in prediction.choices:
                chances[choice.names[side]] += choice.probability
            name = max(chances, key=chances.__getitem__, default="")
            rows.append([chances[name], name in names_in(label[side], answers.separator)])
    return torch.tensor(rows, dtype=torch.float32).view(-1, factors, 2)


def deployed_accuracy(
    answers: Answers,
    space: CompositionSpace,
    factors: tuple[str, ...],
    topk: int = 1,
    unseen_share: float | None = None,
) -> DeployedAccuracy:
    """Judge ``answers``, which were made with ``topk`` in ``space``."""
    predictions, labels, separator = answers.predictions, answers.split.labels, answers.separator
    rows = [
        (set(pairs_in(label, separator)), [choice.names for choice in prediction.choices])
        for label, prediction in zip(labels, predictions, strict=True)
    ]
    right = [not true.isdisjoint(pairs) for true, pairs in rows]

    def among(seen: bool) -> Accuracy | None:
        chosen = [row for row, kind in enumerate(answers.seen) if kind == seen]
        return accuracy([right[row] for row in chosen], [answers.units[row] for row in chosen]) if chosen else None

    by_factor = [
        accuracy([any(p[side] == label[side] for p in pairs for label in true) for true, pairs in rows], answers.units)
        for side in range(len(factors))
    ]
    lacking = [
        dict(Counter(n for label in labels for n in names_in(label[side], separator) if n not in known).most_common())
        for side, known in enumerate(map(set, space.names))
    ]
    flags = [prediction.off_topic for prediction in predictions]
    return DeployedAccuracy(
        pair=accuracy(right, answers.units),
        state=by_factor[0],
        object=by_factor[1],
        seen=among(seen=True),
        unseen=among(seen=False),
        calibration_error=calibration_error(
            [max((choice.probability for choice in prediction.choices), default=0) for prediction in predictions],
            [not true.isdisjoint(pairs[:1]) for true, pairs in rows],
        ),
        off_topic=None if None in flags else 100 * flags.count(True) / len(flags),
        unknown_states=lacking[0],
        unknown_objects=lacking[1],
        topk=topk,
        factors=factors,
        unseen_share=unseen_share,
        further=tuple(by_factor[2:]),
        unknown_further=tuple(lacking[2:]),
        several_true=sum(len(true) > 1 for true, _ in rows),
        measured_on=answers.measured_on,
        input=answers.input,
    )
