"""Layers that map image features to the embedding space."""

from torch import nn

from cocge_pyg.nn.dropout import Dropout


def block(in_features: int, out_features: int, dropout: float = 0.5) -> nn.Sequential:
    """A linear layer from ``in_features`` to ``out_features``, LayerNorm, ReLU, and dropout at the rate ``dropout``."""
    return nn.Sequential(nn.Linear(in_features, out_features), nn.LayerNorm(out_features), nn.ReLU(), Dropout(dropout))


def frozen_head(in_features: int, out_features: int, dropout: float = 0.5) -> nn.Sequential:
    """The three layers that the paper's graph models put on a frozen backbone. Arguments are as in :func:`block`."""
    return nn.Sequential(
        block(in_features, 768, dropout), block(768, 1024, dropout), nn.Linear(1024, out_features), nn.ReLU()
    )
