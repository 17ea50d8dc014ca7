"""Put runs side by side, with the mean and the standard deviation over those that differ only in their seed."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from cocge_pyg.cli import flags
from cocge_pyg.cli.output import one_line, show, show_csv, show_table, wants_progress
from cocge_pyg.utils.tables import records_csv

if TYPE_CHECKING:
    from cocge_pyg.evaluation.comparison import Row

_HEADINGS = {"auc": "AUC", "best_hm": "best HM", "best_seen": "best seen", "best_unseen": "best unseen"}
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", metavar="RUN", type=Path, nargs="+", help="runs, or folders that hold runs")
    flags.add_import(parser)
    flags.add_split(parser)
    flags.add(parser, "world")
    flags.add_locations(parser)
    flags.add_device(parser)
    parser.add_argument("--topk", type=int, default=1, metavar="K", help="right means among the K best (default: 1)")
    flags.add_formats(parser, csv=True, latex=True)


def run(args: argparse.Namespace) -> None:
    from cocge_pyg.evaluation.comparison import compare

    options = {name: getattr(args, name) for name in ("split", "world", "topk", "data", "features", "device")}
    rows = compare(args.runs, **options, progress=wants_progress())
    if args.json:
        show(json.dumps([_record(row, args) | _each_run(row) for row in rows], allow_nan=False))
    elif args.csv:
        show_csv(records_csv([_record(row, args) for row in rows]))
    elif args.latex:
        show(_latex(rows, _title(rows, args.split, args.topk)))
    else:
        show_rows(rows, args.split, args.topk)


def show_rows(rows: Sequence["Row"], split: str, topk: int = 1) -> None:
    show(_title(rows, split, topk))
    lines = ([row.name, len(row.runs), *(_cell(row, figure, " ± ") for figure in _HEADINGS)] for row in rows)
    show_table([["method", "runs", *_HEADINGS.values()], *lines])


def _title(rows: Sequence["Row"], split: str, topk: int) -> str:
    worlds = " or ".join(sorted({row.world for row in rows}))
    return f"{split} split, {worlds} world, top-{topk}: mean and standard deviation over runs (percent)"


def _cell(row: "Row", figure: str, sign: str) -> str:
    return sign.join(f"{value:.2f}" for value in (row.mean(figure), row.deviation(figure)) if value is not None) or "-"


def _record(row: "Row", args: argparse.Namespace) -> dict[str, object]:
    record: dict[str, object] = {"method": row.name, "split": args.split, "world": row.world, "topk": args.topk}
    record["runs"] = len(row.runs)
    for figure in _HEADINGS:
        record |= {figure: row.mean(figure), f"{figure}_std": row.deviation(figure)}
    return record


def _each_run(row: "Row") -> dict[str, object]:
    return {
        "by_run": [
            {"folder": str(folder), "seed": seed, **{figure: row.values[figure][index] for figure in _HEADINGS}}
            for index, (folder, seed) in enumerate(zip(row.runs, row.seeds, strict=True))
        ]
    }


def _latex(rows: Sequence["Row"], title: str) -> str:
    """A ``tabular`` that needs no package."""
    header = " & ".join(["method", "runs", *_HEADINGS.values()])
    lines = (
        [
            one_line(row.name).translate(_LATEX),
            str(len(row.runs)),
            *(_cell(row, name, r" $\pm$ ") for name in _HEADINGS),
        ]
        for row in rows
    )
    body = [" & ".join(cells) + r" \\" for cells in lines]
    opening = rf"\begin{{tabular}}{{l{'r' * (1 + len(_HEADINGS))}}}"
    return "\n".join([f"% {title}", opening, r"\hline", rf"{header} \\", r"\hline", *body, r"\hline", r"\end{tabular}"])
