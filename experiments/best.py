"""The preset best on UT-Zappos, beside other methods on the same features, and without each of its parts."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

from linear_baseline import TwoClassifiers
from runner import all_trained, argument_parser, run_script, summary, write_table

from cocge_pyg import CompositionMetric, Config, Metrics, evaluate_zero_shot
from cocge_pyg._utils.distributed import ALONE
from cocge_pyg.config.text import parse_assignments
from cocge_pyg.data.dataset import World
from cocge_pyg.evaluation.of_run import RunOnData
from cocge_pyg.inference.answering import candidate_mask
from cocge_pyg.models import CoCGEPlus
from cocge_pyg.runs.folder import RunFolder

WORLDS: tuple[World, ...] = ("open", "closed")
BEST, LAST_LAYER = "best", "best, with the last layer alone"
ABLATIONS: dict[str, dict[str, object]] = {
    BEST: {},
    "best, trained in the closed world": {"world": "closed"},
    "best, without the adjustment": {"adjustment": 0},
    "best, without the falling rate": {"lr_half_life": None},
    "best, without standardising": {"standardise": False},
    LAST_LAYER: {"pooled_layers": [12]},
}
PAPERS = {"CompCos": "compcos", "the paper's Co-CGE": "cocge"}
PAPERS_BUDGET = {"epochs": 40, "patience": 15}
ZERO_SHOT = {"backbone": "google/siglip-base-patch16-224", "preprocessing": "backbone", "image_size": 160}

Figures = dict[tuple[str, World], Metrics]


def configs(changes: dict[str, object]) -> dict[str, Config]:
    names = {"aliases": Config.create("ut-zappos").aliases}
    rows = {name: Config.create("best", **names | settings | changes) for name, settings in ABLATIONS.items()}
    view = {name: getattr(rows[BEST], name) for name in ("backbone", "preprocessing", "image_size", "pooled_layers")}
    return rows | {
        name: Config.create("ut-zappos", model=model, **view | PAPERS_BUDGET | changes)
        for name, model in PAPERS.items()
    }


def measured(name: str, run: Path, splits: Sequence[str], is_first: bool) -> Iterator[tuple[str, Figures]]:
    """The run's own row, and those that need only its weights or its features."""
    jobs = {world: RunOnData(run, None, ALONE, False, world=world) for world in WORLDS}
    job, cells = jobs["open"], [(split, world) for split in splits for world in WORLDS]
    yield name, {(split, world): jobs[world].evaluate(split).metrics for split, world in cells}
    if name == BEST:
        for part in "classifiers", "graph":
            yield f"best, scored by its {part} alone", {cell: part_alone(job, part, *cell) for cell in cells}
    if name in (BEST, LAST_LAYER) and is_first:  # The fit has no seed.
        linear = TwoClassifiers(job)
        yield name.replace(BEST, "two linear classifiers"), {cell: linear.evaluate(*cell) for cell in cells}


def part_alone(job: RunOnData, part: str, split: str, world: World) -> Metrics:
    model, (features, labels, _) = job.model, job.task(split)
    assert isinstance(model, CoCGEPlus)
    classifiers, graph = model.part_scorers(features)
    metric = CompositionMetric(model.space, candidate_mask(model.space, job.dataset.split(split), world))
    metric.update_from(graph if part == "graph" else classifiers, labels)
    return metric.compute()


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--splits", nargs="+", default=["val", "test"], help="val alone, while you choose settings")
    parser.add_argument("--zero-shot", action="store_true", help="add SigLIP without training, on the last split")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")
    args = parser.parse_args()
    rows, results = configs(parse_assignments(args.set)), dict[str, list[Figures]]()
    late: dict[str, list[float]] = {}
    for name, config in rows.items():
        runs = all_trained(args.data, [config.updated(seed=seed) for seed in args.seeds], args.runs, args.jobs)
        # The kept epoch is the luckiest on validation data, which flatters a noisy recipe.
        if config.world == "open":
            late[name] = [mean(row["auc"] for row in RunFolder(run).read_log()[-5:]) for run in runs]
        for run in runs:
            for row, figures in measured(name, run, args.splits, run == runs[0]):
                results.setdefault(row, []).append(figures)
    if args.zero_shot:
        split, config = args.splits[-1], Config.create("ut-zappos", **ZERO_SHOT)
        results["SigLIP, zero-shot"] = [
            {(split, w): evaluate_zero_shot(args.data, config.updated(world=w), split=split).metrics for w in WORLDS}
        ]
    table = []
    for name, seeds in results.items():
        line: dict[str, object] = {"method": name} | summary("val_open_last_5_epochs", late.get(name, []))
        for cell in results[BEST][0]:
            line |= summary("_".join(cell), [figures[cell].auc for figures in seeds if cell in figures])
        table.append(line)
    write_table(
        args.out / "best.csv",
        table,
        caption="AUC. Training and the choice of the epoch are in the open world, unless a row says otherwise.",
    )


if __name__ == "__main__":
    run_script(main)
