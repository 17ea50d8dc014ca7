"""The defaults on a table of labels, beside cocge-plus and two linear classifiers on the same features and split."""

from pathlib import Path

import torch
from best import parts_alone
from linear_baseline import TwoClassifiers
from runner import all_trained, argument_parser, run_script, summary, write_table

from cocge_pyg import Config, Predictor, evaluate
from cocge_pyg.datasets import FeatureDataset
from cocge_pyg.scripting import parse_assignments

FIGURES = ("auc", "best_hm", "best_seen", "best_unseen", "calibration_error")


def calibration_error(run: Path, split: str) -> float:
    """The mean gap between confidence and accuracy, in percent, over ten equally full bins."""
    data = FeatureDataset.of_run(run, split)
    answers = [prediction.choices[0] for prediction in Predictor.load(run).predict_features(data.features)]
    right = data.space.encode((answer.state, answer.object) for answer in answers) == data.labels
    confidence, order = torch.tensor([answer.probability for answer in answers]).sort()
    gaps = (confidence - right[order].float()).tensor_split(10)
    return 100 * sum(abs(float(gap.sum())) for gap in gaps) / len(data)


def compare(default: Path, plus: Path, split: str) -> dict[str, dict[str, float | None]]:
    rows = {
        name: evaluate(run, split=split).to_dict() | {"calibration_error": calibration_error(run, split)}
        for name, run in (("the defaults", default), ("cocge-plus", plus))
    }
    rows |= {f"its {part} alone": figures.to_dict() for part, figures in parts_alone(plus, split, "open").items()}
    return rows | {"two linear classifiers": TwoClassifiers(plus).evaluate(split, "open").to_dict()}


def main() -> None:
    parser = argument_parser(__doc__, data="a table of labels")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")
    args = parser.parse_args()
    bases = (Config.create("best", **parse_assignments(args.set) | model) for model in ({}, {"model": "cocge-plus"}))
    runs = [all_trained(args.data, [base.updated(seed=seed) for seed in args.seeds], args) for base in bases]
    results = [compare(default, plus, "test") for default, plus in zip(*runs, strict=True)]
    table = []
    for method in results[0]:
        row: dict[str, object] = {"method": method}
        for figure in FIGURES:
            row |= summary(figure, [result[method].get(figure) for result in results])
        table.append(row)
    write_table(args.out / "own_data.csv", table)


if __name__ == "__main__":
    run_script(main)
