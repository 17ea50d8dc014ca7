"""Training on every true state against training on one, where an answer is right if its state is any true one."""

import logging

import torch
from bootstrap import Outcomes, interval, photos_of, resampled_aucs, resamples
from runner import add_choices, all_trained, argument_parser, run_script, summary, write_table

from cocge_pyg import Checkpoint, Config, evaluate
from cocge_pyg.datasets import FeatureDataset, load_splits
from cocge_pyg.scripting import parse_assignments

ROWS: dict[str, dict[str, object]] = {"state": {}, "all_states": {"factors": "all_states,object", "separator": "|"}}


def main() -> None:
    parser = argument_parser(__doc__, data="a CSV file with the columns state, all_states, object and split")
    parser.add_argument("--resamples", type=int, default=1000)
    add_choices(parser)
    args = parser.parse_args()
    logging.getLogger("cocge_pyg.core.metrics").setLevel(logging.ERROR)
    configs = {
        name: Config.create("fast", split_seed=0, **own | parse_assignments(args.set)) for name, own in ROWS.items()
    }
    truth = load_splits(args.data, configs["all_states"])
    data = FeatureDataset(truth, args.split, configs["all_states"])
    samples, table, aucs = resamples(photos_of(args.data, data.paths), args.resamples), [], []
    # All states show more pairs. Both AUCs take those as the seen ones, so that they cover the same images.
    seen = data.space.seen_mask
    for name, config in configs.items():
        runs = all_trained(args.data, [config.updated(seed=seed) for seed in args.seeds], args)
        models = [Checkpoint.load(run).model for run in runs]
        assert all(model.space.names == data.space.names for model in models), "the columns have different names"
        outcomes = [Outcomes(model, data, seen) for model in models]
        deployed = [evaluate(run, split=args.split, data=truth).deployed for run in runs]
        aucs.append(resampled_aucs(outcomes, samples))
        table.append(
            {"trained on": name}
            | summary("predict", [found.pair.percent for found in deployed if found])
            | summary("open_auc", [seed.auc(torch.arange(len(data))) for seed in outcomes])
            | {"gain_in_auc": interval(aucs[-1] - aucs[0]) if len(aucs) > 1 else ""}
        )
    caption = f"On the {args.split} split. The gain is a 95% interval from {args.resamples:,} draws of the photos."
    write_table(args.out / "several_states.csv", table, caption=caption)


if __name__ == "__main__":
    run_script(main)
