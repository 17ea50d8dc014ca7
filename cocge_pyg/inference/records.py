"""Predictions as the rows of a table."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from cocge_pyg.inference.answers import Prediction

if TYPE_CHECKING:
    import pandas

_FIGURES = {"probability": float, "seen": bool, "feasibility": float}
_OWN_COLUMNS = {"image", "status", "choice", "error", "off_topic", *_FIGURES}


def factor_columns(factors: Sequence[str], kind: str = "image") -> list[str]:
    """The factors' names, kept apart from those of the other columns. ``kind`` is that of the input's."""
    return [f"{factor}_label" if factor in {kind, *_OWN_COLUMNS} else factor for factor in factors]


def answer_columns(factors: Sequence[str], lists_names: bool = False) -> list[tuple[str, type]]:
    """Each with the type of its values, any of which may also be ``None``."""
    every = [(f"every_{factor}", str) for factor in factors if lists_names]
    best = [column for f in factors for column in ((f"best_{f}", str), (f"best_{f}_probability", float))]
    names = [(factor, str) for factor in factors]
    return [
        ("status", str),
        ("choice", int),
        *names,
        *_FIGURES.items(),
        ("error", str),
        ("off_topic", bool),
        *every,
        *best,
    ]


def answer_rows(prediction: Prediction, factors: int, lists_names: bool = False) -> list[list[object]]:
    """One for each choice, or one for the error, under :func:`answer_columns`."""
    sides = [()] * factors if prediction.error else prediction.by_factor
    end: list[object] = [prediction.error, prediction.off_topic]
    end += ["|".join(choice.name for choice in side) for side in sides if lists_names]
    end += [cell for side in sides for cell in ((side[0].name, side[0].probability) if side else (None, None))]
    rows: list[list[object]] = [
        [place, *(c.names if place > 1 else prediction.labels), c.probability, c.seen, c.feasibility]
        for place, c in enumerate(prediction.choices, start=1)
    ]
    return [[prediction.status, *row, *end] for row in rows or [[None] * (1 + factors + len(_FIGURES))]]


def as_text(column: str, value: object) -> object:
    """A value as a cell of CSV."""
    if isinstance(value, float):
        return f"{value:.{4 if column == 'feasibility' else 6}f}"
    return str(value).lower() if isinstance(value, bool) else value


class Predictions(list[Prediction]):
    """A list of :class:`Prediction` that knows its ``factors``, and that a notebook shows as a table."""

    def __init__(
        self, predictions: Iterable[Prediction] = (), factors: Sequence[str] = (), kind: str = "image"
    ) -> None:
        super().__init__(predictions)
        self.factors, self._kind = tuple(factors), kind

    def to_frame(self) -> "pandas.DataFrame":
        """A pandas frame with the columns of ``cocge predict --csv``. Its index is each sample's place in the list."""
        import pandas

        columns = [self._kind, *(name for name, _ in answer_columns(factor_columns(self.factors, self._kind)))]
        rows = [
            (place, [str(prediction.image or prediction.text or place + 1), *row])
            for place, prediction in enumerate(self)
            for row in answer_rows(prediction, len(self.factors))
        ]
        return pandas.DataFrame([row for _, row in rows], [place for place, _ in rows], columns)

    def _repr_html_(self) -> str:
        return self.to_frame().dropna(axis=1, how="all").to_html(max_rows=20, float_format="{:.2f}".format, na_rep="")
