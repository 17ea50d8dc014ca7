"""The files of a captioning run's folder."""

from pathlib import Path

from cocge_pyg._storage import Record, read_json, write_json
from cocge_pyg.captioning.config import CaptionConfig
from cocge_pyg.captioning.data import CaptionData, CaptionSplit
from cocge_pyg.captioning.schedule import STAGES
from cocge_pyg.checkpoint import MODEL_FILE
from cocge_pyg.data.dataset import SPLITS
from cocge_pyg.errors import CocgeError, reason

_RUN_KIND, _SPLIT_KIND, _VERSION = "cocge caption run", "cocge caption split", 1


class CaptionFolder:
    """``run.json`` says what is trained, and ``model.safetensors`` that all stages have ended."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.description, self.split = self.path / "run.json", self.path / "split.json"
        self.model, self.log = self.path / MODEL_FILE, self.path / "log.csv"

    def stage(self, name: str) -> Path:
        return self.path / f"stage-{name}.safetensors"

    @property
    def trained_files(self) -> list[Path]:
        return [path for path in (self.model, self.log, *map(self.stage, STAGES)) if path.exists()]

    def check_start(self, *, resume: bool, overwrite: bool) -> None:
        if resume and overwrite:
            raise CocgeError("--resume and --overwrite exclude each other. Give one of them.")
        if overwrite:
            return
        if self.description.exists():
            self._read_description()
        elif self.trained_files or self.split.exists():
            raise CocgeError(
                f"{self.path} holds files that a run would replace. Choose another --out, or add --overwrite."
            )
        if self.trained_files and not resume:
            raise CocgeError(
                f"{self.path} holds a run. Choose another --out, or add --resume to go on or --overwrite to replace it."
            )

    def describe(self, config: CaptionConfig, data: CaptionData) -> None:
        """The captions are copied with their split, so that later edits cannot change what was held out."""
        images, here = data.image_folder.resolve(), self.path.resolve()
        place = images.relative_to(here) if images.is_relative_to(here) else images
        record = {"images": place.as_posix(), "config": config.to_dict()}
        write_json(self.description, record, kind=_RUN_KIND, version=_VERSION)
        rows = {
            name: {image: [*map(" ".join, texts)] for image, texts in zip(part.images, part.captions, strict=True)}
            for name, part in data.splits.items()
        }
        write_json(self.split, rows, kind=_SPLIT_KIND, version=_VERSION)

    def config(self) -> CaptionConfig:
        return CaptionConfig().updated(**self._read_description()["config"])

    def finished_stages(self) -> tuple[str, ...]:
        """Those that the model was made from."""
        return STAGES[:-1] if self.config().objective == "mle" else STAGES

    def images(self) -> Path:
        return self.path / str(self._read_description()["images"])

    def data(self, images: str | Path | None = None) -> CaptionData:
        folder = self.images() if images is None else Path(images)
        if not folder.is_dir():
            raise CocgeError(f"{folder} is missing. Say where the run's images are now with --images.")
        record = read_json(self.split, kind=_SPLIT_KIND, version=_VERSION)
        try:
            splits = {
                name: CaptionSplit(
                    tuple(record[name]),
                    tuple(tuple(tuple(text.split()) for text in texts) for texts in record[name].values()),
                )
                for name in SPLITS
            }
        except (KeyError, TypeError, AttributeError) as error:
            raise CocgeError(f"{self.split}: damaged ({reason(error)}). Restore it from a copy.") from error
        return CaptionData(folder, splits)

    def _read_description(self) -> Record:
        if not self.description.is_file():
            raise CocgeError(f"{self.description} is missing. Give the folder that training wrote with --out.")
        record = read_json(self.description, kind=_RUN_KIND, version=_VERSION)
        if not isinstance(record.get("config"), dict) or "images" not in record:
            raise CocgeError(f"{self.description}: it lacks the settings or the images' path. Restore it from a copy.")
        return record
