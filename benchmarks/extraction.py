"""Measure extraction on a CPU, from image files to features, against PyTorch's plain eager float32.

It needs no data and no network: the backbone has DINOv2-small's architecture, with random weights, and the view and
pooled layers of the preset best. The photos are drawn, as JPEG files of 320 x 240 pixels.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
from torch import Tensor
from torch.multiprocessing.spawn import spawn

from cocge_pyg.data.images import pixel_batches
from cocge_pyg.encoders import Backbone, load_backbone
from cocge_pyg.encoders.features import BATCH_SIZE, FeatureCache, extract_features
from cocge_pyg.utils.distributed import Team
from cocge_pyg.utils.hub import quiet_transformers

PLAIN_BATCH_SIZE = 8


def measure_extraction(*, quick: bool = False, clock: Callable[[], float] = time.perf_counter) -> dict[str, float]:
    """Median ratios over rounds in which the paths take turns, each path's images a second, and its error.

    The int8 figures are left out without the extra ``onnx``. Converting to int8 happens once for a backbone and a
    cache, so it is not in the ratio, and stands under ``int8_conversion_seconds``.

    Args:
        quick: Use a third of the layers, and fewer photos and rounds.
        clock: What tells the time. ``time.process_time`` suits one thread on a busy machine.
    """
    layers, photos, rounds = (4, 16, 3) if quick else (12, 64, 5)
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, COCGE_CACHE=name):
        paths, pooled = draw_photos(Path(name), photos), range(layers // 4, layers + 1, layers // 4)
        save_dinov2(Path(name), layers)
        exact = load_backbone(name, preprocessing="whole", image_size=140, pooled_layers=pooled)
        jobs = {"plain": lambda: plain_features(exact, paths), "extraction": lambda: extract_features(exact, paths)}
        figures = {}
        if find_spec("onnxruntime"):
            int8 = load_backbone(name, preprocessing="whole", image_size=140, pooled_layers=pooled, extraction="int8")
            jobs["int8"] = lambda: extract_features(int8, paths)
            figures["int8_conversion_seconds"] = timed(lambda: extract_features(int8, paths[:1]), clock)
        features = {path: job() for path, job in jobs.items()}
        turns = [{path: timed(job, clock) for path, job in jobs.items()} for _ in range(rounds)]
    for path in jobs:
        figures[f"{path}_images_per_second"] = photos / statistics.median(turn[path] for turn in turns)
        if path != "plain":
            figures[f"{path}_speedup"] = statistics.median(turn["plain"] / turn[path] for turn in turns)
            figures[f"{path}_largest_difference"] = float((features[path] - features["plain"]).abs().max())
    return figures


def measure_two_ranks(*, quick: bool = False, clock: Callable[[], float] = time.perf_counter) -> dict[str, float]:
    """The time that two processes take to fill an empty cache, over that of one, each on one thread."""
    layers, photos = (4, 48) if quick else (12, 192)
    with tempfile.TemporaryDirectory() as name:
        save_dinov2(Path(name), layers)
        spawn(_rank, (Path(name), draw_photos(Path(name), photos), clock), nprocs=2)
        return {"two_rank_time_ratio": float((Path(name) / "ratio").read_text())}


def _rank(rank: int, folder: Path, paths: list[Path], clock: Callable[[], float]) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=2)
    backbone, team = load_backbone(str(folder), preprocessing="whole", image_size=140), Team(rank, 2)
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


def timed(job: Callable[[], object], clock: Callable[[], float]) -> float:
    started = clock()
    job()
    return clock() - started


def draw_photos(folder: Path, count: int) -> list[Path]:
    rng, paths = np.random.default_rng(0), [folder / f"{index}.jpg" for index in range(count)]
    for path in paths:
        Image.fromarray(rng.integers(256, size=(30, 40, 3), dtype=np.uint8)).resize((320, 240)).save(path, quality=90)
    return paths


def save_dinov2(folder: Path, layers: int) -> None:
    import transformers

    sizes = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518, "patch_size": 14}
    with torch.random.fork_rng(devices=[]), quiet_transformers():
        torch.manual_seed(0)
        transformers.Dinov2Model(transformers.Dinov2Config(num_hidden_layers=layers, **sizes)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": 224}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use a third of the layers, and fewer photos")
    parser.add_argument("--cpu-time", action="store_true", help="count this process's CPU time, for a busy machine")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    args = parser.parse_args()
    clock = time.process_time if args.cpu_time else time.perf_counter
    figures = measure_extraction(quick=args.quick, clock=clock) | measure_two_ranks(quick=args.quick, clock=clock)
    print(json.dumps(figures) if args.json else "\n".join(f"{name}: {value:.3g}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
