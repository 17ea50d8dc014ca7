"""Train on feature tensors, for tasks that have no images."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cocge_pyg.config.settings import OWN_DATA_PRESET, Config
from cocge_pyg.core.space import Pair, checked_pairs
from cocge_pyg.data.dataset import SPLITS
from cocge_pyg.data.labels import Entry, Labels
from cocge_pyg.data.words.lookup import Vectors, codes
from cocge_pyg.errors import CocgeError
from cocge_pyg.inference.predictor import Predictor
from cocge_pyg.training.callbacks import EpochCallback
from cocge_pyg.training.run import train


def fit(
    features: Tensor,
    pairs: Sequence[Pair],
    *,
    vectors: Vectors | None = None,
    splits: Sequence[str] | None = None,
    groups: Sequence[object] | None = None,
    callbacks: Sequence[EpochCallback] = (),
    **settings: Any,
) -> Predictor:
    """Train on ``features [N, F]`` and their pairs of names, and return the predictor. No file is left behind.

    It holds out some pairs to choose the epoch and calibrate, and then, unless ``refit=False``, trains on everything.

    Args:
        vectors: One for each name. Without them or the setting ``words``, names get codes that only tell them apart.
        splits: ``train``, ``val`` or ``test`` for each row, in place of the automatic split.
        groups: Rows of one group stay in one split.
        callbacks: Functions that are called with an :class:`EpochReport` after each epoch.
        settings: Any of :class:`Config`'s, or the model's.
    """
    features, named = torch.as_tensor(features).detach().float().cpu(), checked_pairs(pairs)
    lengths = {len(column) for column in (named, splits, groups) if column is not None}
    if features.dim() != 2 or lengths != {len(features)}:
        raise CocgeError(f"The features have the shape {tuple(features.shape)}. Give [N, F], and N of each other list.")
    for row in (~features.isfinite().all(dim=1)).nonzero()[:1, 0].tolist():
        raise CocgeError(f"Row {row} of the features has a NaN or infinite value. Replace it, or remove the row.")
    config = Config.create(**{"preset": OWN_DATA_PRESET, "refit": True, **settings})
    # By position: a pandas column would be indexed by its labels.
    split_of, group_of = ([""] * len(named) if column is None else [*map(_text, column)] for column in (splits, groups))
    entries = [Entry(f"Row {row}", f"{row:012}", pair, split_of[row], group_of[row]) for row, pair in enumerate(named)]
    dataset = Labels(Path.cwd(), Path.cwd(), entries).checked(from_program=True).dataset(config.seed_of_split)
    parts: dict[str, Any] = {
        name: replace(split, features=features[[int(row) for row in split.images]])
        for name, split in zip(SPLITS, map(dataset.split, SPLITS), strict=True)
    }
    if vectors is None and not config.words:
        vectors = codes(sorted({name for pair in dataset.train.pairs for name in pair}))
    with tempfile.TemporaryDirectory() as folder:
        train(replace(dataset, vectors=vectors, **parts), folder, config, callbacks=callbacks)
        return Predictor.load(folder, device=config.device)


def _text(value: object) -> str:
    return str(value.item() if isinstance(value, Tensor) else value)
