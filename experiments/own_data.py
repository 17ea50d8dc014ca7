"""The defaults on a table of labels, beside two linear classifiers on the same features and split."""

from pathlib import Path

import torch
from best import part_alone
from linear_baseline import TwoClassifiers
from runner import all_trained, argument_parser, run_script, summary, write_table

from cocge_pyg import Config, Predictor
from cocge_pyg._utils.distributed import ALONE
from cocge_pyg.config.settings import OWN_DATA_PRESET
from cocge_pyg.evaluation.of_run import RunOnData

FIGURES = ("auc", "best_hm", "best_seen", "best_unseen", "calibration_error")


def calibration_error(job: RunOnData, split: str) -> float:
    """The mean gap between confidence and accuracy, in percent, over ten equally full bins."""
    features, labels, _ = job.task(split)
    answers = [
        prediction.choices[0] for prediction in Predictor(job.checkpoint, device="cpu").predict_features(features)
    ]
    right = job.model.space.encode((answer.state, answer.object) for answer in answers) == labels
    confidence, order = torch.tensor([answer.probability for answer in answers]).sort()
    gaps = (confidence - right[order].float()).tensor_split(10)
    return 100 * sum(abs(float(gap.sum())) for gap in gaps) / len(labels)


def compare(run: Path, split: str) -> dict[str, dict[str, float | None]]:
    job = RunOnData(run, None, ALONE, progress=False)
    return {
        "the defaults": job.evaluate(split).to_dict() | {"calibration_error": calibration_error(job, split)},
        **{f"their {part} alone": part_alone(job, part, split, "open").to_dict() for part in ("classifiers", "graph")},
        "two linear classifiers": TwoClassifiers(job).evaluate(split, "open").to_dict(),
    }


def main() -> None:
    args = argument_parser(__doc__, data="a table of labels").parse_args()
    configs = [Config.create(OWN_DATA_PRESET, seed=seed) for seed in args.seeds]
    results = [compare(run, "test") for run in all_trained(args.data, configs, args.runs, args.jobs)]
    table = []
    for method in results[0]:
        row: dict[str, object] = {"method": method}
        for figure in FIGURES:
            row |= summary(figure, [result[method].get(figure) for result in results])
        table.append(row)
    write_table(args.out / "own_data.csv", table)


if __name__ == "__main__":
    run_script(main)
