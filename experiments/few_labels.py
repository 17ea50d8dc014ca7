"""The README's command on random rows of a table: its accuracy, the accuracy that it prints, and the obvious baseline.

The table needs the column ``split``. Rows are drawn from its training rows, and trained on without that column.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from runner import add_choices, argument_parser, run_script, summary, write_table
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cocge_pyg import Config, evaluate_labels, train
from cocge_pyg.datasets import FeatureDataset, load_splits
from cocge_pyg.scripting import code_fingerprint, parse_assignments

FIGURES = ("predict", "printed", "miss", "calibration_error", "logistic_regression", "lead")


def main() -> None:
    parser = argument_parser(__doc__, data="a table of labels", several=False)
    add_choices(parser)
    parser.add_argument("--sizes", type=int, nargs="+", default=[80, 300, 1500, 7000], help="numbers of rows to draw")
    parser.add_argument("--draws", type=int, default=5, help="for each size, unless it takes all rows")
    parser.add_argument("--with-names", action="store_true", help="give all training rows' names as a vocabulary")
    parser.add_argument("--name", default="few_labels", help="the name of the result's files")
    args = parser.parse_args()
    config = Config.create(**{"preset": "best", **parse_assignments(args.set)})
    splits = load_splits(args.data, config)
    if args.with_names:
        states, objects = splits.space("open").names
        config = config.updated(vocabulary=[*((n, "*", "0") for n in states), *(("*", n, "0") for n in objects)])
    parts = {name: FeatureDataset(splits, name, config) for name in ("train", args.split)}
    frames = {
        name: pd.DataFrame(
            [(str(path), *label) for path, label in zip(part.paths, splits.split(name).labels, strict=True)]
        ).set_axis(config.columns or ("image", *splits.factors), axis=1)
        for name, part in parts.items()
    }
    features = {name: part.features.numpy() for name, part in parts.items()}
    for size in args.sizes:
        total = len(frames["train"])
        draws = [np.random.default_rng([size, draw]).permutation(total)[:size] for draw in range(args.draws)]
        results = [
            measure(rows, frames, features, config, args, run_folder(args, config, size, draw))
            for draw, rows in enumerate(draws[: 1 if size >= total else None])
        ]
        row: dict[str, object] = {"labels": min(size, total)}
        for figure in FIGURES:
            row |= summary(figure, [result[figure] for result in results])
        row["interval_covers"] = f"{sum(result['covers'] for result in results):.0f} of {len(results)}"
        write_table(args.out / f"{args.name}.csv", [{name: str(cell) for name, cell in row.items()}], keep_others=True)


def run_folder(args: argparse.Namespace, config: Config, size: int, draw: int) -> Path:
    return Path(
        args.runs, f"{args.data.resolve().parent.name}-{args.name}-{size}-{draw}-{code_fingerprint(config)[:8]}"
    )


def measure(
    rows: np.ndarray,
    frames: dict[str, pd.DataFrame],
    features: dict[str, np.ndarray],
    config: Config,
    args: argparse.Namespace,
    run: Path,
) -> dict[str, float]:
    drawn, judged = frames["train"].iloc[rows], frames[args.split]
    printed = train(drawn, run, config, resume=True).accuracy
    assert printed is not None
    found = evaluate_labels(run, judged)
    baseline = make_pipeline(StandardScaler(), LogisticRegression())
    right = [
        baseline.fit(features["train"][rows], drawn[factor]).predict(features[args.split]) == judged[factor]
        for factor in drawn.columns[1:]
    ]
    linear = 100 * float(np.all(right, axis=0).mean())
    return {
        "predict": found.pair.percent,
        "printed": printed.pair.percent,
        "miss": abs(printed.pair.percent - found.pair.percent),
        "covers": printed.pair.low <= found.pair.percent <= printed.pair.high,
        "calibration_error": found.calibration_error,
        "logistic_regression": linear,
        "lead": found.pair.percent - linear,
    }


if __name__ == "__main__":
    run_script(main)
