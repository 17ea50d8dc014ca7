"""The files of a run folder, and the rules for replacing them."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cocge_pyg._storage import Record, read_json, write_atomically, write_json
from cocge_pyg.checkpoint import MODEL_FILE
from cocge_pyg.config import Config
from cocge_pyg.errors import CocgeError

_RUN_KIND, _RESULT_KIND, _VERSION = "cocge run", "cocge result", 1


class RunFolder:
    """``run.json`` says what is trained, ``result.json`` that training has ended."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.description = self.path / "run.json"
        self.model = self.path / MODEL_FILE
        self.state = self.path / "resume.safetensors"
        self.log = self.path / "log.csv"
        self.result = self.path / "result.json"

    @property
    def has_progress(self) -> bool:
        return self.model.exists() or self.state.exists() or self.result.exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second training out. The system frees the lock if this process is killed."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / ".lock")
            lock.acquire(timeout=0)
        except Timeout as error:
            raise CocgeError(f"Another process is training in {self.path}. Wait, or choose another --out.") from error
        except OSError as error:
            raise CocgeError(
                f"{self.path}: cannot write a run there ({error.strerror}). Choose another --out."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def check_start(self, *, resume: bool, overwrite: bool) -> None:
        if resume and overwrite:
            raise CocgeError("--resume and --overwrite exclude each other. Give one of them.")
        if overwrite:
            return
        if not self.description.exists() and (self.has_progress or self.log.exists()):
            raise CocgeError(
                f"{self.path} holds files that a run would replace. Choose another --out, or add --overwrite."
            )
        if self.description.exists():
            self._read_description()
        if self.has_progress and not resume:
            kind = "a finished" if self.result.exists() else "an unfinished"
            raise CocgeError(
                f"{self.path} holds {kind} run. "
                "Choose another --out, or add --resume to go on or --overwrite to replace it."
            )
        if self.has_progress and not self.state.exists():
            raise CocgeError(
                f"{self.state} is missing, so the run cannot go on. Choose another --out, or use --overwrite."
            )

    def clear(self) -> None:
        for file in self.result, self.model, self.log, self.state:
            file.unlink(missing_ok=True)

    def describe(self, config: Config, data: Path) -> None:
        data, here = data.resolve(), self.path.resolve()
        # Data inside the run folder moves with it.
        location = data.relative_to(here) if data.is_relative_to(here) else data
        record = {"data": location.as_posix(), "config": config.to_dict()}
        write_json(self.description, record, kind=_RUN_KIND, version=_VERSION)

    def config(self) -> Config:
        return Config.from_dict(self._read_description()["config"])

    def data(self) -> Path:
        return self.path / str(self._read_description()["data"])

    def write_log(self, history: Sequence[Record]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(history[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(history)
        write_atomically(self.log, text.getvalue().encode())

    def finish(self, result: Record) -> None:
        write_json(self.result, result, kind=_RESULT_KIND, version=_VERSION)

    def read_result(self) -> Record:
        return read_json(self.result, kind=_RESULT_KIND, version=_VERSION)

    def _read_description(self) -> Record:
        if not self.description.is_file():
            raise CocgeError(f"{self.description} is missing. Give the folder that training wrote with --out.")
        record = read_json(self.description, kind=_RUN_KIND, version=_VERSION)
        if not isinstance(record.get("config"), dict) or "data" not in record:
            raise CocgeError(f"{self.description}: it lacks the settings or the data's path. Restore it from a copy.")
        return record
