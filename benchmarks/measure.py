"""Measure one variant at one size, in this process, and print the result as JSON. scaling.py runs it."""

import argparse
import json
import statistics
import sys
import time
import warnings
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import torch
from sizes import SIZES
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from variants import BUILDERS, Problem

from cocge_pyg.utils.distributed import join_team

READY = "ready"


class LiveTensors(TorchDispatchMode):
    """The peak of the bytes in live tensors: what a GPU would have to hold, less its kernels' own workspaces."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}
        self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for tensor in tree_leaves((args, result)):
            for part in _dense_parts(tensor) if isinstance(tensor, torch.Tensor) else ():
                storage = part.untyped_storage()
                if id(storage) not in self.sizes:
                    weakref.finalize(storage, self.sizes.pop, id(storage), None)
                self.sizes[id(storage)] = storage.nbytes()
        self.peak = max(self.peak, sum(self.sizes.values()))
        return result


def _dense_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    if tensor.layout == torch.sparse_coo:
        return [tensor.indices(), tensor._values()]
    if tensor.layout == torch.sparse_csr:
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor] if tensor.layout == torch.strided else []


def peak_resident_bytes() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # getrusage would start from the parent's peak.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def timed(job: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    job()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variant", choices=BUILDERS)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--repeats", type=int, default=3, help="rounds, of at least one timed call each")
    parser.add_argument("--seconds", type=float, default=0.4, help="a round goes on for this long")
    parser.add_argument("--take-turns", action="store_true", help="wait for a line of input before each round")
    parser.add_argument("--live", action="store_true", help="also count live tensor bytes, in one more call")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR")

    def wait_for_turn() -> None:
        if args.take_turns:
            print(READY, flush=True)
            if not sys.stdin.readline():
                sys.exit(1)

    idle = psutil.Process().memory_info().rss
    with join_team(args.device) as team:
        job = BUILDERS[args.variant](Problem.of(SIZES[args.size], team, args.precision))
        wait_for_turn()
        timed(job, team.device)
        times: list[float] = []
        for _ in range(args.repeats):
            wait_for_turn()
            first = len(times)
            while len(times) == first or (team.size == 1 and sum(times[first:]) < args.seconds):
                times.append(timed(job, team.device))
        wait_for_turn()
        result = {
            "seconds": statistics.median(times),
            "fastest": min(times),
            "slowest": max(times),
            "repeats": len(times),
            "peak_bytes": peak_resident_bytes(),
            "idle_bytes": idle,
        }
        if team.device.type == "cuda":
            result |= {"peak_bytes": torch.cuda.max_memory_allocated(team.device), "idle_bytes": 0}
        if args.live:
            with LiveTensors() as live:
                job()
            result["live_tensor_bytes"] = live.peak
        if team.leads:
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
