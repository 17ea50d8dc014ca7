"""The defaults on a table of labels, beside two linear classifiers on the same features and split."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from runner import all_trained, argument_parser, run_script, summary, write_table
from torch import Tensor

from cocge_pyg import CompositionMetric, CompositionSpace, Config, Metrics, Predictor
from cocge_pyg.config import OWN_DATA_PRESET
from cocge_pyg.distributed import ALONE
from cocge_pyg.evaluation import RunOnData

FIGURES = ("auc", "best_hm", "best_seen", "best_unseen", "calibration_error")
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)


def logistic_regression(features: Tensor, target: Tensor, penalty: float) -> Callable[[Tensor], Tensor]:
    mean, deviation = features.mean(dim=0), features.std(dim=0).clamp(min=1e-6)
    standardised, layer = (features - mean) / deviation, torch.nn.Linear(features.shape[1], int(target.max()) + 1)
    for weight in layer.parameters():
        torch.nn.init.zeros_(weight)
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = F.cross_entropy(layer(standardised), target) + penalty / 2 * layer.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return lambda inputs: layer((inputs - mean) / deviation).detach()


def two_classifiers(job: RunOnData, split: str) -> Metrics:
    """Summed logits, with the penalty that has the best validation AUC."""
    space: CompositionSpace = job.model.space
    features, labels, _ = job.task("train")
    fits = [[logistic_regression(features, side, penalty) for side in space.factorize(labels)] for penalty in PENALTIES]

    def measure(heads: list[Callable[[Tensor], Tensor]], name: str) -> Metrics:
        inputs, target, candidates = job.task(name)
        metric = CompositionMetric(space, candidates)
        metric.update((heads[0](inputs)[:, :, None] + heads[1](inputs)[:, None]).flatten(1), target)
        return metric.compute()

    return measure(max(fits, key=lambda heads: measure(heads, "val").criterion), split)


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
        "cocge": job.evaluate(split).to_dict() | {"calibration_error": calibration_error(job, split)},
        "two linear classifiers": two_classifiers(job, split).to_dict(),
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
