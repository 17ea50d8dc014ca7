"""The files of a captioning run's folder."""

from dataclasses import replace
from pathlib import Path

from cocge_pyg.captioning.config import CaptionConfig
from cocge_pyg.captioning.data import CaptionData, CaptionSplit
from cocge_pyg.captioning.schedule import STAGES
from cocge_pyg.data.dataset import SPLITS
from cocge_pyg.errors import CocgeError
from cocge_pyg.store.files import RunFiles
from cocge_pyg.utils.storage import read_json, restoring, write_json

_SPLIT_KIND, _VERSION = "cocge caption split", 1


class CaptionFolder(RunFiles):
    """``model.safetensors`` is from the last time that all stages ended."""

    kind, version = "cocge caption run", _VERSION

    def stage(self, name: str) -> Path:
        return self.path / f"stage-{name}.safetensors"

    @property
    def trained_files(self) -> list[Path]:
        return [path for path in (self.model, self.log, *map(self.stage, STAGES)) if path.exists()]

    @property
    def has_progress(self) -> bool:
        return bool(self.trained_files)

    def describe(self, config: CaptionConfig, data: CaptionData) -> None:
        """The captions are copied with their split, so that later edits cannot change what was held out."""
        self._write_description(data.image_folder, {"config": config.to_dict()})
        rows = {
            name: {image: [*map(" ".join, texts)] for image, texts in zip(part.images, part.captions, strict=True)}
            for name, part in data.splits.items()
        }
        write_json(self.split, rows, kind=_SPLIT_KIND, version=_VERSION)

    def config(self) -> CaptionConfig:
        record = self._read_description()
        with restoring(self.description):
            return CaptionConfig.from_record(record["config"])

    def data(self, images: str | Path | None = None) -> CaptionData:
        folder = self.data_path() if images is None else Path(images)
        if not folder.is_dir():
            raise CocgeError(f"{folder} is missing. Say where the run's images are now with --images.")
        return replace(self.stored_data(), image_folder=folder)

    def stored_data(self) -> CaptionData:
        """The run's copy of its captions and split, whether or not the images are still there."""
        record = read_json(self.split, kind=_SPLIT_KIND, version=_VERSION)
        with restoring(self.split):
            splits = {
                name: CaptionSplit(
                    tuple(record[name]),
                    tuple(tuple(tuple(text.split()) for text in texts) for texts in record[name].values()),
                )
                for name in SPLITS
            }
        return CaptionData(self.data_path(), splits)

    def _is_finished(self) -> bool:
        return self.model.exists()
