"""What the experiment scripts share: arguments, runs that are trained once, and result tables."""

import argparse
import csv
import hashlib
import json
import logging
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch

from cocge_pyg import CocgeError, Config, train
from cocge_pyg._storage import fingerprint
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.features import cache_root
from cocge_pyg.runs import RunFolder

RESULTS = Path(__file__).parent / "results"

Row = Mapping[str, object]


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the data set's folder")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs to train at a time, which share the cores")
    parser.add_argument("--runs", type=Path, default=cache_root() / "runs", help="where runs are kept and reused")
    parser.add_argument("--out", type=Path, default=RESULTS, help="where tables are written")
    return parser


def trained(data: Path | Dataset, config: Config, runs: Path) -> Path:
    """The folder of the run with these settings, which is trained or resumed unless it has finished."""
    root = (data if isinstance(data, Path) else data.source).resolve()
    identity: list[object] = [str(root), config.to_dict()]
    if isinstance(data, Dataset) and data.train.features is not None:
        identity.append(fingerprint({"features": data.train.features}))
    key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
    folder = runs / f"{root.name}-{config.model}-{config.world}-seed{config.seed}-{key}"
    if not RunFolder(folder).result.exists():
        train(data, folder, config, resume=True, progress=sys.stderr.isatty())
    return folder


def all_trained(data: Path | Dataset, configs: Sequence[Config], runs: Path, jobs: int) -> list[Path]:
    """:func:`trained` for each. A small model gains more from a process a core than from threads."""
    if jobs <= 1:
        return [trained(data, config, runs) for config in configs]
    threads = max(1, torch.get_num_threads() // jobs)
    with ProcessPoolExecutor(jobs, get_context("spawn"), _start_worker, (threads,)) as pool:
        return list(pool.map(partial(trained, data, runs=runs), configs))


def _start_worker(threads: int) -> None:
    torch.set_num_threads(threads)
    _show_log()


def _show_log() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cocge_pyg").setLevel(logging.INFO)


def summary(name: str, values: Sequence[float | None]) -> dict[str, object]:
    """The mean and the sample deviation over seeds."""
    known = [value for value in values if value is not None]
    return {
        name: f"{statistics.mean(known):.2f}" if known else "",
        f"{name}_std": f"{statistics.stdev(known):.2f}" if len(known) > 1 else "",
    }


def write_table(path: Path, rows: Sequence[Row]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(path.read_text(encoding="utf-8"), flush=True)


def run_script(main: Callable[[], None]) -> None:
    _show_log()
    try:
        main()
    except CocgeError as error:
        sys.exit(f"error: {error}")
