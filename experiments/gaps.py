"""What rows with one of their two labels missing add to the fully labelled ones."""

import random
from dataclasses import replace

from runner import add_choices, argument_parser, run_script, summary, trained, write_table

from cocge_pyg import Config, evaluate
from cocge_pyg.datasets import Split, Splits, load_splits
from cocge_pyg.scripting import parse_assignments

# The share of the training rows that lose one label, and whether those rows are still used.
ROWS = {
    "all labels": (0, True),
    "gaps in 80% of the rows": (0.8, True),
    "only the full 20% of the rows": (0.8, False),
    "gaps in every row": (1, True),
}


def with_gaps(splits: Splits, share: float, keep: bool, seed: int) -> Splits:
    rng, labels = random.Random(seed), {}
    for image, label in zip(splits.train.images, splits.train.labels, strict=True):
        has_gap, side = rng.random() < share, rng.randrange(len(label))
        if keep or not has_gap:
            labels[image] = tuple("" if has_gap and place == side else name for place, name in enumerate(label))
    known = [set(names) for names in zip(*labels.values(), strict=True)]

    def answerable(split: Split) -> Split:
        rows = zip(split.images, split.labels, strict=True)
        return Split.of({image: label for image, label in rows if all(map(set.__contains__, known, label))})

    return replace(splits, train=Split.of(labels), val=answerable(splits.val), test=answerable(splits.test))


def main() -> None:
    parser = argument_parser(__doc__, data="a table of labels")
    parser.add_argument("--factors", required=True, metavar="A,B", help="the two columns")
    add_choices(parser)
    args = parser.parse_args()
    config = Config.create("fast", factors=args.factors, split_seed=0, **parse_assignments(args.set))
    splits, table = load_splits(args.data, config), []
    for name, (share, keep) in ROWS.items():
        accuracies = []
        for seed in args.seeds:
            run = trained(with_gaps(splits, share, keep, seed), config.updated(seed=seed), args)
            deployed = evaluate(run, split=args.split).deployed
            assert deployed is not None
            # A photo with a name that training has lost counts as wrong.
            accuracies.append(deployed.pair.percent * deployed.pair.samples / len(splits.split(args.split)))
        table.append({"training": name} | summary("predict", accuracies))
    write_table(args.out / "gaps.csv", table, caption=f"Top-1 on the whole {args.split} split.")


if __name__ == "__main__":
    run_script(main)
