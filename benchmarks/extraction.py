"""Measure extraction on a CPU, from image files to features, against PyTorch's plain eager float32.

It needs no data and no network: the backbones have the architectures of the presets fast and best, with random
weights. The photos are drawn, as JPEG files.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist
from stand_ins import CAMERA, draw_photos, random_preset
from torch import Tensor
from torch.multiprocessing.spawn import spawn

from cocge_pyg.data.images import pixel_batches
from cocge_pyg.encoders import Backbone
from cocge_pyg.encoders.features import BATCH_SIZE, FeatureCache, extract_features
from cocge_pyg.tasks.preparation import configured_backbone
from cocge_pyg.utils.distributed import Team

PLAIN_BATCH_SIZE = 8

Clock = Callable[[], float]


def measure_extraction(*, quick: bool = False, clock: Clock = time.perf_counter) -> dict[str, float]:
    """Median ratios over rounds in which the two sides take turns, each side's images a second, and their difference.

    Converting to int8 happens once for a backbone and a cache, so it is in no ratio.

    Args:
        quick: Use fewer photos and rounds.
        clock: What tells the time. ``time.process_time`` suits one thread on a busy machine.
    """
    photos, rounds = (16, 3) if quick else (32, 5)
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, COCGE_CACHE=name):
        small, large = draw_photos(Path(name), photos), draw_photos(Path(name), photos // 2, CAMERA)
        fast, best = (configured_backbone(random_preset(preset, Path(name))) for preset in ("fast", "best"))
        undrafted = configured_backbone(random_preset("fast", Path(name)).updated(draft_jpegs=False))
        sides = {
            "extraction": (small, partial(plain_features, fast), partial(extract_features, fast)),
            "camera": (large, partial(extract_features, undrafted), partial(extract_features, fast)),
            "default_encoder": (small, partial(plain_features, best), partial(extract_features, best)),
        }
        figures = {"int8_conversion_seconds": timed(lambda: extract_features(best, small[:1]), clock)}
        for key, (paths, *jobs) in sides.items():
            expected, found = (job(paths) for job in jobs)
            turns = [[timed(partial(job, paths), clock) for job in jobs] for _ in range(rounds)]
            figures[f"{key}_speedup"] = statistics.median(plain / ours for plain, ours in turns)
            for side, seconds in zip(("plain_images", "images"), zip(*turns, strict=True), strict=True):
                figures[f"{key}_{side}_per_second"] = len(paths) / statistics.median(seconds)
            figures[f"{key}_relative_difference"] = float((found - expected).norm() / expected.norm())
    return figures


def measure_two_ranks(*, quick: bool = False, clock: Clock = time.perf_counter) -> dict[str, float]:
    """The time that two processes take to fill an empty cache, over that of one, each on one thread."""
    with tempfile.TemporaryDirectory() as name:
        random_preset("fast", Path(name))
        spawn(_rank, (Path(name), draw_photos(Path(name), 48 if quick else 192), clock), nprocs=2)
        return {"two_rank_time_ratio": float((Path(name) / "ratio").read_text())}


def _rank(rank: int, folder: Path, paths: list[Path], clock: Clock) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    backbone, team = configured_backbone(random_preset("fast", folder)), Team(rank, 2)
    extract_features(backbone, paths[:PLAIN_BATCH_SIZE])
    alone = timed(lambda: FeatureCache(backbone, folder / "alone").get(paths), clock) if team.leads else 0
    dist.barrier()
    shared = timed(lambda: FeatureCache(backbone, folder / "shared").get(paths, team=team), clock)
    slowest = float(team.stack(torch.tensor(shared)).max())
    if team.leads:
        (folder / "ratio").write_text(str(slowest / alone))
    dist.destroy_process_group()


@torch.no_grad()
def plain_features(backbone: Backbone, paths: Sequence[Path]) -> Tensor:
    """The definition: the module itself, in the batches that suit it best."""
    batches = [[(path, None) for path in paths[at : at + BATCH_SIZE]] for at in range(0, len(paths), BATCH_SIZE)]
    decoded = pixel_batches(batches, backbone.preprocessing)
    return torch.cat([backbone(part) for pixels in decoded for part in pixels.split(PLAIN_BATCH_SIZE)])


def timed(job: Callable[[], object], clock: Clock) -> float:
    started = clock()
    job()
    return clock() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use fewer photos and rounds")
    parser.add_argument("--cpu-time", action="store_true", help="count this process's CPU time, for a busy machine")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    figures = measure_extraction(quick=args.quick, clock=clock) | measure_two_ranks(quick=args.quick, clock=clock)
    print(json.dumps(figures) if args.json else "\n".join(f"{name}: {value:.3g}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
