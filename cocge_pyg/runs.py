"""The files of a run folder, and the rules for replacing them."""

import csv
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cocge_pyg._storage import Record, read_json, write_atomically, write_json
from cocge_pyg._tables import csv_text
from cocge_pyg.checkpoint import MODEL_FILE
from cocge_pyg.config import Config
from cocge_pyg.data.dataset import SPLITS, Dataset, Split
from cocge_pyg.data.text import read_text
from cocge_pyg.errors import CocgeError, reason

logger = logging.getLogger(__name__)

_RUN_KIND, _RESULT_KIND, _SPLIT_KIND, _VERSION = "cocge run", "cocge result", "cocge split", 1


class RunFolder:
    """``run.json`` says what is trained, ``result.json`` that training has ended."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.description = self.path / "run.json"
        self.model = self.path / MODEL_FILE
        self.state = self.path / "resume.safetensors"
        self.log = self.path / "log.csv"
        self.result = self.path / "result.json"
        self.report = self.path / "report.html"
        self.split = self.path / "split.json"

    @property
    def refit(self) -> "RunFolder":
        """Where ``--refit`` trains on all the data."""
        return RunFolder(self.path / "refit")

    def deployed(self) -> Path:
        """The folder with the model to predict with."""
        if self.description.is_file() and self.config().refit:
            if self.refit.result.exists():
                return self.refit.path
            logger.warning(
                "%s: the refit has not ended, so the held-out model is used. Train with --resume.", self.path
            )
        return self.path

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
        if not self.description.exists() and (
            self.has_progress or any(p.exists() for p in (self.log, self.split, self.refit.path))
        ):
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
        self.reopen()
        for file in self.model, self.log, self.state:
            file.unlink(missing_ok=True)

    def reopen(self) -> None:
        """Remove what more training would outdate."""
        if self.model.exists():  # Before that, a page of this name is not ours.
            self.report.unlink(missing_ok=True)
        self.result.unlink(missing_ok=True)
        if self.refit.path.is_dir():
            self.refit.clear()
            for file in self.refit.description, self.refit.split:
                file.unlink(missing_ok=True)

    def describe(self, config: Config, data: Path | Dataset) -> None:
        """Own labels are copied with their split, so that later edits to them cannot change what was held out."""
        own = isinstance(data, Dataset) and data.own
        if isinstance(data, Dataset):
            dataset, data = data, data.image_folder if own else data.source
        data, here = data.resolve(), self.path.resolve()
        # Data inside the run folder moves with it.
        location = data.relative_to(here) if data.is_relative_to(here) else data
        record = {"data": location.as_posix(), "own_labels": own, "config": config.to_dict()}
        write_json(self.description, record, kind=_RUN_KIND, version=_VERSION)
        if own:
            rows = {
                name: dict(zip(dataset.split(name).images, dataset.split(name).labels, strict=True)) for name in SPLITS
            }
            write_json(self.split, {"factors": dataset.factors, **rows}, kind=_SPLIT_KIND, version=_VERSION)

    def config(self) -> Config:
        return Config.from_dict(self._read_description()["config"])

    def data(self, moved_to: str | Path | None = None) -> Path | Dataset:
        """A benchmark's folder, or the run's copy of own labels with the images where they are now."""
        description = self._read_description()
        place = self.path / str(description["data"]) if moved_to is None else Path(moved_to)
        if not place.exists():
            raise CocgeError(f"{place} is missing. Say where the run's data is now with --data.")
        if not description.get("own_labels"):
            return place
        record = read_json(self.split, kind=_SPLIT_KIND, version=_VERSION)
        try:
            train, val, test = (
                Split.of({image: (state, object_) for image, (state, object_) in record[name].items()})
                for name in SPLITS
            )
            first, second = record["factors"]
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise CocgeError(f"{self.split}: damaged ({reason(error)}). Restore it from a copy.") from error
        return Dataset(place, place if place.is_dir() else place.parent, train, val, test, (first, second), own=True)

    def write_log(self, history: Sequence[Record]) -> None:
        write_atomically(self.log, csv_text([history[0].keys(), *(row.values() for row in history)]).encode())

    def read_log(self) -> list[Record]:
        try:
            rows = csv.DictReader(read_text(self.log).splitlines())
            return [{name: float(value) if value else None for name, value in row.items()} for row in rows]
        except (ValueError, TypeError) as error:
            raise CocgeError(
                f"{self.log}: unreadable ({reason(error)}). Train with --resume to write it again."
            ) from error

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
