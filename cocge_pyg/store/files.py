"""What every kind of run folder has, and the rules for writing into one."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from cocge_pyg.errors import CocgeError
from cocge_pyg.store.checkpoint import MODEL_FILE
from cocge_pyg.utils.locks import held
from cocge_pyg.utils.storage import FileInUseError, Record, read_json, write_atomically, write_json
from cocge_pyg.utils.tables import records_csv

logger = logging.getLogger(__name__)


class RunFiles(ABC):
    """``run.json`` says what is trained, and on what."""

    kind: ClassVar[str]
    version: ClassVar[int]

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.description = self.path / "run.json"
        self.split = self.path / "split.json"
        self.model = self.path / MODEL_FILE
        self.log = self.path / "log.csv"
        self._has_warned_of_log = False

    @property
    @abstractmethod
    def has_progress(self) -> bool:
        """Whether training has left anything that a new start would lose."""

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second training out. The system frees the lock if this process is killed."""
        with ExitStack() as stack:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(held(self.path / ".lock"))
            except TimeoutError as error:
                message = f"Another process is training in {self.path}. Wait, or choose another --out."
                raise CocgeError(message) from error
            except OSError as error:
                message = f"{self.path}: cannot write a run there ({error.strerror}). Choose another --out."
                raise CocgeError(message) from error
            yield

    def check_start(self, *, resume: bool, overwrite: bool) -> None:
        if resume and overwrite:
            raise CocgeError("--resume and --overwrite exclude each other. Give one of them.")
        if overwrite:
            return
        if self.description.exists():
            self._read_description()
        elif self.has_progress or any(path.exists() for path in self._other_files()):
            raise CocgeError(
                f"{self.path} holds files that a run would replace. Choose another --out, or add --overwrite."
            )
        if self.has_progress and not resume:
            raise CocgeError(
                f"{self.path} holds {'a finished' if self._is_finished() else 'an unfinished'} run. "
                "Choose another --out, or add --resume to go on or --overwrite to replace it."
            )

    def data_path(self) -> Path:
        return self.path / str(self._read_description()["data"])

    def write_log(self, history: Sequence[Record]) -> None:
        """Training does not depend on the log, so a spreadsheet that holds it open does not end a run."""
        try:
            write_atomically(self.log, records_csv(history).encode())
        except FileInUseError:
            if not self._has_warned_of_log:
                logger.warning(
                    "%s is open in another program. Training goes on, and the log catches up once you close it; "
                    "if training has ended by then, run it again with --resume.",
                    self.log,
                )
            self._has_warned_of_log = True

    def remove_log(self) -> None:
        with suppress(PermissionError):  # It is open in a spreadsheet, and will be replaced later.
            self.log.unlink(missing_ok=True)

    @abstractmethod
    def _is_finished(self) -> bool: ...

    def _other_files(self) -> list[Path]:
        return [self.log, self.split]

    def _write_description(self, data: Path, record: Record) -> None:
        data, here = data.resolve(), self.path.resolve()
        # Data inside the run folder moves with it.
        place = data.relative_to(here) if data.is_relative_to(here) else data
        write_json(self.description, {"data": place.as_posix(), **record}, kind=self.kind, version=self.version)

    def _read_description(self) -> Record:
        if not self.description.is_file():
            finding = f"{self.path} is a file, not a run" if self.path.is_file() else f"{self.description} is missing"
            raise CocgeError(f"{finding}. Give the folder that training wrote with --out.")
        record = read_json(self.description, kind=self.kind, version=self.version)
        if not isinstance(record.get("config"), dict) or "data" not in record:
            raise CocgeError(f"{self.description}: it lacks the settings or the data's path. Restore it from a copy.")
        return record
