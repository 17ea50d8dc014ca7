"""How well a state or an object is recognised that training never showed, and that is added by name."""

import random
from dataclasses import replace

import pandas as pd
from runner import argument_parser, run_script, summary, trained, write_table

from cocge_pyg import Config, Predictor
from cocge_pyg.datasets import load_splits
from cocge_pyg.scripting import parse_assignments

HELD_OUT = 2
# All of these photos show unseen pairs, and a run's own share would hardly ever let one win.
UNSEEN_SHARE = 0.5


def main() -> None:
    parser = argument_parser(__doc__, data="a CSV file with the columns image, state and object")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")
    args = parser.parse_args()
    labels, table = pd.read_csv(args.data, dtype=str, keep_default_na=False), []
    labels["image"] = [str(args.data.resolve().parent / image) for image in labels["image"]]
    for side, factor in enumerate(("state", "object")):
        names = sorted(set(labels[factor]))
        random.Random(0).shuffle(names)
        figures: dict[str, list[float]] = {"top1": [], "top5": [], "among_new": []}
        for fold, seed in enumerate(args.seeds):
            new = names[fold * HELD_OUT :][:HELD_OUT]
            is_new = labels[factor].isin(new)
            config = Config.create("best", seed=seed, **parse_assignments(args.set))
            predictor = Predictor.load(
                trained(replace(load_splits(labels[~is_new], config), source=args.data), config, args),
                unseen_share=UNSEEN_SHARE,
            )
            predictor = predictor.extended(objects=new) if side else predictor.extended(states=new)
            rankings = [
                [(choice.state, choice.object)[side] for choice in prediction.choices]
                for prediction in predictor.predict([*labels["image"][is_new]], topk=predictor.space.grid_size)
            ]
            cases = list(zip(labels[factor][is_new], rankings, strict=True))
            hits = {
                "top1": [truth == ranking[0] for truth, ranking in cases],
                "top5": [truth in ranking[:5] for truth, ranking in cases],
                "among_new": [truth == min(new, key=ranking.index) for truth, ranking in cases],
            }
            for name, right in hits.items():
                figures[name].append(100 * sum(right) / len(right))
        row: dict[str, object] = {"factor": factor, "names": len(names)}
        for name, values in figures.items():
            row |= summary(name, values)
        table.append(row | {"held_out": ", ".join(names[: HELD_OUT * len(args.seeds)])})
    write_table(args.out / "new_primitives.csv", table)


if __name__ == "__main__":
    run_script(main)
