"""Refuse a run that cannot fit, before it takes the machine down."""

import torch

from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.errors import CocgeError
from cocge_pyg.nn.execution import device_memory

# rho, weights, offsets, norms, masks, candidate ids, the sampler's tables, and copies while they are replaced or saved.
_BYTES_PER_GRID_CELL = 80


def check_memory(space: CompositionSpace, device: torch.device, step: tuple[int, str] = (0, "")) -> None:
    """``step`` is a model's :meth:`step_bytes`. Without it, only what any model needs for the grid is counted."""
    step_bytes, cure = step
    grid_bytes, available = _BYTES_PER_GRID_CELL * space.grid_size, device_memory(device)
    if grid_bytes + step_bytes > available:
        if grid_bytes > available:
            cure = "Use fewer states or objects: in either world the grid of all pairs is held."
        raise CocgeError(
            f"{len(space.states):,} states x {len(space.objects):,} objects would need about "
            f"{(grid_bytes + step_bytes) / 2**30:,.1f} GiB, and {device} has {available / 2**30:,.1f} GiB. {cure}"
        )
