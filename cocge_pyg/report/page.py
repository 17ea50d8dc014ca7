"""Gather what the page shows, and fill the template."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cocge_pyg._utils.distributed import Team, choose_device
from cocge_pyg._utils.storage import Record
from cocge_pyg.core.links import feasibility_is_neutral
from cocge_pyg.core.metrics import Metrics
from cocge_pyg.core.space import Pair
from cocge_pyg.data.cells import nearest_pair
from cocge_pyg.data.dataset import Dataset, Split
from cocge_pyg.data.images import thumbnail
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.deployed import other_mix
from cocge_pyg.evaluation.of_run import RunOnData
from cocge_pyg.inference.predictor import Choice, Predictor
from cocge_pyg.report.charts import Chart, heat_map, line_chart
from cocge_pyg.report.mistakes import confusions, coverage_curve, coverage_table, tallies
from cocge_pyg.report.templates import write_page
from cocge_pyg.runs.folder import RunFolder

_EXAMPLES = 8
_CONFUSIONS = 12


def write_report(
    run: str | Path,
    out: str | Path | None = None,
    *,
    split: str | None = None,
    data: str | Path | None = None,
    features: str | Path | None = None,
    device: str = "auto",
    progress: bool = False,
    unseen_share: float | None = None,
) -> Path:
    """Write the page, by default to ``report.html`` in the run folder. It loads nothing from elsewhere.

    Args:
        run: A folder that training wrote.
        out: The page's file, or a folder for it.
        split: By default the test split, or the validation split if there is none.
        data, features: Where the data set and its feature file are now, if they have moved.
        device: ``auto``, ``cpu``, ``cuda`` or a card such as ``cuda:1``.
        progress: Whether to show a bar while features are extracted.
        unseen_share: The share of unseen pairs that the answers expect; by default the run's.
    """
    folder = RunFolder(run)
    path = folder.path if out is None else Path(out)
    path = RunFolder(path).report if path.is_dir() else path
    if path.suffix.lower() not in (".html", ".htm"):
        raise CocgeError(f"{path} is not the name of a page. End it with .html.")
    job = RunOnData(
        run, data, Team(device=choose_device(device)), progress, unseen_share=unseen_share, features=features
    )
    split = split or ("test" if len(job.dataset.test) else "val")
    evaluation, part = job.evaluate(split), job.dataset.split(split)
    predictor = Predictor(job.checkpoint, device=device)
    answers, space = [prediction.choices[0] for prediction in job.predictions(split)], predictor.space
    seen, rho = set(space.decode(space.seen_ids)), predictor.feasibility
    labels = [
        nearest_pair(label, answer.names, job.dataset.separator)
        for label, answer in zip(part.labels, answers, strict=True)
    ]
    plane = space._between(0, 1)
    write_page(
        path,
        "page.html",
        name=folder.path.resolve().name,
        evaluation=evaluation,
        deployed=evaluation.deployed,
        unseen_share=predictor.unseen_share,
        other_mix=evaluation.deployed and other_mix(evaluation.deployed),
        refitted=folder.deployed() != folder.path,
        space=space,
        seen=seen,
        factors=predictor.factors,
        **_mistakes(labels, answers),
        examples=_examples(job.dataset, replace(part, labels=tuple(labels)), answers, seen),
        charts=_charts(evaluation.metrics, folder.read_log(), evaluation.epoch),
        heat=None if feasibility_is_neutral(plane, rho) else heat_map(rho, plane.seen_mask.view(plane.shape)),
        ends={"Most": predictor.unseen_pairs(), "Least": predictor.unseen_pairs(least=True)},
    )
    return path


def _mistakes(labels: Sequence[Pair], answers: Sequence[Choice]) -> Record:
    pairs, chances = [answer.names for answer in answers], [answer.probability for answer in answers]
    right = [pair == label for pair, label in zip(pairs, labels, strict=True)]
    names = [
        tallies([label[side] for label in labels], [pair[side] for pair in pairs]) for side in range(len(labels[0]))
    ]
    curve = {"the whole label": coverage_curve(chances, right)}
    return {
        "names": names,
        "confusions": [confusions(of_factor, _CONFUSIONS) for of_factor in names],
        "coverage": coverage_table(chances, right),
        "coverage_chart": line_chart("Right among the answered, %", "images answered, %", curve),
        "pairs": tallies(labels, pairs),
    }


def _charts(metrics: Metrics, log: Sequence[Record], kept: int) -> list[Chart]:
    def by_epoch(name: str) -> list[tuple[float, float]]:
        return [(row["epoch"], row[name]) for row in log if row.get(name) is not None]

    charts = []
    if metrics.curve and metrics.seen is not None and metrics.unseen is not None:
        curve = {"as the bias grows": list(zip(metrics.curve.unseen, metrics.curve.seen, strict=True))}
        charts.append(line_chart("Seen accuracy, %", "unseen accuracy, %", curve, (metrics.unseen, metrics.seen)))
    if not log:
        return charts
    lines = {"AUC": by_epoch("auc"), "best seen": by_epoch("best_seen"), "best unseen": by_epoch("best_unseen")}
    mark = next((point for point in by_epoch("criterion") if point[0] == kept), None)
    charts.append(line_chart("Validation, %", "epoch", lines, mark))
    return [*charts, line_chart("Training loss", "epoch", {"mean": by_epoch("loss")})]


def _examples(dataset: Dataset, split: Split, answers: Sequence[Choice], seen: set[Pair]) -> dict[str, list[Record]]:
    """Random images, so that they neither flatter nor shame the model."""
    groups: dict[str, list[Record]] = {f"{v}, {k}": [] for k in ("unseen", "seen") for v in ("Right", "Wrong")}
    for row in random.Random(0).sample(range(len(split)), len(split)):
        label, answer, path = split.labels[row], answers[row], dataset.locate(split.images[row])
        verdict = "Right" if label == answer.names else "Wrong"
        group = groups[f"{verdict}, {'seen' if label in seen else 'unseen'}"]
        if len(group) < _EXAMPLES:
            picture = thumbnail(path) if path.is_file() else None
            group.append({"name": split.images[row], "picture": picture, "label": label, "answer": answer})
    return {title: group for title, group in groups.items() if group}
