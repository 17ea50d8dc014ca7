"""Read from a run's log which epoch is kept, what comes next, and when to stop."""

import math
from dataclasses import dataclass, field

from cocge_pyg.config.settings import Config
from cocge_pyg.utils.storage import Record

# On few images an epoch is a step or two, and a small validation set often keeps one that has hardly learnt.
_LEAST_STEPS = 300
_HALVINGS, _LEAST_HALF_LIFE_EPOCHS = 4, 3


def half_life_of(steps: int, steps_an_epoch: int) -> int:
    """A small data set needs a number of steps to learn, and a large one a number of epochs."""
    return max(steps, _LEAST_HALF_LIFE_EPOCHS * steps_an_epoch)


def merit(row: Record) -> tuple[float, float]:
    """Seen accuracy breaks ties, which matters where no unseen pair is ever right and the AUC stays 0."""
    return row["criterion"], row["seen_only"] or 0


@dataclass
class Schedule:
    """The model trains first. With ``tune_blocks``, epochs follow whose rows of the ``history`` have ``tuned``.

    The first ``passed_over`` epochs can no longer be kept.
    """

    config: Config
    is_refit: bool = False
    history: list[Record] = field(default_factory=list)
    passed_over: int = 0
    images: int = 1

    @property
    def epochs(self) -> int:
        """The most that come before any tuning."""
        config, steps = self.config, math.ceil(self.images / self.config.batch_size)
        if not (config.converge and config.lr_half_life):
            return config.epochs
        return min(config.epochs, math.ceil(_HALVINGS * half_life_of(config.lr_half_life, steps) / steps))

    @property
    def tuned_epochs(self) -> int:
        return sum(row.get("tuned", 0) for row in self.history)

    @property
    def first_epochs(self) -> int:
        return len(self.history) - self.tuned_epochs

    def best(self) -> Record:
        return self.history[-1] if self.is_refit else max(self._rivals(), key=merit)

    def keeps_last(self) -> bool:
        is_on_its_way = self.config.converge and not (self._first_stage_is_over() or self.is_done())
        return self.history[-1] is self.best() and not is_on_its_way

    def would_keep(self, figures: Record) -> bool:
        """Whether an epoch with these figures, which is not yet in the history, is the best."""
        if self.config.converge and not self.tunes_next():
            return len(self.history) + 1 >= self.epochs or self.config.max_minutes is not None
        return all(merit(figures) > merit(row) for row in self._rivals())

    def tunes_next(self) -> bool:
        return self.config.tune_blocks > 0 and self._first_stage_is_over()

    def is_done(self) -> bool:
        config, minutes = self.config, sum(row["seconds"] for row in self.history) / 60
        if config.max_minutes is not None and minutes >= config.max_minutes:
            return True
        return self._first_stage_is_over() and (not config.tune_blocks or self.tuned_epochs >= config.tune_epochs)

    def for_refit(self, images: int) -> Config:
        """Settings that train on that many ``images`` for as long as it took to reach the kept epoch."""
        config, kept, steps = self.config, self.best()["epoch"], math.ceil(images / self.config.batch_size)
        epochs = max(min(kept, self.first_epochs), min(config.epochs, math.ceil(_LEAST_STEPS / steps)))
        again = config.updated(
            epochs=config.epochs if config.converge else epochs, patience=None, max_minutes=None, refit=False
        )
        if config.lr_half_life and not config.converge:  # A rate that has died down by the end leaves less noise.
            again = again.updated(lr_half_life=min(config.lr_half_life, max(epochs * steps, _LEAST_STEPS) // _HALVINGS))
        if kept > self.first_epochs:
            return again.updated(tune_epochs=kept - self.first_epochs)
        return again.updated(tune_blocks=0)

    def position(self) -> str:
        """Of the last epoch, for the log."""
        if self.tuned_epochs:
            return f"epoch {len(self.history)}, tuning {self.tuned_epochs}/{self.config.tune_epochs}"
        return f"epoch {len(self.history)}/{self.epochs}"

    def _rivals(self) -> list[Record]:
        return self.history[max(self.passed_over, self.first_epochs - 1 if self.config.converge else 0) :]

    def _first_stage_is_over(self) -> bool:
        epochs, patience = len(self.history), self.config.patience
        if self.tuned_epochs or epochs >= self.epochs:
            return True
        return epochs > 0 and patience is not None and epochs - self.best()["epoch"] >= patience
