"""Hand runs their features and word vectors, so that each of a hundred runs need not load two pretrained models."""

from dataclasses import replace

import torch
from sources import SPLITS
from torch import Tensor

from cocge_pyg import Config
from cocge_pyg.datasets import FeatureDataset, Splits, load_word_vectors

_DIRECTIONS = 512  # As many as the paper's ResNet-18 has channels.


def with_inputs(data: Splits, config: Config, *, even: bool) -> Splits:
    """With ``even``, the words are centred and the features :func:`evened`. The paper's methods then learn faster."""
    features = [FeatureDataset(data, split, config).features for split in SPLITS]
    words, space = torch.cat(load_word_vectors(data, config)), data.space(config.world)
    if even:
        features, words = evened(features), words - words.mean(dim=0)
    train, val, test = (replace(data.split(name), features=part) for name, part in zip(SPLITS, features, strict=True))
    vectors = dict(zip([*space.states, *space.objects], words, strict=True))
    return replace(data, train=train, val=val, test=test, vectors=vectors)


def evened(parts: list[Tensor]) -> list[Tensor]:
    """Each ``[N, F]`` along the first part's strongest directions, which are divided by the root of their deviation."""
    deviation, mean = torch.std_mean(parts[0], dim=0)
    parts = [(part - mean) / deviation.where(deviation > 0, 1) for part in parts]
    variances, axes = (kept[..., -_DIRECTIONS:] for kept in torch.linalg.eigh(parts[0].T.cov()))
    projection = axes / variances.clamp(min=1e-6 * float(variances[-1])) ** 0.25
    projection /= (parts[0] @ projection).std()
    return [part @ projection for part in parts]
