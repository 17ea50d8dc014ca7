"""The preset fast with three tuned blocks, beside the same runs before their blocks were tuned."""

import logging
from copy import copy
from pathlib import Path
from statistics import mean

import torch
from bootstrap import Outcomes, interval, photos_of, resampled_aucs, resamples
from runner import World, argument_parser, run_script, summary, trained, write_table

from cocge_pyg import Checkpoint, Config
from cocge_pyg.datasets import FeatureDataset
from cocge_pyg.scripting import parse_assignments, read_log

WORLDS: tuple[World, ...] = ("open", "closed")


def outcomes(run: Path, closed: FeatureDataset, split: str) -> dict[World, Outcomes]:
    """The features pass through the tuned blocks once, for both worlds. ``closed`` has that world's candidates."""
    model, data = Checkpoint.load(run).model, FeatureDataset.of_run(run, split, world="open")
    narrowed = copy(data)
    narrowed.candidates = closed.candidates
    return {"open": Outcomes(model, data), "closed": Outcomes(model, narrowed)}


def compared(stages: dict[str, list[Path]], table: Path, split: str, draws: int) -> dict[str, dict[str, object]]:
    """Each stage's figures on one split."""
    closed = FeatureDataset.of_run(stages["frozen"][0], split, world="closed")
    samples, rows = resamples(photos_of(table, closed.paths), draws), torch.arange(len(closed))
    lines, before = {}, dict[World, torch.Tensor]()
    for stage, runs in stages.items():
        seeds = [outcomes(run, closed, split) for run in runs]
        right = [seed["open"].accuracy(Checkpoint.load(run).bias) for seed, run in zip(seeds, runs, strict=True)]
        lines[stage] = line = summary(f"{split}_predict", right)
        for world in WORLDS:
            aucs = resampled_aucs([seed[world] for seed in seeds], samples)
            line |= summary(f"{split}_{world}", [seed[world].auc(rows) for seed in seeds])
            line[f"{split}_{world}_gain"] = interval(aucs - before[world]) if world in before else ""
            before.setdefault(world, aucs)
    return lines


def main() -> None:
    parser = argument_parser(__doc__, data="a CSV file of labels, or UT-Zappos' folder")
    parser.add_argument("--name", default="tuning", help="the name of the result's files")
    parser.add_argument("--splits", nargs="*", default=["val", "test"], help="val alone, while you choose settings")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")
    parser.add_argument("--resamples", type=int, default=1000)
    args = parser.parse_args()
    logging.getLogger("cocge_pyg.core.metrics").setLevel(logging.ERROR)  # Each resample would warn of close scores.
    own = {"aliases": Config.create("ut-zappos").aliases} if args.data.is_dir() else {"split_seed": 0}
    config = Config.create("fast", **own | {"tune_blocks": 3} | parse_assignments(args.set))
    stages: dict[str, list[Path]] = {"frozen": [], "tuned": []}
    for seed in args.seeds:
        stages["frozen"].append(frozen := trained(args.data, config.updated(seed=seed, tune_blocks=0), args))
        stages["tuned"].append(trained(args.data, config.updated(seed=seed), args, start_from=frozen))
    lines: dict[str, dict[str, object]] = {}
    for stage, runs in stages.items():
        minutes = mean(sum(row["seconds"] for row in read_log(run)) / 60 for run in runs)
        lines[stage] = {"backbone": stage, "seeds": len(runs), "minutes": f"{minutes:.1f}"}
    for split in args.splits:
        for stage, figures in compared(stages, args.data, split, args.resamples).items():
            lines[stage] |= figures
    caption = f"AUC, and top-1 of `predict`. A gain is a 95% interval from {args.resamples:,} draws of the photos."
    write_table(args.out / f"{args.name}.csv", [*lines.values()], caption=caption)


if __name__ == "__main__":
    run_script(main)
