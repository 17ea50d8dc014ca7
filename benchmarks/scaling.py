"""Time and memory of each way to take a training step, from UT-Zappos' 192 pairs to ten times C-GQA's."""

import argparse
import importlib.util
import json
import os
import platform
import subprocess
import sys
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from measure import READY
from memory_guard import fit_groups, memory_budget
from sizes import NEGATIVES, SIZES, STEPS, estimated_bytes
from targets import TARGETS, ratios

from cocge_pyg import CocgeError
from cocge_pyg.nn.execution import device_memory
from cocge_pyg.utils.devices import choose_device

Row = dict[str, Any]
Job = tuple[str, str]

TWO_RANKS = "exact_two_ranks"
# It joins every part of a group that has to be split, and carries the ratios from one part to another.
YARDSTICK = ("exact", "cgqa")
HERE = Path(__file__).parent
LIVE_TENSORS = {"written_out", "gcnconv_csr", "exact", "exact_recompute", "sampled"}


def plan(sizes: list[str], quick: bool) -> list[list[Job]]:
    """Groups of ``(variant, size)``, small sizes first. The two sides of a ratio are in one group."""
    groups = [[(variant, size) for variant in STEPS] for size in sizes if size not in ("cgqa", "tenfold")]
    compared = ["written_out", "written_out_coo", "gcnconv_csr", "gcnconv_torch_sparse", "product", "exact", "sampled"]
    main = [(variant, "cgqa") for variant in compared if "cgqa" in sizes]
    if "cgqa" in sizes:
        others = [["evaluation_product", "evaluation", "build", "feasibility"], ["dense"]]
        if not quick:
            others += [["exact_one_thread"], [TWO_RANKS]]
            main += [("gcnconv_edge_index", "cgqa"), ("exact_recompute", "cgqa")]
        groups += [[(variant, "cgqa") for variant in group] for group in others]
    if "tenfold" in sizes:
        main.append(("exact", "tenfold"))
        groups.append([(variant, "tenfold") for variant in STEPS if not variant.startswith("exact")])
    return [*groups, main]


def obstacle(variant: str, device: torch.device) -> str | None:
    if variant == "gcnconv_torch_sparse" and importlib.util.find_spec("torch_sparse") is None:
        return "torch-sparse is not installed"
    return "it compares CPU cores" if variant in ("exact_one_thread", TWO_RANKS) and device.type != "cpu" else None


def measure(group: list[Job], device: torch.device, quick: bool) -> list[Row]:
    """A row for each job. A group that would not fit in memory together is measured in parts."""
    rows: dict[Job, Row] = {job: {"variant": job[0], "size": job[1], "pairs": SIZES[job[1]].pairs} for job in group}
    skipped = {job: reason for job in group if (reason := obstacle(job[0], device))}
    needs = {job: estimated_bytes(job[0], SIZES[job[1]]) for job in group if job not in skipped}
    parts, too_large = fit_groups(needs, memory_budget(device), YARDSTICK if YARDSTICK in needs else None)
    for job, reason in (skipped | too_large).items():
        rows[job]["skipped"] = reason
    for part in parts:
        results = measure_together(part, device, quick)
        yardstick = results.get(YARDSTICK, {}).get("seconds")
        for job, result in results.items():
            rows[job] |= result | ({"yardstick_seconds": yardstick} if yardstick else {})
    return list(rows.values())


def measure_together(group: list[Job], device: torch.device, quick: bool) -> dict[Job, Row]:
    """Each job gets a process, so that none inherits another's heap or peak.

    They take turns, one call at a time, so that a machine whose speed drifts slows all of them alike.
    """
    rounds = 2 if quick else 3
    with ExitStack() as stack:
        processes = {}
        for variant, size in group:
            command = [str(HERE / "measure.py"), variant, size, "--device", str(device), "--repeats", str(rounds)]
            if variant == TWO_RANKS:
                command = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", *command]
            else:
                command += ["--take-turns"] + ["--live"] * (size == "cgqa" and variant in LIVE_TENSORS and not quick)
            process = subprocess.Popen([sys.executable, *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            processes[variant, size] = stack.enter_context(process)
        answers = {job: take_turn(process, wake=False) for job, process in processes.items()}
        for _ in range(rounds + 2):  # A warm-up comes first, and the report last.
            answers |= {job: take_turn(process) for job, process in processes.items() if answers[job] == READY}
        return {
            job: {"failed": f"exit status {process.wait()}"} if process.wait() else json.loads(answers[job])
            for job, process in processes.items()
        }


def take_turn(process: "subprocess.Popen[bytes]", wake: bool = True) -> str:
    assert process.stdin is not None and process.stdout is not None  # noqa: PT018
    if wake:
        with suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), b"\n")
    return process.stdout.readline().decode().strip()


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
    for group in plan(args.sizes, args.quick):
        for row in measure(group, device, args.quick):
            rows.append(row)
            print(describe(row), file=sys.stderr if args.json else sys.stdout, flush=True)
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
