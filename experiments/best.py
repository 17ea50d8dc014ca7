"""The preset best on UT-Zappos, beside the preset fast, and the paper's methods on that preset's features."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from linear_baseline import LinearClassifiers
from runner import World, all_trained, argument_parser, run_script, summary, write_table

from cocge_pyg import Config, Metrics, evaluate, evaluate_zero_shot
from cocge_pyg.scripting import parse_assignments, read_log

WORLDS: tuple[World, ...] = ("open", "closed")
BEST = "best"
ROWS: dict[str, dict[str, Any]] = {
    BEST: {},
    "best, with prompts about shoes": {"prompts": {"state": "a photo of {} shoes.", "object": "a photo of {}."}},
    "fast": {"preset": "fast"},
    "Co-CGE from language": {"model": "cocge"},
}
PAPERS = {"CompCos": {"model": "compcos"}, "the paper's Co-CGE": {"model": "cocge", "dropout_on": "primitives"}}
PAPERS_BUDGET = {"epochs": 40, "patience": 15}
ZERO_SHOT = {"backbone": "google/siglip-base-patch16-224", "preprocessing": "backbone", "image_size": 224}

Figures = dict[tuple[str, World], Metrics]


def configs(changes: dict[str, Any]) -> dict[str, Config]:
    names: dict[str, Any] = {"aliases": Config.create("ut-zappos").aliases}
    rows = {name: Config.create(**{"preset": "best"} | names | own | changes) for name, own in ROWS.items()}
    view = {name: getattr(rows["fast"], name) for name in ("backbone", "preprocessing", "image_size", "pooled_layers")}
    papers = {name: own | view | PAPERS_BUDGET | changes for name, own in PAPERS.items()}
    return rows | {name: Config.create("ut-zappos", **settings) for name, settings in papers.items()}


def measured(name: str, run: Path, splits: Sequence[str], is_first: bool) -> Iterator[tuple[str, Figures]]:
    """The run's own row, and one that needs only its features."""
    cells = [(split, world) for split in splits for world in WORLDS]
    yield name, {(split, world): evaluate(run, split=split, world=world).metrics for split, world in cells}
    if name == BEST and is_first:  # The fit has no seed.
        linear = LinearClassifiers(run)
        yield "two linear classifiers", {cell: linear.evaluate(*cell) for cell in cells}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--splits", nargs="+", default=["val", "test"], help="val alone, while you choose settings")
    parser.add_argument("--zero-shot", action="store_true", help="add SigLIP without training, on the last split")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")
    parser.add_argument("--rows", nargs="*", choices=[*ROWS, *PAPERS], help="measure only these, and keep the others")
    args = parser.parse_args()
    rows, results = configs(parse_assignments(args.set)), dict[str, list[Figures]]()
    late: dict[str, list[float]] = {}
    for name in rows if args.rows is None else args.rows:
        runs = all_trained(args.data, [rows[name].updated(seed=seed) for seed in args.seeds], args)
        # The kept epoch is the luckiest on validation data, which flatters a noisy recipe.
        late[name] = [mean(row["auc"] for row in read_log(run)[-5:]) for run in runs]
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
        for cell in product(args.splits, WORLDS):
            line |= summary("_".join(cell), [figures[cell].auc for figures in seeds if cell in figures])
        table.append(line)
    caption = "AUC. Training and the choice of the epoch are in the open world."
    write_table(args.out / "best.csv", table, caption=caption, keep_others=args.rows is not None)


if __name__ == "__main__":
    run_script(main)
