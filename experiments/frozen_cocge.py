"""Frozen Co-CGE on UT-Zappos under each form of dropout. New seeds are added to those that the table already has."""

from collections.abc import Mapping, Sequence
from itertools import product
from statistics import mean

from runner import all_trained, argument_parser, read_table, run_script, summary, write_table
from scipy.stats import ttest_1samp

from cocge_pyg import Config, evaluate
from cocge_pyg.scripting import read_log

# dropout=0.75 is drawn at 0.5 on the primitives: the paper's rate, taken literally.
FORMS: dict[str, dict[str, object]] = {
    "nodes": {"dropout_on": "nodes"},
    "primitives": {"dropout_on": "primitives"},
    "primitives-0.5": {"dropout_on": "primitives", "dropout": 0.75},
}
WORLDS = ("open", "closed")
FIGURES = ("val", "val_last_half", "test")
_CAPTION = "Each run's AUC. `val_last_half` is the mean over the last half of its epochs."


def compared(runs: Sequence[Mapping[str, str]], world: str, form: str) -> dict[str, object]:
    """The form's AUCs, and what it gains over the paper's, seed by seed."""
    own, papers = ({r["seed"]: r for r in runs if (r["world"], r["dropout"]) == (world, f)} for f in (form, "nodes"))
    row: dict[str, object] = {"world": world, "dropout": form, "seeds": len(own)}
    for figure in FIGURES:
        known = {seed: float(run[figure]) for seed, run in own.items() if run[figure]}
        gains = [auc - float(papers[seed][figure]) for seed, auc in known.items() if papers.get(seed, {}).get(figure)]
        row |= summary(figure, [*known.values()]) | {f"{figure}_gain": ""}
        if form != "nodes" and len(gains) > 1:
            low, high = ttest_1samp(gains, 0).confidence_interval()
            row[f"{figure}_gain"] = f"{mean(gains):+.2f} ({low:+.2f} to {high:+.2f})"
    return row


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=WORLDS)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=[*FORMS])
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    parser.add_argument("--epochs", type=int, default=60)
    args = parser.parse_args()
    base = Config.create("ut-zappos", backbone=args.backbone, epochs=args.epochs)
    cases, recipe = [*product(args.worlds, args.forms, args.seeds)], f"{args.backbone} {args.epochs}"
    configs = [base.updated(world=world, seed=seed, **FORMS[form]) for world, form, seed in cases]
    rows = [
        {"run": f"{recipe} {world} {form} {seed}", "world": world, "dropout": form, "seed": seed}
        | {split: f"{evaluate(run, split=split).metrics.auc:.2f}" for split in ("val", "test")}
        | {"val_last_half": f"{mean(row['auc'] for row in read_log(run)[args.epochs // 2 :]):.2f}"}
        for (world, form, seed), run in zip(cases, all_trained(args.data, configs, args), strict=True)
    ]
    write_table(args.out / "frozen_cocge.csv", rows, caption=_CAPTION, keep_others=True)
    runs = [run for run in read_table(args.out / "frozen_cocge.csv") if run["run"].startswith(f"{recipe} ")]
    table = [compared(runs, *case) for case in dict.fromkeys((run["world"], run["dropout"]) for run in runs)]
    caption = f"AUC within {args.epochs} epochs on `{args.backbone}`. A gain is over `nodes`, with a 95% t-interval."
    write_table(args.out / "dropout.csv", table, caption=caption)


if __name__ == "__main__":
    run_script(main)
