"""A run from a vocabulary and photos without labels."""

import logging
from pathlib import Path

import torch

from cocge_pyg.config.settings import Config
from cocge_pyg.core.calibration import Calibration
from cocge_pyg.core.pair_prior import estimate_unseen_share
from cocge_pyg.data.dataset import FACTORS, Dataset, Split
from cocge_pyg.data.folders import read_label_folders, tables_in
from cocge_pyg.data.images import expand_images
from cocge_pyg.data.sources import DataSource, is_benchmark
from cocge_pyg.encoders.features import FeatureCache
from cocge_pyg.errors import CocgeError
from cocge_pyg.nn.off_topic import OffTopicDetector
from cocge_pyg.store.checkpoint import Checkpoint
from cocge_pyg.tasks.preparation import untrained_checkpoint
from cocge_pyg.utils.distributed import Team

logger = logging.getLogger(__name__)

# They only say what the user's photos have in common.
_MOST_PHOTOS = 1000


def is_unlabelled(data: DataSource, config: Config) -> bool:
    """Whether it is a folder without a table, whose subfolders are not called by any of the vocabulary's names."""
    if not (config.vocabulary and isinstance(data, str | Path) and (folder := Path(data)).is_dir()):
        return False
    if config.layout or is_benchmark(folder) or tables_in(folder, "labels"):
        return False
    form = config.label_form()
    entries = read_label_folders(folder, FACTORS, form).entries
    return not any(name.casefold() in form.known for entry in entries for name in entry.pair)


def unlabelled_checkpoint(folder: Path, config: Config, team: Team, progress: bool) -> Checkpoint:
    paths, nothing = list(expand_images(folder)), Split((), (), ())
    dataset = Dataset(folder, folder, nothing, nothing, nothing, config.factor_names()).with_vocabulary(
        config.vocabulary
    )
    checkpoint = untrained_checkpoint(dataset, config, team).to(team.device)
    sample = paths[:: 1 + (len(paths) - 1) // _MOST_PHOTOS]
    if len(features := FeatureCache(checkpoint.backbone).get_readable(sample, progress=progress)[1]) < 2:
        raise CocgeError(f"{folder} has fewer than two readable photos. Give some dozens of all kinds.")
    checkpoint.model.observe(features.to(team.device), torch.empty(0, dtype=torch.long))
    share = estimate_unseen_share(config.knowledge().listed(checkpoint.space)[1])
    checkpoint.calibration = Calibration(unseen_share=share).for_share(config.unseen_share or share)
    checkpoint.off_topic = OffTopicDetector.fit(features)
    return checkpoint
