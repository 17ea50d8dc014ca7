"""A whole captioning run."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cocge_pyg.captioning.checkpoint import CaptionCheckpoint
from cocge_pyg.captioning.config import CaptionConfig
from cocge_pyg.captioning.data import CaptionData, read_captions
from cocge_pyg.captioning.loops import open_words
from cocge_pyg.captioning.regions import RegionBackbone
from cocge_pyg.captioning.runs import CaptionFolder
from cocge_pyg.captioning.schedule import STAGES, Examples, Schedule
from cocge_pyg.captioning.sizing import default_config, warn_if_too_small
from cocge_pyg.captioning.stages import Stage, differences, train_stage
from cocge_pyg.captioning.tokens import Vocabulary
from cocge_pyg.data.digests import file_digests
from cocge_pyg.data.images import check_images
from cocge_pyg.encoders import load_backbone
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.devices import choose_device
from cocge_pyg.utils.storage import Record, fingerprint, write_atomically

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CaptionTrainingResult:
    """``history`` has the rows of ``log.csv``."""

    folder: Path
    history: list[Record]


def train_captioner(
    data: str | Path,
    out: str | Path,
    config: CaptionConfig | None = None,
    *,
    images: str | Path | None = None,
    start_from: str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> CaptionTrainingResult:
    """Train the judges and the captioner into the folder ``out``.

    Args:
        data: A table with the columns ``image`` and ``caption``, Hugging Face's imagefolder, Flickr's token file,
            Karpathy's JSON or COCO's annotations.
        out: The run folder to write.
        config: By default the resumed run's, or else that of ``start_from``, or else what suits the data's size.
        images: Their folder; by default the file's own, or ``images`` in it.
        start_from: Another run on the same data. Its stages are taken over where their settings agree.
        resume: Go on from the last whole epoch, or start if there is none.
        overwrite: Replace the run in ``out``.
        progress: Show progress bars.
    """
    options = {"resume": resume, "overwrite": overwrite, "progress": progress}
    return train_with(lambda default: config or default, data, out, images, start_from, **options)


def train_with(
    choose: Callable[[CaptionConfig], CaptionConfig],
    data: str | Path,
    out: str | Path,
    images: str | Path | None,
    start_from: str | Path | None,
    *,
    resume: bool,
    overwrite: bool,
    progress: bool,
) -> CaptionTrainingResult:
    """``choose`` makes the settings from the default ones, which are known only once the data has been read."""
    folder, donor = CaptionFolder(out), None if start_from is None else CaptionFolder(start_from)
    earlier = folder if resume and folder.description.exists() else donor
    config = choose(earlier.config() if earlier else CaptionConfig())
    stored = earlier.stored_data() if earlier and earlier.split.exists() else None
    captions = read_captions(data, images, config.columns, skip_bad_rows=config.skip_bad_rows, earlier=stored)
    if earlier is None:
        config = choose(default_config(len(captions.split("train")), config.backbone))
    with folder.locked():
        folder.check_start(resume=resume, overwrite=overwrite)
        schedule = _prepare(captions, config, progress)
        stages = list(schedule.stages())
        if not overwrite:
            _check_resumable(stages, folder)
        gifts = {} if donor is None else _agreeing(stages, donor)
        if overwrite:
            folder.remove_log()
            for path in folder.trained_files:
                if path != folder.log and not any(map(path.samefile, gifts.values())):
                    path.unlink()
        folder.describe(config, captions)
        for name, path in gifts.items():
            if not folder.stage(name).exists():
                write_atomically(folder.stage(name), path.read_bytes())
        networks, history = schedule.networks, []
        for stage in stages:
            history += train_stage(stage, folder.stage(stage.name), len(captions.split("train")), progress)
            if stage.network is networks.mle:
                networks.captioner.load_state_dict(networks.mle.state_dict())
            folder.write_log(history)
        networks.save(folder.model)
        return CaptionTrainingResult(folder=folder.path, history=history)


def starting_config(out: str | Path, default: CaptionConfig, resume: bool) -> CaptionConfig:
    return CaptionFolder(out).config() if resume and CaptionFolder(out).description.exists() else default


def _prepare(data: CaptionData, config: CaptionConfig, progress: bool) -> Schedule:
    device, parts = choose_device(config.device), (data.split("train"), data.split("val"))
    vocabulary = Vocabulary.counted(parts[0].all_captions, config.min_count)
    if not vocabulary.words:
        raise CocgeError(f"No word is in the training captions {config.min_count} times. Lower min_count.")
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in data.splits.items())
    logger.info("Images: %s. Words: %s.", sizes, f"{len(vocabulary.words):,}")
    warn_if_too_small(parts[0], vocabulary)
    check_images(data.paths("test"))  # Now, and not after training.
    whole = load_backbone(config.backbone, preprocessing="whole", image_size=config.image_size)
    regions = RegionBackbone(whole, config.grid)
    networks = CaptionCheckpoint(config, vocabulary, regions, open_words(parts[0].all_captions)).to(device)
    paths = data.paths("train") + data.paths("val")
    features = networks.backbone.cached_features(paths, progress).split([len(part) for part in parts])
    networks.measure(features[0])
    inputs = [networks.backbone.fingerprint(), file_digests(paths), [part.captions for part in parts]]
    train, val = (Examples(part, rows, networks) for part, rows in zip(parts, features, strict=True))
    return Schedule(networks, train, val, fingerprint({}, inputs))


def _check_resumable(stages: Sequence[Stage], folder: CaptionFolder) -> None:
    stored = [stage for stage in stages if folder.stage(stage.name).exists()]
    missing = {name for name in STAGES if not folder.stage(name).exists()}
    if (
        missing
        and folder.model.exists()
        and (missing != {"tune"} or CaptionCheckpoint.load(folder.model).config.objective != "mle")
    ):
        raise CocgeError(f"{folder.path} has lost its stages' files, so it cannot go on. Choose another --out.")
    if folder.stage("tune").exists() and stages[-1].name != "tune":
        raise CocgeError(f"{folder.path} has been fine-tuned. For objective=mle, use --start-from and another --out.")
    for stage in stored:
        if changed := differences(stage, folder.stage(stage.name)):
            raise CocgeError(
                f"{folder.path}: the stage {stage.name} was trained with {'; '.join(changed)}. "
                f"Resume with the same, or choose another --out and add --start-from {folder.path}."
            )


def _agreeing(stages: Sequence[Stage], donor: CaptionFolder) -> dict[str, Path]:
    donor.config()  # Refuses a folder that holds no run.
    gifts = {}
    for stage in stages:
        if (path := donor.stage(stage.name)).exists():
            if changed := differences(stage, path):
                logger.info("%s is not taken from %s, which has %s.", stage.name, donor.path, "; ".join(changed))
            else:
                logger.info("%s is taken from %s.", stage.name, donor.path)
                gifts[stage.name] = path
    return gifts
