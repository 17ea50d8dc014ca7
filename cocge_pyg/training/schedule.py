"""Read from a run's log which epoch is kept, what comes next, and when to stop."""

from dataclasses import dataclass, field

from cocge_pyg._utils.storage import Record
from cocge_pyg.config.settings import Config
from cocge_pyg.training.log_rows import merit


@dataclass
class Schedule:
    """The model trains first. With ``tune_blocks``, epochs follow whose rows of the ``history`` have ``tuned``."""

    config: Config
    is_refit: bool = False
    history: list[Record] = field(default_factory=list)

    @property
    def tuned_epochs(self) -> int:
        return sum(row.get("tuned", 0) for row in self.history)

    @property
    def first_epochs(self) -> int:
        return len(self.history) - self.tuned_epochs

    def best(self) -> Record:
        """Tuned epochs compete only with each other: the best of dozens of frozen ones is partly the luckiest."""
        return self.history[-1] if self.is_refit else max(self._rivals(self.tuned_epochs > 0), key=merit)

    def keeps_last(self) -> bool:
        return self.history[-1] is self.best()

    def would_keep(self, figures: Record) -> bool:
        """Whether an epoch with these figures, which is not yet in the history, is the best."""
        return all(merit(figures) > merit(row) for row in self._rivals(self.tunes_next()))

    def tunes_next(self) -> bool:
        return self.config.tune_blocks > 0 and self._first_stage_is_over()

    def is_done(self) -> bool:
        config, minutes = self.config, sum(row["seconds"] for row in self.history) / 60
        if config.max_minutes is not None and minutes >= config.max_minutes:
            return True
        return self._first_stage_is_over() and (not config.tune_blocks or self.tuned_epochs >= config.tune_epochs)

    def for_refit(self) -> Config:
        """Settings that train for as long as it took to reach the kept epoch."""
        kept, again = self.best()["epoch"], self.config.updated(patience=None, max_minutes=None, refit=False)
        if self.tuned_epochs:
            return again.updated(epochs=self.first_epochs, tune_epochs=kept - self.first_epochs)
        return again.updated(epochs=kept, tune_blocks=0)

    def position(self) -> str:
        """Of the last epoch, for the log."""
        if self.tuned_epochs:
            return f"epoch {len(self.history)}, tuning {self.tuned_epochs}/{self.config.tune_epochs}"
        return f"epoch {len(self.history)}/{self.config.epochs}"

    def _rivals(self, tuned: bool) -> list[Record]:
        return [row for row in self.history if row.get("tuned", 0) == tuned]

    def _first_stage_is_over(self) -> bool:
        epochs, patience = len(self.history), self.config.patience
        if self.tuned_epochs or epochs >= self.config.epochs:
            return True
        return epochs > 0 and patience is not None and epochs - self.best()["epoch"] >= patience
