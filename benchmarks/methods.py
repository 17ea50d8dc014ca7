"""Time and peak memory of each method's open-world evaluation at C-GQA's size, on 64 images, a process each."""

import argparse
import json
import subprocess
import sys
from functools import partial

import psutil
import torch
from measure import peak_resident_bytes, timed
from sizes import FEATURES, SIZES
from variants import Problem

from cocge_pyg import Checkpoint, Config, evaluate_model
from cocge_pyg.models import list_models
from cocge_pyg.utils.distributed import ALONE


def measure(name: str) -> dict[str, object]:
    idle, problem = psutil.Process().memory_info().rss, Problem.of(SIZES["cgqa"], ALONE)
    model = Checkpoint.untrained(Config.create("cgqa", model=name), problem.space, problem.words, FEATURES, None).model
    features, labels = torch.randn(64, FEATURES).relu(), torch.randint(problem.space.grid_size, (64,))
    seconds = timed(partial(evaluate_model, model, features, labels), ALONE.device)
    return {"model": name, "seconds": round(seconds, 1), "peak_mib": round((peak_resident_bytes() - idle) / 2**20)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=list_models(), help="measure only this one, in this process")
    args = parser.parse_args()
    if args.model:
        print(json.dumps(measure(args.model)))
        return
    for name in list_models():
        subprocess.run([sys.executable, __file__, "--model", name], check=True)


if __name__ == "__main__":
    main()
