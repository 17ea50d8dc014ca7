"""What a predictor returns."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Choice:
    """A pair that a sample may show.

    Attributes:
        state, object: Its two names.
        probability: That the sample shows it.
        seen: Whether training showed the pair.
        feasibility: How plausible the pair is, whatever the sample. A combination of three or more names has that of
            its least plausible two.
        further: Its names in the factors beyond the second.
    """

    state: str
    object: str
    probability: float
    seen: bool
    feasibility: float
    further: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Its name in every factor."""
        return self.state, self.object, *self.further


@dataclass(frozen=True)
class FactorChoice:
    """A state or an object that a sample may show, by its ``name``. Its ``probability`` is that of all its pairs."""

    name: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    """The answer for one sample.

    Attributes:
        choices: The likeliest pairs, best first. An unreadable image has none.
        unsure: Whether the best pair's probability is under the one that was asked for, or a label is withheld.
        image: The file, if the sample was given as a path.
        error: Why the image could not be read.
        states, objects: Each factor's own likeliest names, best first. They need not be those of the best pair.
        off_topic: Whether the sample is unlike the training data, so that its answer means little. It is ``None`` for
            an unreadable image, and for a model without a detector.
        further: As ``states``, for each factor beyond the second.
        text: The sample, if it was a text.
        labels: The answer, with a name for each factor: the best pair's. With ``min_accuracy`` each is the factor's own
            best name, or ``None`` where that is not sure enough.
    """

    choices: tuple[Choice, ...]
    unsure: bool = False
    image: Path | None = None
    error: str | None = None
    states: tuple[FactorChoice, ...] = ()
    objects: tuple[FactorChoice, ...] = ()
    off_topic: bool | None = None
    further: tuple[tuple[FactorChoice, ...], ...] = ()
    text: str | None = None
    labels: tuple[str | None, ...] = ()

    @property
    def status(self) -> str:
        """``ok``, or why a person should look at it: ``error``, ``off_topic`` or ``unsure``."""
        doubts = {"error": self.error, "off_topic": self.off_topic, "unsure": self.unsure}
        return next(filter(doubts.get, doubts), "ok")

    @property
    def by_factor(self) -> tuple[tuple[FactorChoice, ...], ...]:
        """``states``, ``objects`` and then ``further``."""
        return self.states, self.objects, *self.further


@dataclass(frozen=True)
class Match:
    """An ``image`` that a search found, and its ``probability`` of showing what was asked for."""

    image: Path
    probability: float
