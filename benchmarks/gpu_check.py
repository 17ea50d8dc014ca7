"""Check that the package works on this GPU. It needs no data and no network.

It runs the GPU tests, a step and an evaluation at C-GQA's size on both paths in both precisions within 16 GB,
training, tuning and fine-tuning from photos to answers, and a step on two ranks where there are two cards.
The exit status is 0 only if nothing failed.
"""

import argparse
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import psutil
import torch
from measure import timed
from scaling import machine
from sizes import BATCH, EVALUATION_IMAGES, SIZES, Size
from torch import Tensor
from user_jobs import JOBS, check_job
from variants import Problem

from cocge_pyg import CocgeError, evaluate_model
from cocge_pyg.errors import reason
from cocge_pyg.training.optimisation import Trainer
from cocge_pyg.utils.devices import choose_device
from cocge_pyg.utils.distributed import Team, join_team

Result = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
MEMORY_CAP = 16 * 10**9
TEST_SECONDS, RANK_SECONDS = 240, 120
TOLERANCES = {"float32": 1e-3, "float16": 5e-2}
LOSS_SCALE = 1024  # Keeps small gradients within float16's range, as the trainer's scaler does.


def problem_of(team: Team, small: bool, precision: str = "float32") -> Problem:
    return Problem.of(Size(9, 11, 30) if small else SIZES["cgqa"], team, precision)


