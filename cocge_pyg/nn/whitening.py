"""Even out the directions of frozen features, so that the faint ones are learnt as fast as the strong ones."""

import math

import torch
from torch import Tensor, nn

_MOST_ROWS = 16_384


def standardisation(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and deviation ``[F]``. A channel that hardly moves must not explode on a new image."""
    deviation, mean = torch.std_mean(features, dim=0, correction=0)
    moving = deviation[deviation > 0]
    return mean, deviation.clamp(min=0.01 * float(moving.median()) if len(moving) else 1)


class Whitening(nn.Module):
    """Projects standardised features on their ``width`` strongest directions, scales those alike, and mixes them.

    The mixing spreads every direction over all outputs, so that dropout afterwards removes none of them whole.
    Directions whose variance is under ``damping`` channels' worth are mostly noise, and are not raised further.
    """

    matrix: Tensor

    def __init__(self, feature_dim: int, width: int, damping: float = 3.0) -> None:
        super().__init__()
        self.damping = damping
        self.register_buffer("matrix", torch.randn(feature_dim, width) / math.sqrt(feature_dim))

    def forward(self, features: Tensor) -> Tensor:
        """``[B, F]`` -> ``[B, width]``."""
        return features @ self.matrix

    @torch.no_grad()
    def fit(self, features: Tensor, mean: Tensor, deviation: Tensor) -> None:
        """From an even sample of ``features [N, F]``, with the ``mean`` and ``deviation`` that standardise them."""
        sample = features[:: math.ceil(len(features) / _MOST_ROWS)].to("cpu", torch.float32, copy=True)
        sample, width = sample.sub_(mean.cpu()).div_(deviation.cpu()), self.matrix.shape[1]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _, sizes, axes = torch.svd_lowrank(sample, q=min(width, *sample.shape), niter=1)
            mixing = torch.linalg.qr(torch.randn(width, len(sizes))).Q.T
        variances = sizes.square() / len(sample)
        if (kept := (variances / (variances + self.damping)).sum()) > 0:
            self.matrix.copy_(axes * (width / kept / (variances + self.damping)).sqrt() @ mixing)
