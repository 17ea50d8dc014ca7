"""Time and peak memory of predicting on a folder of images, once and ten times over, each in its own process."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from measure import peak_resident_bytes

from cocge_pyg import Predictor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("images", type=Path, help="a folder")
    parser.add_argument("--times", type=int, help="measure only this many passes, in this process")
    args = parser.parse_args()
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
