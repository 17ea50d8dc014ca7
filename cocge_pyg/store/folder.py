"""The files of a run folder, and the rules for replacing them."""

import csv
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cocge_pyg import migrations
from cocge_pyg.config.settings import PATH_SETTINGS, Config
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.text import read_text
from cocge_pyg.encoders import Encoder, GivenFeatures
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.store.files import RunFiles
from cocge_pyg.store.split_file import read_split, write_split
from cocge_pyg.utils.file_kinds import is_our_page
from cocge_pyg.utils.storage import Record, read_json, restoring, write_atomically, write_json

_RESULT_KIND, _RESULT_VERSION = "cocge result", 1


class RunFolder(RunFiles):
    """``model`` is the one that answers, and ``result.json`` says that training has ended.

    A run that refits keeps the model that saw only the training split beside it, and its cross-validation.
    """

    kind, version = "cocge run", 2

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self.state = self.path / "resume.safetensors"
        self.held_out = self.path / "held-out.safetensors"
        self.cross_validation = self.path / "cross-validation.safetensors"
        self.result = self.path / "result.json"
        self.report = self.path / "report.html"

    @property
    def refit(self) -> "RunFolder":
        """Where the training on all labels keeps its state and its log."""
        return RunFolder(self.path / "refit")

    def deployed(self) -> Path:
        """The model to predict with."""
        if (older := migrations.refitted_model(self.path)) and self.config().refit:
            return older
        if self.held_out.exists() and not self.model.exists():
            raise CocgeError(f"{self.path} has not finished training. Repeat its train command with --resume.")
        return self.model if self.path.is_dir() else self.path

    def validated(self) -> Checkpoint:
        """The model that saw only the training split."""
        checkpoint = self.load(
            self.held_out if self.held_out.exists() else self.model if self.path.is_dir() else self.path
        )
        if checkpoint.is_refitted:
            raise CocgeError(
                f"The model of {self.path} has learnt the held-out labels, and {self.held_out.name}, which had not, is "
                "missing. Give the whole run folder, or restore that file."
            )
        if isinstance(checkpoint.encoder, GivenFeatures) and self.held_out.exists():  # It shares the other's.
            checkpoint.encoder = Checkpoint.load(self.deployed()).encoder
        return checkpoint

    def load(self, model: Path) -> Checkpoint:
        """One of the run's model files, with the paths that such a file leaves out."""
        checkpoint = Checkpoint.load(model)
        if self.description.is_file():
            config, sources = self.config(), self._read_description()["word_sources"]
            checkpoint.config = checkpoint.config.updated(**{name: getattr(config, name) for name in PATH_SETTINGS})
            checkpoint.word_sources = tuple(sources or checkpoint.word_sources)
        return checkpoint

    @property
    def has_progress(self) -> bool:
        return any(file.exists() for file in (self.model, self.held_out, self.state, self.result))

    def check_start(self, *, resume: bool, overwrite: bool) -> None:
        super().check_start(resume=resume, overwrite=overwrite)
        if resume and self.has_progress and not self.state.exists():
            raise CocgeError(
                f"{self.state} is missing, so the run cannot go on. Choose another --out, or use --overwrite."
            )

    def clear(self) -> None:
        self.reopen()
        self.remove_log()
        for file in self.model, self.held_out, self.cross_validation, self.state:
            file.unlink(missing_ok=True)

    def remove(self) -> None:
        """All that training wrote. A folder that holds anything else stays."""
        with self.locked():
            self.clear()
        for file in self.description, self.split, self.path / ".lock":
            file.unlink(missing_ok=True)
        for folder in self.refit.path, self.path:
            with suppress(OSError):
                folder.rmdir()

    def reopen(self) -> None:
        """Remove what more training would outdate. The model answers on until a new one replaces it."""
        if is_our_page(self.report, "report"):
            self.report.unlink()
        self.result.unlink(missing_ok=True)
        if self.refit.path.is_dir():
            self.refit.remove_log()
            for file in self.refit.result, self.refit.state, self.refit.model, self.refit.description, self.refit.split:
                file.unlink(missing_ok=True)

    def arrange(self, encoder: Encoder, *, refits: bool) -> None:
        """Put the models of a resumed run where one that ``refits``, or one that does not, keeps them.

        ``encoder`` is the frozen one, which a held-out model does not store.
        """
        if not self.held_out.exists() and self.cross_validation.exists():
            self.validated()
        if refits and not self.held_out.exists():
            self.result.unlink(missing_ok=True)
            if self.model.exists():
                write_atomically(self.held_out, self.model.read_bytes())
        if refits and (older := migrations.refitted_model(self.path)):
            older.replace(self.model)
        if not refits and self.held_out.exists():
            kept = Checkpoint.load(self.held_out)
            self.cross_validation.unlink(missing_ok=True)
            (replace(kept, encoder=encoder) if isinstance(kept.encoder, GivenFeatures) else kept).save(self.model)
            self.held_out.unlink()

    def describe(self, config: Config, data: Path | Dataset, word_sources: Sequence[str] = ()) -> None:
        """Own labels are copied with their split, so that later edits to them cannot change what was held out."""
        own = data if isinstance(data, Dataset) and data.own else None
        place = (
            data if isinstance(data, Path) else data.image_folder if own and data.input != "features" else data.source
        )
        record = {"own_labels": own is not None, "config": config.to_record(), "word_sources": word_sources}
        self._write_description(place, record)
        if own:
            write_split(self.split, own)

    def config(self) -> Config:
        record = self._read_description()
        with restoring(self.description):
            return Config.from_record(record["config"])

    def data(self, moved_to: str | Path | None = None) -> Path | Dataset:
        """A benchmark's folder, or the run's copy of own labels with the images where they are now."""
        place = self.data_path() if moved_to is None else Path(moved_to)
        dataset = self.own_labels()
        if not place.exists() and not (dataset and (dataset.input == "text" or self.config().features)):
            raise CocgeError(f"{place} is missing. Say where the run's data is now with --data.")
        if dataset is None:
            return place
        return replace(dataset, source=place, image_folder=place if place.is_dir() else place.parent)

    def own_labels(self) -> Dataset | None:
        """The run's copy of its labels and split, whether or not the images are still there; none for a benchmark."""
        return read_split(self.split, self.data_path()) if self._read_description()["own_labels"] else None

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
        write_json(self.result, result, kind=_RESULT_KIND, version=_RESULT_VERSION)

    def read_result(self) -> Record:
        return read_json(self.result, kind=_RESULT_KIND, version=_RESULT_VERSION)

    def _read_description(self) -> Record:
        return migrations.run_description(super()._read_description())

    def _is_finished(self) -> bool:
        return self.result.exists()

    def _other_files(self) -> list[Path]:
        return [*super()._other_files(), self.cross_validation, self.refit.path]
