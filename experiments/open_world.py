"""The defaults on a large open world with a given split, and what each use of the graph adds to the same heads."""

import logging
from pathlib import Path
from statistics import median
from typing import Any

import torch
from bootstrap import Outcomes, interval, photos_of, resampled_aucs, resamples
from runner import World, add_choices, all_trained, argument_parser, run_script, summary, write_table
from torch import Tensor

from cocge_pyg import Checkpoint, Config, evaluate
from cocge_pyg.datasets import FeatureDataset
from cocge_pyg.scripting import parse_assignments, read_log

WORLDS: tuple[World, ...] = ("open", "closed")
DEFAULTS = "the defaults"
DEFAULT_SETTINGS: dict[str, Any] = {"preset": "best", "split_seed": 0}
ROWS: dict[str, dict[str, Any]] = {
    DEFAULTS: {},
    "without the names' graph": {"sharing": 0},
    "without link prediction": {"link_prior": False},
    "accurate": {"preset": "accurate"},
    "fast": {"preset": "fast"},
    "Co-CGE": {"model": "cocge"},
    "CompCos": {"model": "compcos", "negatives": 4096, "hard_mask": False, "epochs": 20, "patience": 6},
}


@torch.no_grad()
def unseen_log_loss(run: Path, split: str) -> float:
    """On the images of unseen pairs, and among the unseen pairs. It is steadier than the few that come first."""
    checkpoint, data = Checkpoint.load(run), FeatureDataset.of_run(run, split)
    seen, losses = data.space.seen_mask, []
    for rows in (~seen[data.labels]).nonzero()[:, 0].split(128):
        logits = (
            checkpoint.model(data.features[rows]).masked_fill(seen, -torch.inf) / checkpoint.calibration_temperature
        )
        losses.append(torch.nn.functional.cross_entropy(logits, data.labels[rows], reduction="none"))
    return float(torch.cat(losses).mean())


def figures(run: Path, split: str) -> dict[str, float | None]:
    opened, closed = (evaluate(run, split=split, world=world) for world in WORLDS)
    assert opened.deployed is not None
    return {
        "open_auc": opened.metrics.auc,
        "closed_auc": closed.metrics.auc,
        "predict": opened.deployed.pair.percent,
        "calibration_error": opened.deployed.calibration_error,
        "unseen_log_loss": unseen_log_loss(run, split),
        "epoch_seconds": median(row["seconds"] for row in read_log(run)),
    }


def main() -> None:
    parser = argument_parser(__doc__, data="a CSV file of labels, whose column group names each crop's photo")
    parser.add_argument("--rows", nargs="*", choices=ROWS, default=[*ROWS], help="beside the defaults")
    parser.add_argument("--name", default="open_world", help="the name of the result's files")
    parser.add_argument("--resamples", type=int, default=1000)
    add_choices(parser)
    args = parser.parse_args()
    # A resample can have scores that lie close together, and would warn each time.
    logging.getLogger("cocge_pyg.core.metrics").setLevel(logging.ERROR)
    table, of_defaults = [], dict[str, Tensor]()
    for name in dict.fromkeys([DEFAULTS, *args.rows]):
        config = Config.create(**DEFAULT_SETTINGS | ROWS[name] | parse_assignments(args.set))
        runs = all_trained(args.data, [config.updated(seed=seed) for seed in args.seeds], args)
        results = [figures(run, args.split) for run in runs]
        line: dict[str, object] = {"model": name, "seeds": len(runs)}
        for figure in results[0]:
            line |= summary(figure, [result[figure] for result in results])
        for world in WORLDS:
            data = FeatureDataset.of_run(runs[0], args.split, world=world)
            samples = resamples(photos_of(args.data, data.paths), args.resamples)
            aucs = resampled_aucs([Outcomes(Checkpoint.load(run).model, data) for run in runs], samples)
            gains = of_defaults.setdefault(world, aucs) - aucs
            line[f"{world}_gain_of_defaults"] = "" if name == DEFAULTS else interval(gains)
        table.append(line)
        caption = f"On the {args.split} split. A gain is a 95% interval from {args.resamples:,} draws of the photos."
        write_table(args.out / f"{args.name}.csv", table, caption=caption, keep_others=args.rows != [*ROWS])


if __name__ == "__main__":
    run_script(main)
