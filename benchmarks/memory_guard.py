"""Keep a benchmark within the machine's memory. Jobs that take turns stay alive together, so their needs add up."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

import psutil
import torch

from cocge_pyg.nn.execution import device_memory

J = TypeVar("J", bound=Hashable)

_CPU = torch.device("cpu")


def memory_budget(device: torch.device = _CPU) -> int:
    """The bytes that a group may take: at most 70% of the memory, and 90% of what is free at present."""
    limits = [0.7 * device_memory(_CPU), 0.9 * psutil.virtual_memory().available]
    if device.type == "cuda":
        limits.append(0.9 * torch.cuda.mem_get_info(device)[0])
    return int(min(limits))


def fit_groups(needs: Mapping[J, int], budget: int, shared: J | None = None) -> tuple[list[list[J]], dict[J, str]]:
    """Split jobs into groups that each fit, to be run one after another.

    Args:
        needs: Each job's peak in bytes, with its process' imports.
        budget: The bytes for one group, such as :func:`memory_budget` gives.
        shared: A job that joins every group, so that times from different groups can be compared through it.

    Returns:
        The groups, and the reason for each job that fits in none.
    """
    base = [shared] if shared is not None and needs[shared] <= budget else []
    groups: list[list[J]] = []
    skipped = {}
    for job in (job for job in needs if job not in base):
        home = next((group for group in [*groups, base] if sum(map(needs.__getitem__, [*group, job])) <= budget), None)
        if home is None:
            need = sum(map(needs.__getitem__, [*base, job]))
            skipped[job] = f"needs about {need / 2**30:,.1f} GiB, and the budget is {budget / 2**30:.1f}"
        elif home is base:
            groups.append([*base, job])
        else:
            home.append(job)
    return groups or ([base] if base else []), skipped
