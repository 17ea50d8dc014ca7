"""Both captioners under the four objectives, on Flickr8k, with narrow models and short schedules."""

from caption_runs import Runs, caption_parser
from runner import run_script, write_table

from cocge_pyg.captioning import CaptionConfig

ROWS = [
    ("fc", "mle", 0),
    ("fc", "mle+disc", 1),
    ("fc", "cider", 0),
    ("fc", "cider+disc", 1),
    ("fc", "cider+disc", 5),
    ("fc", "cider+disc", 10),
    ("attention", "mle", 0),
    ("attention", "mle+disc", 1),
    ("attention", "cider", 0),
    ("attention", "cider+disc", 1),
]


def main() -> None:
    args = caption_parser(__doc__, "test").parse_args()
    runs = Runs(args)
    base, table = runs.base, list[dict[str, object]]()
    for captioner, objective, weight in ROWS:
        config = base.updated(captioner=captioner, objective=objective, disc_weight=weight or base.disc_weight)
        line: dict[str, object] = {"captioner": captioner, "objective": objective, "lambda": str(weight or "")}
        table.append(line | runs.figures(config))
    human = {name: f"{value:.4g}" for name, value in runs.evaluation(config).references.items()}
    table.append({**dict.fromkeys(table[0], ""), "captioner": "references", **human})
    changed = [f"`{name}={value}`" for name, value in base.to_dict().items() if value != getattr(CaptionConfig(), name)]
    name = "captions" if args.split == "test" else "captions_val"
    write_table(args.out / f"{name}.csv", table, caption=f"The {args.split} split, with {', '.join(changed)}.")


if __name__ == "__main__":
    run_script(main)
