"""Frozen Co-CGE on UT-Zappos in both worlds, and the two forms of dropout on validation data."""

from runner import all_trained, argument_parser, run_script, summary, write_table

from cocge_pyg import Config, evaluate

ROWS = [
    ("open", "primitives", ("val", "test")),
    ("closed", "primitives", ("val", "test")),
    ("open", "nodes", ("val",)),
    ("closed", "nodes", ("val",)),
]
FIGURES = ("auc", "best_hm", "best_seen", "best_unseen")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    parser.add_argument("--epochs", type=int, default=60)
    args = parser.parse_args()
    base = Config.create("ut-zappos", backbone=args.backbone, epochs=args.epochs)
    configs = [base.updated(world=w, dropout_on=form, seed=seed) for w, form, _ in ROWS for seed in args.seeds]
    folders = iter(all_trained(args.data, configs, args.runs, args.jobs))
    table = []
    for world, dropout_on, splits in ROWS:
        runs = [next(folders) for _ in args.seeds]
        for split in splits:
            results = [evaluate(run, split=split) for run in runs]
            row: dict[str, object] = {"world": world, "dropout_on": dropout_on, "split": split}
            for figure in FIGURES:
                row |= summary(figure, [getattr(result.metrics, figure) for result in results])
            row["auc_by_seed"] = " ".join(f"{result.metrics.auc:.2f}" for result in results)
            row["kept_epochs"] = " ".join(str(result.epoch) for result in results)
            table.append(row | {"backbone": args.backbone, "epochs": args.epochs})
    write_table(args.out / "frozen_cocge.csv", table)


if __name__ == "__main__":
    run_script(main)
