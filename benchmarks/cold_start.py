"""Time from starting a process to the first photo's answer: `cocge predict` against the exported model."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil


def measure(command: list[str]) -> dict[str, float]:
    """The processor's time is the steadier one on a busy machine. Windows does not report it."""

    def clocks() -> tuple[float, float]:
        times = psutil.Process().cpu_times()
        return time.perf_counter(), times.children_user + times.children_system

    before = clocks()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return {name: end - start for name, end, start in zip(("seconds", "cpu_seconds"), clocks(), before, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("export", help="the folder that cocge export wrote for it")
    parser.add_argument("photo")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that runs the exported model")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    commands = {
        "predict": [sys.executable, "-m", "cocge_pyg", "predict", args.run, args.photo, "--device", "cpu"],
        "exported": [args.python, str(Path(args.export, "serve_onnx.py")), args.photo],
    }
    # They take turns, and the first round only brings the files into the system's cache.
    rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(args.rounds + 1)][1:]
    medians = {
        name: {clock: round(statistics.median(one[name][clock] for one in rounds), 3) for clock in rounds[0][name]}
        for name in commands
    }
    ratios = {clock: round(medians["predict"][clock] / fast, 1) for clock, fast in medians["exported"].items() if fast}
    print(json.dumps({**medians, "times_sooner": ratios, "rounds": args.rounds}, indent=1))


if __name__ == "__main__":
    main()
