"""Frozen Co-CGE on UT-Zappos in both worlds, under each form of dropout. Validation data chose the default."""

from runner import all_trained, argument_parser, run_script, summary, write_table

from cocge_pyg import Config, evaluate

# dropout=0.75 is drawn at 0.5 on the primitives: the paper's rate, taken literally.
FORMS: dict[str, dict[str, object]] = {
    "primitives, 0.25 (default)": {},
    "primitives, 0.5": {"dropout": 0.75},
    "nodes, 0.5": {"dropout_on": "nodes"},
}
ROWS = [(world, form) for world in ("open", "closed") for form in FORMS]
FIGURES = ("auc", "best_hm", "best_seen", "best_unseen")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    parser.add_argument("--epochs", type=int, default=60)
    args = parser.parse_args()
    base = Config.create("ut-zappos", backbone=args.backbone, epochs=args.epochs)
    configs = [
        base.updated(world=world, hidden_dropout=0.5 if world == "closed" else 0, seed=seed, **FORMS[form])
        for world, form in ROWS
        for seed in args.seeds
    ]
    folders = iter(all_trained(args.data, configs, args))
    table = []
    for world, form in ROWS:
        runs = [next(folders) for _ in args.seeds]
        for split in "val", "test":
            results = [evaluate(run, split=split) for run in runs]
            row: dict[str, object] = {"world": world, "dropout": form, "split": split}
            for figure in FIGURES:
                row |= summary(figure, [getattr(result.metrics, figure) for result in results])
            row["auc_by_seed"] = " ".join(f"{result.metrics.auc:.2f}" for result in results)
            row["kept_epochs"] = " ".join(str(result.epoch) for result in results)
            table.append(row | {"backbone": args.backbone, "epochs": args.epochs})
    write_table(args.out / "frozen_cocge.csv", table)


if __name__ == "__main__":
    run_script(main)
