"""What a run tells its callbacks after each epoch, and the callback that writes for TensorBoard."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cocge_pyg.errors import CocgeError
from cocge_pyg.models import CompositionModel


@dataclass(frozen=True, kw_only=True)
class EpochReport:
    """What a callback gets after each epoch. The epoch is on disk by then, and only the leading process calls.

    Attributes:
        epoch: The number of the epoch that has just ended, counted from 1.
        figures: The epoch's row of ``log.csv``: its mean loss, its validation figures and its duration.
        model: The model that is being trained, in evaluation mode. A callback must not change it.
        folder: The folder that the epoch was written to. ``fit`` has none.
        is_best: Whether this epoch is the best so far, and so the one that the folder keeps.
        is_last: Whether training into this folder ends with this epoch.
        is_refit: Whether the epoch belongs to the training on all labels, whose validation figures are ``None``.
    """

    epoch: int
    figures: Mapping[str, Any]
    model: CompositionModel
    folder: Path | None
    is_best: bool
    is_last: bool
    is_refit: bool


EpochCallback = Callable[[EpochReport], object]


class TensorBoardCallback:
    """A callback that writes each epoch's figures as TensorBoard scalars. It needs the extra ``tensorboard``.

    Args:
        folder: Where the event files are written. By default it is ``tensorboard`` inside the run's folder, or
            for ``fit`` the working directory.
            A refit writes into the subfolder ``refit``.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise CocgeError("TensorBoard is not installed. Run: pip install 'cocge_pyg[tensorboard]'") from error
        self._folder, self._open = folder, SummaryWriter
        self._writer: SummaryWriter | None = None
        self._expected: tuple[Path | None, int] | None = None

    def __call__(self, report: EpochReport) -> None:
        if self._writer is None or self._expected != (report.folder, report.epoch):
            self._close()
            # purge_step hides what a replaced or killed run wrote for this epoch and for later ones.
            self._writer = self._open(str(self._place(report)), purge_step=report.epoch)
        for name, value in report.figures.items():
            if name != "epoch" and isinstance(value, int | float):
                group = "train" if name in ("loss", "seconds") or report.is_refit else "val"
                self._writer.add_scalar(f"{group}/{name}", value, report.epoch)
        self._writer.flush()
        self._expected = report.folder, report.epoch + 1
        if report.is_last:
            self._close()

    def _place(self, report: EpochReport) -> Path:
        run = Path() if report.folder is None else report.folder.parent if report.is_refit else report.folder
        folder = run / "tensorboard" if self._folder is None else Path(self._folder)
        return folder / "refit" if report.is_refit else folder

    def _close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None
