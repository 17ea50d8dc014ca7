"""The defaults on a table of labels, beside cocge-plus and two linear classifiers on the same features and split."""

from pathlib import Path

from linear_baseline import LinearClassifiers
from runner import add_choices, all_trained, argument_parser, run_script, summary, write_table

from cocge_pyg import Config, evaluate
from cocge_pyg.scripting import parse_assignments

FIGURES = ("predict", "calibration_error", "auc", "best_hm", "best_seen", "best_unseen")


def figures(run: Path, split: str) -> dict[str, float | None]:
    found = evaluate(run, split=split)
    assert found.deployed is not None
    return found.to_dict() | {
        "predict": found.deployed.pair.percent,
        "calibration_error": found.deployed.calibration_error,
    }


def compare(default: Path, plus: Path, split: str) -> dict[str, dict[str, float | None]]:
    linear = LinearClassifiers(default)
    return {
        "the defaults": figures(default, split),
        "cocge-plus": figures(plus, split),
        "two linear classifiers": linear.evaluate(split, "open").to_dict() | {"predict": linear.accuracy(split)},
    }


def main() -> None:
    parser = argument_parser(__doc__, data="a table of labels")
    add_choices(parser)
    parser.add_argument("--name", default="own_data", help="the name of the result's files")
    args = parser.parse_args()
    bases = (Config.create("fast", **parse_assignments(args.set) | model) for model in ({}, {"model": "cocge-plus"}))
    runs = [all_trained(args.data, [base.updated(seed=seed) for seed in args.seeds], args) for base in bases]
    results = [compare(default, plus, args.split) for default, plus in zip(*runs, strict=True)]
    table = []
    for method in results[0]:
        row: dict[str, object] = {"method": method}
        for figure in FIGURES:
            row |= summary(figure, [result[method].get(figure) for result in results])
        table.append(row)
    write_table(args.out / f"{args.name}.csv", table)


if __name__ == "__main__":
    run_script(main)
