"""Extraction, a cold start, training, validation and prediction, and a whole run on 28 million pairs.

It needs no data and no network. Each part has a process of its own, in which the two sides of its ratio take turns.
Only one part is alive at a time, and a part that would not fit in memory is skipped.
"""

import argparse
import json
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import default_model
import torch
from cold_start import cold_start
from default_model import Figures
from extraction import measure_extraction, measure_two_ranks
from memory_guard import memory_budget
from prediction import cocge_prediction_speedup
from scaling import machine
from sizes import SIZES, Size, estimated_bytes
from targets import Target

TARGETS = {
    "extraction_speedup": Target(low=1),
    "camera_speedup": Target(low=2),
    "default_encoder_speedup": Target(low=1.7),
    "cold_start_over_import": Target(high=2),
    "fit_speedup": Target(low=2),
    "two_rank_time_ratio": Target(high=0.6),
    "default_step_speedup": Target(low=300),
    "validation_over_product": Target(high=0.1),
    "prediction_speedup": Target(low=20),
    "cocge_prediction_speedup": Target(low=5),
    "largest_peak_gib": Target(high=4),
    "largest_time_ratio": Target(high=10),
    "five_factors_peak_gib": Target(high=2),
}

GIB, ROWS = 2**30, 50_000
# The simulation decides how many pairs are seen.
TEN_MILLION, TENTH, LARGEST = Size(2500, 4000, 0), Size(1265, 2214, 0), Size(4000, 7000, 0)
CATALOGUE, SIGLIP_WIDTH = Size(44, 126, 0), 3840

Part = tuple[Callable[[], Figures], int]


def plan(quick: bool) -> dict[str, Part]:
    """Each part's measurement, and the bytes that it needs at most."""
    cgqa, rounds, epochs = SIZES["cgqa"], 1 if quick else 3, 2 if quick else 5
    return {
        "extraction": (partial(measure_extraction, quick=quick), 3 * GIB),
        "ranks": (partial(measure_two_ranks, quick=quick), 3 * GIB),
        "start": (partial(cold_start, 1 + rounds), 3 * GIB),
        "fit": (partial(default_model.training, CATALOGUE, 1000 if quick else 7000, SIGLIP_WIDTH), 3 * GIB),
        "step": (partial(default_model.step, cgqa, rounds), estimated_bytes("written_out", cgqa)),
        "validation": (partial(default_model.validation, cgqa, ROWS, epochs, rounds), 2 * GIB),
        "prediction": (partial(default_model.prediction, TEN_MILLION, ROWS, epochs // 2, 3 * rounds), 3 * GIB),
        "cocge": (partial(cocge_prediction_speedup, cgqa, 2 + rounds), 2 * GIB),
        "factors": (partial(default_model.five_factors, 100, 20_000), 2 * GIB),
        "tenth": (partial(default_model.whole_run, TENTH, ROWS), 2 * GIB),
        "largest": (partial(default_model.whole_run, LARGEST, ROWS), 4 * GIB),
    }


def measure(parts: dict[str, Part]) -> tuple[Figures, dict[str, str]]:
    """All figures, and the reason for each part that was skipped."""
    figures, skipped = Figures(), {}
    for name, (job, need) in parts.items():
        if need > (budget := memory_budget()):
            skipped[name] = f"needs about {need / GIB:,.1f} GiB, and the budget is {budget / GIB:.1f}"
            continue
        print(f"Measuring: {name}", file=sys.stderr, flush=True)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            found = process.submit(job).result()
        prefix = f"{name}_" if name in ("tenth", "largest") else ""
        figures |= {prefix + key: value for key, value in found.items()}
    if {"tenth_seconds", "largest_seconds"} <= figures.keys():
        figures["largest_time_ratio"] = figures["largest_seconds"] / figures["tenth_seconds"]
    return figures, skipped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer repeats, epochs, photos and rows")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--parts", nargs="+", choices=plan(False), default=list(plan(False)))
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="also write whole_job.json there")
    args = parser.parse_args()
    figures, skipped = measure({name: part for name, part in plan(args.quick).items() if name in args.parts})
    context = {"skipped": skipped, "quick": args.quick, "machine": machine(torch.device("cpu"))}
    report = {**dict.fromkeys(TARGETS), **figures, **context}
    if args.json:
        print(json.dumps(report))
    else:
        print(*(target.verdict(name, figures.get(name)) for name, target in TARGETS.items()), sep="\n")
        for name, reason in skipped.items():
            print(f"The part {name} was skipped: it {reason}.")
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "whole_job.json").write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
