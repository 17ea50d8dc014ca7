"""The files of a run folder, and the rules for replacing them."""

import csv
import logging
from dataclasses import replace
from pathlib import Path

from cocge_pyg._utils.storage import Record, read_json, restoring, write_json
from cocge_pyg.config.settings import Config
from cocge_pyg.data.dataset import SPLITS, Dataset, Split
from cocge_pyg.data.text import read_text
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.runs.files import RunFiles

logger = logging.getLogger(__name__)

_RESULT_KIND, _SPLIT_KIND, _VERSION = "cocge result", "cocge split", 1
# Release 0.1 would misread more factors, gaps and sets, and only those need this version.
_SPLIT_VERSION = 2


class RunFolder(RunFiles):
    """``result.json`` says that training has ended."""

    kind, version = "cocge run", _VERSION

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.state = self.path / "resume.safetensors"
        self.result = self.path / "result.json"
        self.report = self.path / "report.html"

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

    def check_start(self, *, resume: bool, overwrite: bool) -> None:
        super().check_start(resume=resume, overwrite=overwrite)
        if resume and self.has_progress and not self.state.exists():
            raise CocgeError(
                f"{self.state} is missing, so the run cannot go on. Choose another --out, or use --overwrite."
            )

    def clear(self) -> None:
        self.reopen()
        self.remove_log()
        for file in self.model, self.state:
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
        self._write_description(data, {"own_labels": own, "config": config.to_record()})
        if own:
            rows = {
                name: dict(zip(dataset.split(name).images, dataset.split(name).labels, strict=True)) for name in SPLITS
            }
            record: Record = {"factors": dataset.factors, **rows}
            record |= {"left_out": dataset.left_out} if dataset.left_out else {}
            record |= {"separator": dataset.separator} if dataset.separator else {}
            version = _SPLIT_VERSION if dataset.separator or dataset._beyond_pairs(dataset.train) else _VERSION
            write_json(self.split, record, kind=_SPLIT_KIND, version=version)

    def config(self) -> Config:
        record = self._read_description()
        with restoring(self.description):
            return Config.from_record(record["config"])

    def data(self, moved_to: str | Path | None = None) -> Path | Dataset:
        """A benchmark's folder, or the run's copy of own labels with the images where they are now."""
        place = self.data_path() if moved_to is None else Path(moved_to)
        if not place.exists():
            raise CocgeError(f"{place} is missing. Say where the run's data is now with --data.")
        if (dataset := self.own_labels()) is None:
            return place
        return replace(dataset, source=place, image_folder=place if place.is_dir() else place.parent)

    def own_labels(self) -> Dataset | None:
        """The run's copy of its labels and split, whether or not the images are still there; none for a benchmark."""
        if not self._read_description().get("own_labels"):
            return None
        record = read_json(self.split, kind=_SPLIT_KIND, version=_SPLIT_VERSION)
        with restoring(self.split):
            factors, separator = tuple(record["factors"]), record.get("separator")
            rows = ({image: tuple(label) for image, label in record[name].items()} for name in SPLITS)
            train, val, test = (Split.of(labels, separator) for labels in rows)
            if any(len(label) != len(factors) for split in (train, val, test) for label in split.labels):
                raise ValueError("a label does not fit the factors")
            left_out = tuple(record.get("left_out", ()))
        place = self.data_path()
        return Dataset(place, place, train, val, test, factors, own=True, left_out=left_out, separator=separator)

    def read_log(self) -> list[Record]:
        if not self.log.exists():
            return []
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

    def _is_finished(self) -> bool:
        return self.result.exists()

    def _other_files(self) -> list[Path]:
        return [*super()._other_files(), self.refit.path]
