"""Find the images that look alike, to test a caption against them and to train with them in one batch."""

import math

import torch
from torch import Tensor

# By the time that an image's turn comes, its very nearest ones are often taken.
_NEIGHBOURS_A_PLACE = 8


def nearest_others(features: Tensor, count: int) -> Tensor:
    """``[N, F]`` -> ``[N, count]``: each row's nearest other rows. Among equals, the earlier one comes first."""
    nearest = []
    for rows in torch.arange(len(features)).split(1024):
        distances = torch.cdist(features[rows], features).scatter(1, rows[:, None], math.inf)
        nearest.append(distances.argsort(dim=1, stable=True)[:, :count].clone())
    return torch.cat(nearest)


class LookAlikes:
    """Orders of the rows of ``features [N, F]`` in which near ones stand together, in groups of up to ``size``."""

    def __init__(self, features: Tensor, size: int) -> None:
        self._size = size
        self._neighbours = nearest_others(features, min(_NEIGHBOURS_A_PLACE * size, len(features) - 1))

    def order(self) -> Tensor:
        """``[N]``: every row once. The rows come up at random, and each brings its nearest ones that are still free."""
        taken: dict[int, None] = {}
        for row in torch.randperm(len(self._neighbours)).tolist():
            if row not in taken:
                free = [other for other in self._neighbours[row].tolist() if other not in taken]
                taken |= dict.fromkeys([row, *free[: self._size - 1]])
        return torch.tensor([*taken])
