"""What the experiment scripts share: arguments, runs that are trained once, and result tables."""

import argparse
import csv
import hashlib
import json
import logging
import re
import shutil
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Literal

import torch

from cocge_pyg import CocgeError, Config, import_plugin, train
from cocge_pyg.datasets import Splits
from cocge_pyg.scripting import cache_root, code_fingerprint, records_csv

logger = logging.getLogger("cocge_pyg.experiments")

RESULTS = Path(__file__).parent / "results"
_SPREADSHEET_GUARD = re.compile(r"^'(?=\s*[=+@-])")

Row = Mapping[str, object]
World = Literal["open", "closed"]


def argument_parser(
    description: str | None, data: str = "the data set's folder", *, several: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path(), help=data)
    if several:
        parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
        parser.add_argument("--jobs", type=int, default=1, help="runs to train at a time, which share the cores")
    parser.add_argument("--runs", type=Path, default=cache_root() / "runs", help="where runs are kept and reused")
    parser.add_argument("--any-code", action="store_true", help="also reuse runs whose code has since changed")
    parser.add_argument(
        "--import", dest="imports", type=_imported, action="append", default=[], metavar="CODE", help="as cocge's"
    )
    parser.add_argument("--out", type=Path, default=RESULTS, help="where tables are written")
    parser.set_defaults(callbacks=())  # A script may set some, for all runs that it trains.
    return parser


def add_choices(parser: argparse.ArgumentParser, split: str = "test") -> None:
    parser.add_argument("--split", choices=["val", "test"], default=split, help="val, while you choose settings")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")


def _imported(source: str) -> str:
    try:
        import_plugin(source)
    except CocgeError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return source


def trained(data: Path | Splits, config: Config, args: argparse.Namespace, start_from: Path | None = None) -> Path:
    """The folder of the run with these settings and this code, which is trained or resumed unless it has finished.

    ``start_from`` is a run that stopped earlier on the same way, and whose epochs so need not be trained again.
    """
    root = (data if isinstance(data, Path) else data.source).resolve()
    config = config.updated(refit=False)  # Every table measures a model on the split that it was denied.
    identity = hashlib.sha256(json.dumps([str(root), config.to_dict()], sort_keys=True).encode())
    if isinstance(data, Splits):
        identity.update(json.dumps([data.train.images, data.train.labels]).encode())
        if data.train.features is not None:
            identity.update(data.train.features.numpy().tobytes())
    name = f"{root.name}-{config.model}-{config.world}-seed{config.seed}-{identity.hexdigest()[:10]}"
    folder = kept_folder(name, code_fingerprint(config), "result.json", args)
    if start_from is not None and not folder.exists():
        copy = folder.with_suffix(".partial")
        shutil.copytree(start_from, copy, ignore=shutil.ignore_patterns("result.json"), dirs_exist_ok=True)
        copy.rename(folder)
    if not (folder / "result.json").exists():
        train(data, folder, config, resume=True, progress=sys.stderr.isatty(), callbacks=args.callbacks)
    return folder


def kept_folder(name: str, code: str, last_file: str, args: argparse.Namespace) -> Path:
    """Where the run ``name`` of this ``code`` belongs. A finished run has ``last_file``."""
    folder: Path = args.runs / f"{name}-{code[:8]}"
    finished = [path for path in args.runs.glob(f"*/{last_file}") if path.parent.name.startswith(f"{name}-")]
    if finished and not (folder / last_file).exists():
        if args.any_code:
            return Path(max(finished, key=lambda path: path.stat().st_mtime).parent)
        logger.warning("The code has changed since %s was trained, so it is trained anew. See --any-code.", name)
    return folder


def all_trained(data: Path | Splits, configs: Sequence[Config], args: argparse.Namespace) -> list[Path]:
    """:func:`trained` for each. A small model gains more from a process a core than from threads."""
    for config in configs:  # Before an edit during the first run could be taken for the code of the later ones.
        code_fingerprint(config)
    if args.jobs <= 1:
        return [trained(data, config, args) for config in configs]
    threads = max(1, torch.get_num_threads() // args.jobs)
    with ProcessPoolExecutor(args.jobs, get_context("spawn"), _start_worker, (threads, args.imports)) as pool:
        distinct = [config for index, config in enumerate(configs) if config not in configs[:index]]
        folders = list(pool.map(partial(trained, data, args=args), distinct))
    return [folders[distinct.index(config)] for config in configs]


def best_rates(data: Path | Splits, configs: Sequence[Config], args: argparse.Namespace) -> list[float]:
    """For each of ``configs``, the one of ``args.rates`` that gives the first seed its best validation AUC."""
    trials = [[config.updated(lr=rate, seed=args.seeds[0]) for rate in args.rates] for config in configs]
    aucs = [[result_of(run)["auc"] or 0 for run in runs] for runs in _trained_in_groups(data, trials, args)]
    return [args.rates[tried.index(max(tried))] for tried in aucs]


def trained_with_seeds(data: Path | Splits, configs: Sequence[Config], args: argparse.Namespace) -> list[list[Path]]:
    """For each of ``configs``, a run a seed."""
    return _trained_in_groups(data, [[config.updated(seed=seed) for seed in args.seeds] for config in configs], args)


def _trained_in_groups(data: Path | Splits, groups: list[list[Config]], args: argparse.Namespace) -> list[list[Path]]:
    folders = iter(all_trained(data, [config for group in groups for config in group], args))
    return [[next(folders) for _ in group] for group in groups]


def result_of(run: Path) -> Mapping[str, Any]:
    """The kept epoch's validation figures."""
    return dict(json.loads((run / "result.json").read_bytes()))


def _start_worker(threads: int, imports: Sequence[str]) -> None:
    torch.set_num_threads(threads)
    _show_log()
    for source in imports:
        import_plugin(source)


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


def read_table(path: Path) -> list[dict[str, str]]:
    """The rows that :func:`write_table` wrote there, if any."""
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines()) if path.exists() else ()
    return [{name: _SPREADSHEET_GUARD.sub("", cell) for name, cell in row.items()} for row in rows]


def write_table(path: Path, rows: Sequence[Row], *, caption: str = "", keep_others: bool = False) -> None:
    """Write the CSV file, and the same table as Markdown beside it.

    With ``keep_others``, the file's rows stay unless a new one has the same first cell.
    """
    if keep_others:
        rows = [*{next(iter(row.values())): row for row in [*read_table(path), *rows]}.values()]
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
