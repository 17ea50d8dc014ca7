"""How well a state or an object is recognised that training never showed, and that is added by name."""

import random
from dataclasses import replace

import pandas as pd
from runner import argument_parser, run_script, summary, trained, write_table
from torch import Tensor

from cocge_pyg import Config, Predictor
from cocge_pyg.datasets import FeatureDataset, Split, load_splits
from cocge_pyg.scripting import parse_assignments

HELD_OUT = 2
# All of these photos show unseen pairs, and a run's own share would hardly ever let one win.
UNSEEN_SHARE = 0.5


def rankings(predictor: Predictor, features: Tensor, side: int) -> list[list[str]]:
    """For each image, one factor's name in every pair, from the best pair to the worst."""
    predictions = predictor.predict_features(features, topk=predictor.space.grid_size)
    return [[(choice.state, choice.object)[side] for choice in prediction.choices] for prediction in predictions]


def hits_of(old: Predictor, new: list[str], side: int, features: Tensor, truths: list[str]) -> dict[str, list[bool]]:
    """The first three are about the images of the ``new`` names, and the last about the others."""
    wider = old.extended(objects=new) if side else old.extended(states=new)
    cases = list(zip(truths, rankings(old, features, side), rankings(wider, features, side), strict=True))
    of_new = [(truth, ranking) for truth, _, ranking in cases if truth in new]
    return {
        "top1": [truth == ranking[0] for truth, ranking in of_new],
        "top5": [truth in ranking[:5] for truth, ranking in of_new],
        "among_new": [truth == min(new, key=ranking.index) for truth, ranking in of_new],
        "displaces": [after[0] in new for truth, before, after in cases if truth == before[0]],
    }


def main() -> None:
    parser = argument_parser(__doc__, data="a CSV file with the columns image, state and object")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")
    args = parser.parse_args()
    labels, table = pd.read_csv(args.data, dtype=str, keep_default_na=False), []
    labels["image"] = [str(args.data.resolve().parent / image) for image in labels["image"]]
    for side, factor in enumerate(("state", "object")):
        names = sorted(set(labels[factor]))
        random.Random(0).shuffle(names)
        figures: dict[str, list[float]] = {}
        for fold, seed in enumerate(args.seeds):
            new = names[fold * HELD_OUT :][:HELD_OUT]
            is_new = labels[factor].isin(new)
            config = Config.create("fast", seed=seed, **parse_assignments(args.set))
            splits = replace(load_splits(labels[~is_new], config), source=args.data)
            predictor = Predictor.load(trained(splits, config, args), unseen_share=UNSEEN_SHARE)
            asked = dict(zip(splits.test.images, splits.test.labels, strict=True))
            asked |= {row["image"]: (row["state"], row["object"]) for _, row in labels[is_new].iterrows()}
            features = FeatureDataset(replace(splits, train=Split.of(asked)), "train", config).features
            for name, right in hits_of(predictor, new, side, features, [pair[side] for pair in asked.values()]).items():
                figures.setdefault(name, []).append(100 * sum(right) / max(1, len(right)))
        row: dict[str, object] = {"factor": factor, "names": len(names)}
        for name, values in figures.items():
            row |= summary(name, values)
        table.append(row | {"held_out": ", ".join(names[: HELD_OUT * len(args.seeds)])})
    write_table(args.out / "new_primitives.csv", table)


if __name__ == "__main__":
    run_script(main)
