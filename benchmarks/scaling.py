"""Time and memory of each way to take a training step, from UT-Zappos' 192 pairs to ten times C-GQA's."""

import argparse
import importlib.util
import json
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from sizes import NEGATIVES, SIZES, STEPS, estimated_bytes
from targets import TARGETS, ratios

from cocge_pyg import CocgeError
from cocge_pyg.distributed import choose_device
from cocge_pyg.nn.execution import device_memory

Row = dict[str, Any]

HERE = Path(__file__).parent
LIVE_TENSORS = {"written_out", "gcnconv_csr", "exact", "exact_recompute", "sampled"}


def plan(sizes: list[str], quick: bool) -> list[tuple[str, str]]:
    """``(variant, size)`` in running order: small sizes first, and the two sides of a ratio close together."""
    jobs = []
    for size in sizes:
        steps = list(STEPS)
        if size == "cgqa":
            steps = ["evaluation_product", "evaluation", "build", "feasibility", *steps]
            steps.insert(steps.index("exact"), "product")
            steps += [] if quick else ["exact_one_thread", "exact_two_ranks"]
        if quick and size in ("cgqa", "tenfold"):
            spared = {"written_out_coo", "gcnconv_edge_index", "exact_recompute"}
            steps = [step for step in steps if step not in spared]
        jobs += [(variant, size) for variant in steps]
    return jobs


def measure(variant: str, size: str, device: torch.device, args: argparse.Namespace) -> Row:
    """One row, from a process of its own, so that no variant inherits another's heap or peak."""
    ranks = 2 if variant == "exact_two_ranks" else 1
    need = estimated_bytes(variant, SIZES[size])
    row: Row = {"variant": variant, "size": size, "pairs": SIZES[size].pairs, "estimated_bytes": need}
    if need > device_memory(device) / 2:
        return row | {"skipped": f"needs about {need / 2**30:,.0f} GiB, more than half of the memory"}
    if variant == "gcnconv_torch_sparse" and importlib.util.find_spec("torch_sparse") is None:
        return row | {"skipped": "torch-sparse is not installed"}
    if variant in ("exact_one_thread", "exact_two_ranks") and device.type != "cpu":
        return row | {"skipped": "it compares CPU cores"}
    command = [sys.executable]
    if ranks > 1:
        command += ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    command += [str(HERE / "measure.py"), variant, size, "--device", str(device)]
    if args.quick:
        command += ["--repeats", "1" if size == "tenfold" else "2", "--seconds", "0.3"]
    elif size == "cgqa" and variant in LIVE_TENSORS:
        command += ["--live", "--repeats", "5"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        last_words = process.stderr.strip().splitlines()[-1:]
        return row | {"failed": f"exit status {process.returncode}: {''.join(last_words)}"}
    measured: Row = json.loads(process.stdout.splitlines()[-1])
    return row | measured


def describe(row: Row) -> str:
    start = f"{row['size']:<11}{row['variant']:<22}"
    if "seconds" not in row:
        return start + (f"skipped: {row['skipped']}" if "skipped" in row else f"FAILED: {row['failed']}")
    spread = f"({row['fastest']:.3f} to {row['slowest']:.3f})"
    return f"{start}{row['seconds']:8.3f} s {spread:<20}{(row['peak_bytes'] - row['idle_bytes']) / 2**20:8,.0f} MiB"


def machine(device: torch.device) -> Row:
    processor = platform.processor()
    if (info := Path("/proc/cpuinfo")).is_file():
        processor = info.read_text().partition("model name")[2].partition("\n")[0].strip("\t: ") or processor
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else processor,
        "threads": torch.get_num_threads(),
        "memory_gib": round(device_memory(device) / 2**30, 1),
        "torch": torch.__version__,
        "torch_geometric": version("torch_geometric"),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer repeats, and only what the ratios need")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="also write scaling.json and scaling.png there")
    args = parser.parse_args()
    try:
        device = choose_device(args.device)
    except CocgeError as error:
        sys.exit(f"error: {error}")

    rows = []
    for variant, size in plan(args.sizes, args.quick):
        rows.append(measure(variant, size, device, args))
        print(describe(rows[-1]), file=sys.stderr if args.json else sys.stdout, flush=True)
    figures = ratios(rows)
    report = figures | {"negatives": NEGATIVES, "quick": args.quick, "machine": machine(device), "measurements": rows}
    if args.json:
        print(json.dumps(report))
    else:
        print("", *(target.verdict(name, figures[name]) for name, target in TARGETS.items()), sep="\n")
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "scaling.json").write_text(json.dumps(report, indent=1) + "\n")
        if importlib.util.find_spec("matplotlib"):
            from plots import draw

            draw(report, args.out / "scaling.png")
        else:
            print("No plot was drawn: it needs matplotlib.", file=sys.stderr)
    return int(any("failed" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
