"""Gather what the page shows, and fill the template."""

import random
from collections.abc import Sequence
from pathlib import Path, PurePath

from cocge_pyg.core.links import feasibility_is_neutral
from cocge_pyg.core.protocol import Metrics
from cocge_pyg.core.space import Pair
from cocge_pyg.data.cells import nearest_pair
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.earlier_split import relocated
from cocge_pyg.data.images import thumbnail
from cocge_pyg.errors import CocgeError
from cocge_pyg.evaluation.deployed import Answers, other_mix
from cocge_pyg.evaluation.of_run import RunOnData
from cocge_pyg.inference.answers import Choice
from cocge_pyg.inference.predictor import Predictor
from cocge_pyg.report.charts import Chart, heat_map, line_chart
from cocge_pyg.report.mistakes import confusions, coverage_curve, coverage_table, tallies
from cocge_pyg.report.templates import check_page, write_page
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.utils.choices import NOUNS
from cocge_pyg.utils.devices import choose_device
from cocge_pyg.utils.distributed import Team
from cocge_pyg.utils.storage import Record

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
    check_page(path, "report")
    job = RunOnData.of(
        run, data, Team(device=choose_device(device)), progress, unseen_share=unseen_share, features=features
    )
    split = split or job.default_split
    evaluation, answered = job.evaluate(split), job.answers(split)
    predictor = Predictor(job.answering, device=device)
    answers, space = [prediction.choices[0] for prediction in answered.predictions], predictor.space
    seen, rho = set(space.decode(space.seen_ids)), predictor.feasibility
    labels = [
        nearest_pair(label, answer.names, job.dataset.separator)
        for label, answer in zip(answered.split.labels, answers, strict=True)
    ]
    plane = space.between(0, 1)
    write_page(
        path,
        "page.html",
        name=folder.path.resolve().name,
        evaluation=evaluation,
        deployed=evaluation.deployed,
        unseen_share=predictor.unseen_share,
        other_mix=evaluation.deployed and other_mix(evaluation.deployed),
        is_unmeasured=job.cross_validation is None and job.config.refit is True,
        space=space,
        samples=NOUNS[job.dataset.input],
        seen=seen,
        factors=predictor.factors,
        **_mistakes(labels, answers, answered.units),
        examples=_examples(job.dataset, answered, labels),
        charts=_charts(evaluation.metrics, folder.read_log(), evaluation.epoch),
        heat=None if feasibility_is_neutral(plane, rho) else heat_map(rho, plane.seen_mask.view(plane.shape)),
        ends={"Most": predictor.unseen_pairs(), "Least": predictor.unseen_pairs(least=True)},
    )
    return path


def _mistakes(labels: Sequence[Pair], answers: Sequence[Choice], units: Sequence[str]) -> Record:
    pairs, chances = [answer.names for answer in answers], [answer.probability for answer in answers]
    right = [pair == label for pair, label in zip(pairs, labels, strict=True)]
    names = [
        tallies([label[side] for label in labels], [pair[side] for pair in pairs]) for side in range(len(labels[0]))
    ]
    curve = {"the whole label": coverage_curve(chances, right)}
    return {
        "names": names,
        "confusions": [confusions(of_factor, _CONFUSIONS) for of_factor in names],
        "coverage": coverage_table(chances, right, units),
        "coverage_chart": line_chart("Right among the answered, %", "answered, %", curve),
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


def _examples(dataset: Dataset, answers: Answers, labels: Sequence[Pair]) -> dict[str, list[Record]]:
    """Random images, so that they neither flatter nor shame the model."""
    groups: dict[str, list[int]] = {f"{v}, {k}": [] for k in ("unseen", "seen") for v in ("Right", "Wrong")}
    images, best = answers.split.images, [prediction.choices[0] for prediction in answers.predictions]
    for row in random.Random(0).sample(range(len(labels)), len(labels)):
        verdict = "Right" if labels[row] == best[row].names else "Wrong"
        group = groups[f"{verdict}, {'seen' if answers.seen[row] else 'unseen'}"]
        group += [row] * (len(group) < _EXAMPLES)
    dataset, lost = relocated(dataset, [images[row] for group in groups.values() for row in group])

    def example(row: int) -> Record:
        name, picture = images[row], None
        if dataset.input == "image":
            picture = thumbnail(path) if (path := dataset.locate(name)).is_file() and name not in lost else None
            name = path.name if PurePath(name).is_absolute() else name
        return {"name": name, "picture": picture, "label": labels[row], "answer": best[row]}

    return {title: list(map(example, group)) for title, group in groups.items() if group}
