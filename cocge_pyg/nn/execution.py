"""How a model computes, as opposed to what: nothing here is part of a checkpoint's meaning."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import get_args

import psutil
import torch

from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.utils.choices import Backend, ComputePath, Precision
from cocge_pyg.utils.distributed import ALONE, Team

_DEFAULT_BUDGET = 3 * 2**30
_GROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True, kw_only=True)
class Execution:
    """How a model computes. Assign one to ``model.execution``.

    Attributes:
        path: ``auto`` is ``factored`` wherever that is exact, and ``gcnconv`` elsewhere.
        backend: The sparse layout of the ``gcnconv`` path.
        tile: Pairs in a tile of the factored loss; by default chosen for the device.
        memory_budget_mib: For intermediates that would otherwise be computed twice. By default 3 GiB, or a
            quarter of the device's memory if that is less. Only as much as helps is taken.
        precision: Of the training step's matrix products. Sums, weights and evaluation stay in float32.
    """

    path: ComputePath = "auto"
    backend: Backend = "csr"
    tile: int | None = None
    memory_budget_mib: int | None = None
    precision: Precision = "float32"
    team: Team = ALONE

    def __post_init__(self) -> None:
        for name, choices in ("path", ComputePath), ("backend", Backend), ("precision", Precision):
            if getattr(self, name) not in get_args(choices):
                raise CocgeError(unknown(name, getattr(self, name), get_args(choices)))
        if self.tile is not None and not 1 <= self.tile <= 32768:
            raise CocgeError(f"tile is {self.tile}. Give 1 to 32768 pairs.")
        if self.memory_budget_mib is not None and self.memory_budget_mib < 0:
            raise CocgeError(f"memory_budget_mib is {self.memory_budget_mib}. Give 0 or more.")

    @property
    def half_dtype(self) -> torch.dtype | None:
        return {"float16": torch.float16, "bfloat16": torch.bfloat16}.get(self.precision)

    def budget_bytes(self, device: torch.device) -> int:
        if self.memory_budget_mib is not None:
            return self.memory_budget_mib * 2**20
        return min(_DEFAULT_BUDGET, device_memory(device) // 4)


@cache
def device_memory(device: torch.device) -> int:
    """The device's bytes in all, within the limits of a container, a batch job or ``ulimit -v``."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    limits, own = [int(psutil.virtual_memory().total)], Path("/proc/self/cgroup")
    groups = [Path(line.split(":")[-1].lstrip("/")) for line in own.read_text().splitlines()] if own.is_file() else []
    for group in {Path(), *groups, *(parent for inner in groups for parent in inner.parents)}:
        for file in _GROUPS / group / "memory.max", _GROUPS / "memory" / group / "memory.limit_in_bytes":
            with suppress(OSError, ValueError):
                limits.append(int(file.read_text()))
    if hasattr(psutil, "RLIMIT_AS") and (most := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        limits.append(max(0, most - psutil.Process().memory_info().vms))
    return min(limits)
