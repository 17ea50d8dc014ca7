"""How fast prediction is.

With a run and a folder of images: time and peak memory of going over it once and ten times, each in its own process.
Without them: how much faster ``cocge`` answers for one feature row at C-GQA's size once it has kept the pairs' norms.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from measure import peak_resident_bytes
from sizes import FEATURES, SIZES, Size
from variants import Problem

from cocge_pyg import Checkpoint, CoCGE, Predictor
from cocge_pyg.utils.distributed import ALONE


def cocge_prediction_speedup(
    size: Size = SIZES["cgqa"], rounds: int = 5, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    """Top 5 with probabilities for a new feature row, in turns with a predictor that embeds every pair each time.

    Both visit every pair, so the times do not depend on the weights, which are random. It takes about 1 GiB.
    """

    def predictor(plain: bool) -> Predictor:
        problem = Problem.of(size, ALONE)  # It seeds, so both get the same weights.
        trainer = problem.trainer()
        model = trainer.model
        assert isinstance(model, CoCGE)
        if plain:
            vars(model.graph)["scorer"] = lambda images, _: model.graph._factors().scorer(images)
        checkpoint = Checkpoint.untrained(trainer.config, problem.space, problem.words, FEATURES, None)
        return Predictor(replace(checkpoint, model=model), device="cpu")

    sides = {"plain": predictor(plain=True), "kept": predictor(plain=False)}
    times: dict[str, list[float]] = {name: [] for name in sides}
    for row in torch.randn(1 + rounds, 1, FEATURES).relu():
        chances = []
        for name, side in sides.items():
            started = clock()
            (prediction,) = side.predict_features(row, topk=5)
            times[name].append(clock() - started)
            chances.append([choice.probability for choice in prediction.choices])
        torch.testing.assert_close(*chances, rtol=1e-3, atol=0)
    plain, later = (statistics.median(times[name][1:]) for name in sides)
    return {
        "cocge_prediction_speedup": plain / later,
        "cocge_plain_seconds": plain,
        "cocge_first_call_seconds": times["kept"][0],
        "cocge_later_call_seconds": later,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, nargs="?")
    parser.add_argument("images", type=Path, nargs="?", help="a folder")
    parser.add_argument("--times", type=int, help="measure only this many passes, in this process")
    args = parser.parse_args()
    if args.run is None:
        print(json.dumps(cocge_prediction_speedup(), indent=1))
        return
    if args.images is None:
        parser.error("give a folder of images with the run")
    if args.times:
        predictor, started = Predictor.load(args.run), time.perf_counter()
        count = sum(1 for _ in predictor.stream([args.images] * args.times))
        seconds = time.perf_counter() - started
        print(json.dumps({"images": count, "seconds": seconds, "peak_gib": peak_resident_bytes() / 2**30}))
        return
    command = [sys.executable, __file__, str(args.run), str(args.images), "--times"]
    once, tenfold = (json.loads(subprocess.check_output([*command, times])) for times in ("1", "10"))
    ratios = {f"{name}_ratio": tenfold[name] / once[name] for name in ("seconds", "peak_gib")}
    print(json.dumps({"once": once, "tenfold": tenfold, **ratios}, indent=1))


if __name__ == "__main__":
    main()
