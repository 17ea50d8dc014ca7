"""The whole method on drawn images."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cocge_pyg.config.settings import Config
from cocge_pyg.core.space import Pair
from cocge_pyg.data.benchmark import read_benchmark
from cocge_pyg.data.demo import draw_demo
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.of_run import Evaluation, evaluate
from cocge_pyg.inference.predictor import Predictor
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.training.run import train


@dataclass(frozen=True)
class DemoResult:
    """The test figures, and what each unseen test pair's images were taken for, at the validation bias."""

    evaluation: Evaluation
    unseen_answers: dict[Pair, Counter[Pair]]


def run_demo(
    out: str | Path,
    config: Config | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
) -> DemoResult:
    """Draw the data into ``out/data``, train into ``out``, and evaluate."""
    folder, config = RunFolder(out), config or Config.create("demo")
    root = folder.path / "data"
    with folder.locked():
        folder.check_start(resume=resume, overwrite=overwrite)
        if root.exists() and not (folder.description.exists() and folder.config().preset == "demo"):
            raise CocgeError(f"{root} exists, and the demo would draw into it. Choose another --out.")
        if not folder.has_progress:
            folder.describe(config, root)
        draw_demo(root)
    dataset = read_benchmark(root)
    train(dataset, out, config, resume=resume, overwrite=overwrite, progress=progress)

    predictions = Predictor.load(out, device=config.device).predict(dataset.paths(dataset.test))
    answers = [(prediction.choices[0].state, prediction.choices[0].object) for prediction in predictions]
    unseen: dict[Pair, Counter[Pair]] = {
        pair: Counter() for pair in dataset.test.pairs if pair not in dataset.train.pairs
    }
    for label, answer in zip(dataset.test.labels, answers, strict=True):
        if label in unseen:
            unseen[label][answer] += 1
    return DemoResult(evaluate(out, device=config.device), unseen)