def outputs(trainer: Trainer, features: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """The loss, its gradient and some scores, without dropout."""
    model = trainer.model.eval()
    with torch.autocast(features.device.type, trainer.half_dtype, enabled=trainer.half_dtype is not None):
        loss = model.loss(features, labels)
    gradients = torch.autograd.grad(loss * LOSS_SCALE, list(model.parameters()))
    with torch.no_grad():
        score = model.scorer(features[:8])
        scores = torch.cat([score(ids) for ids in model.space.pair_ids.to(features.device).split(8192)], dim=1)
    model.train()
    gradient = torch.cat([part.flatten() for part in gradients]) / LOSS_SCALE
    return {"loss": loss.detach(), "gradient": gradient, "scores": scores}


def compare(actual: dict[str, Tensor], expected: dict[str, Tensor], tolerance: float) -> Result:
    errors = {name: float((actual[name] - value).norm() / value.norm()) for name, value in expected.items()}
    if not all(error <= tolerance for error in errors.values()):
        return {"status": "failed", "reason": f"the relative errors {errors} are not all within {tolerance}"}
    return {"status": "passed", "relative_errors": errors}


def check_path(path: str, precision: str, device: torch.device, small: bool) -> Result:
    """Compares with the ``gcnconv`` path in float32, which is the definition, and that one with the factored path."""

    def prepared(path: str, precision: str) -> tuple[Problem, Trainer, tuple[Tensor, Tensor]]:
        problem = problem_of(Team(device=device), small, precision)  # It seeds, so weights and batch are the same.
        return problem, problem.trainer(path=path), problem.batch(8 if small else BATCH)

    _, trainer, batch = prepared("factored" if (path, precision) == ("gcnconv", "float32") else "gcnconv", "float32")
    expected = outputs(trainer, *batch)
    problem, trainer, batch = prepared(path, precision)
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    result = compare(outputs(trainer, *batch), expected, TOLERANCES[precision])
    _, *times = (timed(partial(trainer.step, *batch), device) for _ in range(2 if small else 6))
    features, _ = problem.batch(20 if small else EVALUATION_IMAGES)
    labels = torch.randint(problem.space.grid_size, (len(features),), device=device)
    return result | {
        "pairs": problem.space.grid_size,
        "step_seconds": statistics.median(times),
        "evaluation_seconds": timed(partial(evaluate_model, trainer.model, features, labels), device),
        "peak_gib": torch.cuda.max_memory_allocated(device) / 2**30 if device.type == "cuda" else None,
    }


def check_tests(device: torch.device, scratch: Path) -> Result:
    report = scratch / "tests.xml"
    command = ["pytest", "tests/utils/test_gpu.py", "-q", "-p", "no:cacheprovider", f"--junitxml={report}"]
    result = run_module(command, TEST_SECONDS, COCGE_TEST_DEVICE=str(device))
    if report.is_file():
        suite = next(ElementTree.parse(report).iter("testsuite"))
        result |= {name: int(suite.attrib[name]) for name in ("tests", "failures", "errors", "skipped")}
        if result["tests"] == result["skipped"]:
            result |= {"status": "failed", "reason": "every test was skipped"}
    return result


def check_two_ranks(device: torch.device, small: bool, scratch: Path) -> Result:
    if device.type == "cuda" and torch.cuda.device_count() < 2:
        return {"status": "skipped", "reason": "NCCL needs two GPUs, and there is one"}
    out = scratch / "ranks.json"
    command = ["torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command += ["--local-addr=127.0.0.1", str(Path(__file__).resolve()), "--as-rank", f"--device={device.type}"]
    result = run_module([*command, f"--out={out}", *["--small"] * small], RANK_SECONDS)
    return json.loads(out.read_text()) if result["status"] == "passed" else result


def as_rank(device: str, small: bool, out: Path) -> None:
    """A step that two processes share must give what one process gives."""
    with join_team(device) as team:
        cap_memory(team.device)
        problem = problem_of(team, small)
        trainer, batch = problem.trainer(path="factored", tile=20 if small else None), problem.batch()
        shared = outputs(trainer, *batch)
        trainer.model.execution = replace(trainer.model.execution, team=Team(device=team.device))
        result = compare(shared, outputs(trainer, *batch), TOLERANCES["float32"])
        if team.leads:
            out.write_text(json.dumps(result | {"ranks": team.size, "backend": torch.distributed.get_backend()}))


def run_module(command: list[str], seconds: int, **environment: str) -> Result:
    arguments = [sys.executable, "-m", *command]
    with subprocess.Popen(
        arguments, cwd=ROOT, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        try:
            output = process.communicate(timeout=seconds)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            for member in [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            return {"status": "failed", "reason": f"it took more than {seconds} seconds"}
    return {"status": "failed", "reason": output[-4000:]} if process.returncode else {"status": "passed"}


def cap_memory(device: torch.device) -> None:
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, MEMORY_CAP / total), device)


def attempt(check: Callable[[], Result]) -> Result:
    """One failure, such as running out of memory, must not cost the other checks' results."""
    started = time.perf_counter()
    try:
        result = check()
    except Exception as error:
        result = {"status": "failed", "reason": f"{type(error).__name__}: {reason(error)}"}
    gc.collect()
    torch.cuda.empty_cache()
    return result | {"seconds": round(time.perf_counter() - started, 1)}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda (default), cuda:N, or cpu to try the script itself")
    parser.add_argument("--small", action="store_true", help="99 pairs in place of C-GQA's 278,362, and a tiny encoder")
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"), metavar="FILE", help="for the report")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args(arguments)
    if args.as_rank:
        as_rank(args.device, args.small, args.out)
        return 0
    try:
        device = choose_device(args.device)
    except CocgeError as error:
        sys.exit(f"error: {error}")
    cap_memory(device)

    results: dict[str, Result] = {}
    report = {"machine": machine(device), "on_gpu": device.type == "cuda", "small": args.small, "checks": results}
    if device.type == "cuda":
        capability = torch.cuda.get_device_capability(device)
        report |= {"cuda": torch.version.cuda, "capability": capability, "memory_cap_bytes": MEMORY_CAP}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        checks = {
            f"{path}_{precision}": partial(check_path, path, precision, device, args.small)
            for path, precision in product(("factored", "gcnconv"), TOLERANCES)
        }
        checks |= {name: partial(check_job, name, device, args.small, Path(scratch)) for name in JOBS}
        checks["tests"] = partial(check_tests, device, Path(scratch))
        checks["two_ranks"] = partial(check_two_ranks, device, args.small, Path(scratch))
        for name, check in checks.items():
            results[name] = attempt(check)
            passed = len(results) == len(checks) and all(result["status"] != "failed" for result in results.values())
            args.out.write_text(json.dumps({"passed": passed, **report}, indent=1) + "\n")
            print(f"{name:<18}{results[name]['status']:<9}{results[name].get('reason', '')}".rstrip(), flush=True)
    print(f"The report is in {args.out}.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
