"""Read from a run's log which epoch is kept, what comes next, and when to stop."""

import math
from dataclasses import dataclass, field

from cocge_pyg.config.settings import Config
from cocge_pyg.utils.storage import Record

# On few images an epoch is a step or two, and a small validation set often keeps one that has hardly learnt.
_LEAST_STEPS = 300
_HALVINGS = 4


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

    @property
    def tuned_epochs(self) -> int:
        return sum(row.get("tuned", 0) for row in self.history)

    @property
    def first_epochs(self) -> int:
        return len(self.history) - self.tuned_epochs

    def best(self) -> Record:
        return self.history[-1] if self.is_refit else max(self.history[self.passed_over :], key=merit)

    def keeps_last(self) -> bool:
        return self.history[-1] is self.best()

    def would_keep(self, figures: Record) -> bool:
        """Whether an epoch with these figures, which is not yet in the history, is the best."""
        return all(merit(figures) > merit(row) for row in self.history[self.passed_over :])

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
        again = config.updated(epochs=epochs, patience=None, max_minutes=None, refit=False)
        if config.lr_half_life:  # The end is known now, and a rate that has died down by then leaves less noise.
            again = again.updated(lr_half_life=min(config.lr_half_life, max(epochs * steps, _LEAST_STEPS) // _HALVINGS))
        if kept > self.first_epochs:
            return again.updated(tune_epochs=kept - self.first_epochs)
        return again.updated(tune_blocks=0)

    def position(self) -> str:
        """Of the last epoch, for the log."""
        if self.tuned_epochs:
            return f"epoch {len(self.history)}, tuning {self.tuned_epochs}/{self.config.tune_epochs}"
        return f"epoch {len(self.history)}/{self.config.epochs}"

    def _first_stage_is_over(self) -> bool:
        epochs, patience = len(self.history), self.config.patience
        if self.tuned_epochs or epochs >= self.config.epochs:
            return True
        return epochs > 0 and patience is not None and epochs - self.best()["epoch"] >= patience
