"""What the experiment scripts share: arguments, runs that are trained once, and result tables."""

import argparse
import hashlib
import json
import logging
import re
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch

from cocge_pyg import CocgeError, Config, train
from cocge_pyg._utils.storage import fingerprint
from cocge_pyg._utils.tables import records_csv
from cocge_pyg.backbones.features import cache_root
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.runs.folder import RunFolder

RESULTS = Path(__file__).parent / "results"

Row = Mapping[str, object]


def argument_parser(
    description: str | None, data: str = "the data set's folder", *, several: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path(), help=data)
    if several:
        parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
        parser.add_argument("--jobs", type=int, default=1, help="runs to train at a time, which share the cores")
    parser.add_argument("--runs", type=Path, default=cache_root() / "runs", help="where runs are kept and reused")
    parser.add_argument("--out", type=Path, default=RESULTS, help="where tables are written")
    return parser


def trained(data: Path | Dataset, config: Config, runs: Path) -> Path:
    """The folder of the run with these settings, which is trained or resumed unless it has finished."""
    root = (data if isinstance(data, Path) else data.source).resolve()
    identity: list[object] = [str(root), config.to_dict(), None if isinstance(data, Path) else len(data.train)]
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
        distinct = [config for index, config in enumerate(configs) if config not in configs[:index]]
        folders = list(pool.map(partial(trained, data, runs=runs), distinct))
    return [folders[distinct.index(config)] for config in configs]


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


def write_table(path: Path, rows: Sequence[Row], *, caption: str = "") -> None:
    """Write the CSV file, and the same table as Markdown beside it."""
    if not rows:
        print(f"There is nothing to write to {path}.")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(records_csv(rows), encoding="utf-8")
    columns = [name for name in rows[0] if not name.endswith(("_std", "_paper"))]
    cells = [columns, ["---"] * len(columns), *([_cell(row, name) for name in columns] for row in rows)]
    legend = "Mean ± deviation over seeds" if any(name.endswith("_std") for name in rows[0]) else ""
    legend += ", with the published figure in brackets" * any(name.endswith("_paper") for name in rows[0])
    parts = [caption, legend and f"{legend}.", "\n".join(f"| {' | '.join(line)} |" for line in cells)]
    text = "\n\n".join(filter(None, parts))
    path.with_suffix(".md").write_text(f"{text}\n", encoding="utf-8")
    print(f"{text}\n\nWritten to {path}.", flush=True)


def _cell(row: Row, name: str) -> str:
    deviation, paper = row.get(f"{name}_std"), row.get(f"{name}_paper")
    text = f"{row[name]}{f' ± {deviation}' if deviation else ''}{f' ({paper})' if paper else ''}"
    return re.sub(r"[\\|<*`\[]", r"\\\g<0>", text.strip())


def run_script(main: Callable[[], None]) -> None:
    _show_log()
    try:
        main()
    except CocgeError as error:
        sys.exit(f"error: {error}")
