"""Layers that map image features to the embedding space."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.nn.dropout import Dropout
from cocge_pyg.nn.whitening import standardisation

# About the length that the learnt part of an embedding soon has.
_START_SCALE = 30.0


def block(in_features: int, out_features: int, dropout: float = 0.5) -> nn.Sequential:
    """A linear layer from ``in_features`` to ``out_features``, LayerNorm, ReLU, and dropout at the rate ``dropout``."""
    return nn.Sequential(nn.Linear(in_features, out_features), nn.LayerNorm(out_features), nn.ReLU(), Dropout(dropout))


def frozen_head(in_features: int, out_features: int, dropout: float = 0.5) -> nn.Sequential:
    """The three layers that the paper's graph models put on a frozen backbone. Arguments are as in :func:`block`."""
    return nn.Sequential(
        block(in_features, 768, dropout), block(768, 1024, dropout), nn.Linear(1024, out_features), nn.ReLU()
    )


def short_head(in_features: int, out_features: int) -> nn.Sequential:
    """CompCos' two layers. Without a final ReLU, an image can point anywhere."""
    return nn.Sequential(block(in_features, 768), nn.Linear(768, out_features))


class LanguageHead(nn.Module):
    """Starts as a projection of the image vector, which is the first ``joint`` features. ``learnt`` adds to that."""

    centre: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, in_features: int, joint: int, out_features: int) -> None:
        super().__init__()
        self.projection = nn.Linear(joint, out_features, bias=False)
        self.learnt = nn.Sequential(Dropout(0.5), *short_head(in_features, out_features))
        for weight in self.learnt[-1].parameters():
            nn.init.zeros_(weight)
        self.register_buffer("centre", torch.zeros(joint))
        self.register_buffer("mean", torch.zeros(in_features))
        self.register_buffer("deviation", torch.ones(in_features))

    @torch.no_grad()
    def start(self, basis: Tensor, features: Tensor) -> None:
        """From ``basis [out_features, joint]`` and the training ``features [N, in_features]``."""
        self.projection.weight.copy_(basis)
        self.centre.copy_(F.normalize(features[:, : len(self.centre)], dim=1).mean(dim=0))
        for buffer, value in zip((self.mean, self.deviation), standardisation(features), strict=True):
            buffer.copy_(value)

    def forward(self, features: Tensor) -> Tensor:
        images = F.normalize(features[:, : len(self.centre)], dim=1) - self.centre
        embedded: Tensor = _START_SCALE * self.projection(images) + self.learnt((features - self.mean) / self.deviation)
        return embedded
