"""Refuse a run that cannot fit, before it takes the machine down."""

from itertools import combinations

import torch

from cocge_pyg.core.space import CompositionSpace, describe_grid
from cocge_pyg.errors import CocgeError
from cocge_pyg.nn.execution import device_memory

# rho, weights, offsets, norms, masks, candidate ids, the sampler's tables, and copies while they are replaced or saved.
# The most that was measured, over training, evaluation, prediction and the report, is 103.
_BYTES_PER_GRID_CELL = 120


def check_memory(space: CompositionSpace, device: torch.device, step: tuple[int, str] = (0, "")) -> None:
    """``step`` is a model's :meth:`step_bytes`. Without it, only what any model needs for the grid is counted."""
    step_bytes, cure = step
    cells = sum(first * second for first, second in combinations(space.shape, 2))
    grid_bytes, available = _BYTES_PER_GRID_CELL * cells, device_memory(device)
    if grid_bytes + step_bytes > available:
        if grid_bytes > available:
            cure = "Use fewer states or objects: in either world the grid of all pairs is held."
        raise CocgeError(
            f"{describe_grid(space)} would need about "
            f"{(grid_bytes + step_bytes) / 2**30:,.1f} GiB, and {device} has {available / 2**30:,.1f} GiB. {cure}"
        )
