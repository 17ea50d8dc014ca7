"""The accuracy of what ``predict`` really answers. Nothing is chosen on the labels that it is measured with."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from cocge_pyg.core.pair_prior import bounded_share
from cocge_pyg.core.space import CompositionSpace, Pair
from cocge_pyg.data.cells import names_in, pairs_in
from cocge_pyg.inference.predictor import Prediction

_Z = NormalDist().inv_cdf(0.975)
_BINS = 10
_NOTABLE_SHARE = 0.15


@dataclass(frozen=True)
class Accuracy:
    """The share of right answers, with Wilson's 95% interval, which takes the samples to be independent.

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

    def to_dict(self) -> dict[str, Any]:
        """As ``--json`` prints it under ``deployed``."""
        return asdict(self)


def other_mix(found: DeployedAccuracy) -> str | None:
    """A remark if far more or fewer of the images show an unseen pair than the answers expected."""
    share = (found.unseen.samples if found.unseen else 0) / found.pair.samples
    if found.unseen_share is None or abs(share - found.unseen_share) < _NOTABLE_SHARE:
        return None
    whole = "combination" if found.further else "pair"
    return (
        f"{share:.0%} of these images show an unseen {whole}, and the answers expect {found.unseen_share:.0%}. If your "
        f"photos will be like these, add --unseen-share {bounded_share(share):.2f}; otherwise go by the figures for "
        f"seen and unseen {whole}s."
    )


def accuracy(right: Sequence[bool]) -> Accuracy:
    """Of at least one answer.

    >>> found = accuracy([True] * 8 + [False] * 2)
    >>> round(found.low, 1), found.percent, round(found.high, 1)
    (49.0, 80.0, 94.3)
    """
    hits, total = sum(right), len(right)
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    low, high = 0.0 if hits == 0 else centre - reach, 1.0 if hits == total else centre + reach
    return Accuracy(100 * hits / total, 100 * low, 100 * high, total)


def calibration_error(probabilities: Sequence[float], right: Sequence[bool]) -> float:
    """The expected calibration error in points, over equally full bins."""
    gaps = (np.array(probabilities) - np.array(right))[np.argsort(probabilities, kind="stable")]
    return 100 * sum(abs(float(part.sum())) for part in np.array_split(gaps, _BINS)) / len(gaps)


def deployed_accuracy(
    predictions: Sequence[Prediction],
    labels: Sequence[Pair],
    space: CompositionSpace,
    factors: tuple[str, ...],
    topk: int = 1,
    separator: str | None = None,
    unseen_share: float | None = None,
) -> DeployedAccuracy:
    """Judge ``predictions``, which were made with ``topk`` in ``space``, against a label for each."""
    answers = [[choice.names for choice in prediction.choices] for prediction in predictions]
    rows = [(set(pairs_in(label, separator)), pairs) for label, pairs in zip(labels, answers, strict=True)]
    seen_pairs = set(space.decode(space.seen_ids))
    seen, unseen = (
        [not true.isdisjoint(pairs) for true, pairs in rows if true.isdisjoint(seen_pairs) != kind]
        for kind in (True, False)
    )
    by_factor = [
        accuracy([any(pair[side] == label[side] for pair in pairs for label in true) for true, pairs in rows])
        for side in range(len(factors))
    ]
    lacking = [
        dict(Counter(n for label in labels for n in names_in(label[side], separator) if n not in known).most_common())
        for side, known in enumerate(map(set, space.names))
    ]
    flags = [prediction.off_topic for prediction in predictions]
    return DeployedAccuracy(
        pair=accuracy(seen + unseen),
        state=by_factor[0],
        object=by_factor[1],
        seen=accuracy(seen) if seen else None,
        unseen=accuracy(unseen) if unseen else None,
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
    )
