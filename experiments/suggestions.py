"""What labelling the photos that ``suggest`` picks gains over labelling as many random ones.

The table needs the column ``split``. Its training rows stand for the unlabelled photos, and give their labels.
"""

import shutil
from statistics import fmean

import numpy as np
import pandas as pd
from runner import add_choices, argument_parser, run_script, summary, write_table

from cocge_pyg import Config, Predictor, suggest, train
from cocge_pyg.datasets import FeatureDataset, load_splits
from cocge_pyg.scripting import parse_assignments


def main() -> None:
    parser = argument_parser(__doc__, data="a table of labels", several=False)
    add_choices(parser)
    parser.add_argument("--start", type=int, default=100, help="random labels to begin with")
    parser.add_argument("--count", type=int, default=100, help="labels to add in each round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--draws", type=int, default=10)
    args = parser.parse_args()
    config = Config.create("best", **parse_assignments(args.set))
    splits, run = load_splits(args.data, config), args.runs / "suggestions"
    paths, features = splits.paths(splits.train), FeatureDataset(splits, args.split, config).features
    table = pd.DataFrame([(str(path), *label) for path, label in zip(paths, splits.train.labels, strict=True)], paths)
    table = table.set_axis(config.columns or ("image", *splits.factors), axis=1)

    def accuracy(rows: pd.DataFrame) -> float:
        shutil.rmtree(run, ignore_errors=True)
        answers = Predictor.load(train(rows, run, config).folder).predict_features(features)
        return 100 * fmean(a.labels == label for a, label in zip(answers, splits.split(args.split).labels, strict=True))

    results = []
    for draw in range(args.draws):
        shuffled = table.iloc[np.random.default_rng(draw).permutation(len(table))]
        random, labelled = accuracy(shuffled[: args.start + args.rounds * args.count]), shuffled[: args.start]
        start = chosen = accuracy(labelled)
        for _ in range(args.rounds):
            picked = [answer.image for answer in suggest(run, paths, count=args.count).predictions]
            chosen = accuracy(labelled := pd.concat([labelled, table.loc[picked]]))
        results.append({"start": start, "random": random, "suggested": chosen, "gain": chosen - random})
        row: dict[str, object] = {"draws": len(results)}
        for figure in results[0]:
            row |= summary(figure, [result[figure] for result in results])
        write_table(args.out / "suggestions.csv", [row])


if __name__ == "__main__":
    run_script(main)
