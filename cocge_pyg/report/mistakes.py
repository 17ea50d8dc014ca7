"""Where a model's answers go wrong: by name, by pair and by confidence."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Generic, TypeVar

from cocge_pyg.evaluation.deployed import Accuracy, accuracy

Label = TypeVar("Label", str, tuple[str, ...])

_THRESHOLDS = (0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_CURVE_POINTS = 200
_FEWEST_ANSWERS = 20


@dataclass(frozen=True)
class Tally(Generic[Label]):
    """The images with one ``label``. ``mistakes`` are their wrong answers, each with its count, the commonest first."""

    label: Label
    images: int
    mistakes: list[tuple[Label, int]]

    @property
    def errors(self) -> int:
        return sum(count for _, count in self.mistakes)

    @property
    def recall(self) -> float:
        return 100 * (1 - self.errors / self.images)


@dataclass(frozen=True)
class Coverage:
    """With ``--unsure-below threshold``, the percentage of images that are ``answered``, and their accuracy."""

    threshold: float
    answered: float
    accuracy: Accuracy


def tallies(labels: Sequence[Label], answers: Sequence[Label]) -> list[Tally[Label]]:
    """The labels that cost the most errors come first, so one with a single photo cannot lead."""
    given: dict[Label, Counter[Label]] = defaultdict(Counter)
    for label, answer in zip(labels, answers, strict=True):
        given[label][answer] += 1
    found = [
        Tally(label, counts.total(), [item for item in counts.most_common() if item[0] != label])
        for label, counts in given.items()
    ]
    return sorted(found, key=lambda tally: (-tally.errors, -tally.images, tally.label))


def confusions(names: Sequence[Tally[str]], count: int) -> list[tuple[Tally[str], str, int]]:
    """The ``count`` commonest: the label, the name that it was taken for, and how often."""
    found = [(tally, answer, times) for tally in names for answer, times in tally.mistakes]
    return sorted(found, key=lambda item: -item[2])[:count]


def coverage_table(probabilities: Sequence[float], right: Sequence[bool], units: Sequence[str] = ()) -> list[Coverage]:
    """At round thresholds, as long as any image is answered."""
    rows = []
    for threshold in _THRESHOLDS:
        is_answered = [chance >= threshold for chance in probabilities]
        if kept := list(compress(right, is_answered)):
            found = accuracy(kept, list(compress(units, is_answered)))
            rows.append(Coverage(threshold, 100 * len(kept) / len(right), found))
    return rows


def coverage_curve(probabilities: Sequence[float], right: Sequence[bool]) -> list[tuple[float, float]]:
    """The percentage answered and their accuracy, surest first. It starts where there are enough to tell."""
    points, hits, total = [], 0, len(right)
    for count, row in enumerate(sorted(range(total), key=lambda row: -probabilities[row]), start=1):
        hits += right[row]
        if count >= min(_FEWEST_ANSWERS, total // 2) and (total - count) % max(1, total // _CURVE_POINTS) == 0:
            points.append((100 * count / total, 100 * hits / count))
    return points
