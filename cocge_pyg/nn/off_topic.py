"""Tell samples that are unlike the training data, by their Mahalanobis distance from it."""

import math

import torch
from torch import Tensor, nn

from cocge_pyg.nn.whitening import standardisation
from cocge_pyg.utils.seeding import seeded

FALSE_ALARMS = 0.01

_DIRECTIONS = 128
_MOST_ROWS = 4096
_ROWS_PER_DIRECTION = 4
_FEWEST_ROWS = 10
_FLOOR = 1e-4


class OffTopicDetector(nn.Module):
    """A Gaussian over the training features, and the distance from it that few samples of their kind exceed.

    The covariance is that of probabilistic PCA: the K leading directions have variances of their own, and all others
    share one. It takes K x F numbers to store, and can be estimated from fewer rows than F.

    Args:
        mean, scale: ``[F]`` each. They standardise the features.
        directions: ``[F, K]``, orthonormal.
        variances: ``[K + 1]``: along each direction, and then along any other.
        threshold: A scalar. Samples at a greater distance are off topic.
    """

    mean: Tensor
    scale: Tensor
    directions: Tensor
    variances: Tensor
    threshold: Tensor

    def __init__(self, mean: Tensor, scale: Tensor, directions: Tensor, variances: Tensor, threshold: Tensor) -> None:
        super().__init__()
        width, count = directions.shape
        if (mean.shape, scale.shape, variances.shape, threshold.shape) != ((width,), (width,), (count + 1,), ()):
            raise ValueError("the off-topic detector's tensors differ in size")
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)
        self.register_buffer("directions", directions)
        self.register_buffer("variances", variances)
        self.register_buffer("threshold", threshold)

    @classmethod
    @torch.no_grad()
    def fit(cls, features: Tensor, held_out: Tensor | None = None) -> "OffTopicDetector | None":
        """From the training ``features [N, F]``; ``None`` if they are too few to tell.

        The threshold lets ``FALSE_ALARMS`` of ``held_out [M, F]`` count as off topic. Those must be on topic and not
        among ``features``, which lie closer than new samples will. By default a fifth of ``features`` is set aside.
        """
        with seeded(0, torch.device("cpu")):
            rows = torch.randperm(len(features))
            if held_out is None or len(held_out) < _FEWEST_ROWS:
                aside = min(len(rows) // 5, _MOST_ROWS)
                held_out, rows = features[rows[:aside]], rows[aside:]
            if min(len(rows), len(held_out)) < _FEWEST_ROWS:
                return None
            detector = cls(*_gaussian(features[rows[:_MOST_ROWS]].float().cpu()), torch.tensor(1.0))
        detector.threshold = _upper_limit(detector.distance(held_out.float().cpu()))
        return detector

    def distance(self, features: Tensor) -> Tensor:
        """The Mahalanobis distance. Shapes: ``[B, F]`` -> ``[B]``."""
        standard = (features - self.mean) / self.scale
        along = standard @ self.directions
        across = standard - along @ self.directions.T
        return (
            (along.square() / self.variances[:-1]).sum(dim=1) + across.square().sum(dim=1) / self.variances[-1]
        ).sqrt()

    def forward(self, features: Tensor) -> Tensor:
        """Whether each sample is off topic. Shapes: ``[B, F]`` -> bool ``[B]``."""
        return self.distance(features) > self.threshold


def _gaussian(features: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, width = features.shape
    mean, scale = standardisation(features)
    standard = (features - mean) / scale
    count = min(_DIRECTIONS, rows // _ROWS_PER_DIRECTION, width)
    _, lengths, directions = torch.svd_lowrank(standard, q=count, niter=2)
    along = lengths.square() / rows
    rest = (standard.square().sum() / rows - along.sum()) / max(1, width - count)
    return mean, scale, directions.contiguous(), torch.cat([along, rest[None]]).clamp(min=_FLOOR)


def _upper_limit(distances: Tensor) -> Tensor:
    """What a new distance exceeds with the probability ``FALSE_ALARMS``, if it is drawn like these."""
    rank = math.ceil((len(distances) + 1) * (1 - FALSE_ALARMS))
    if rank <= len(distances):
        return distances.kthvalue(rank).values
    # Too few to reach so far into the tail, which is then taken to be log-normal.
    spread, centre = torch.std_mean(distances.clamp(min=_FLOOR).log())
    reach = float(torch.special.ndtri(torch.tensor(1 - FALSE_ALARMS))) * (1 + 4 / len(distances))
    return torch.maximum(distances.max(), (centre + reach * spread).exp())
