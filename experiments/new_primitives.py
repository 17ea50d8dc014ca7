"""How well a state or an object is recognised that training never showed, and that is added by name."""

import random
from dataclasses import replace

from runner import argument_parser, run_script, summary, trained, write_table

from cocge_pyg import Config, Predictor
from cocge_pyg.backbones.features import FeatureCache
from cocge_pyg.config.settings import OWN_DATA_PRESET
from cocge_pyg.data.sources import read_labels

HELD_OUT = 2


def main() -> None:
    args = argument_parser(__doc__, data="a table of labels").parse_args()
    labels, table = read_labels(args.data), []
    for side, factor in enumerate(labels.factors):
        names = sorted({entry.pair[side] for entry in labels.entries})
        random.Random(0).shuffle(names)
        figures: dict[str, list[float]] = {"top1": [], "top5": [], "among_new": []}
        for fold, seed in enumerate(args.seeds):
            new = names[fold * HELD_OUT :][:HELD_OUT]
            kept = replace(labels, entries=[entry for entry in labels.entries if entry.pair[side] not in new])
            config = Config.create(OWN_DATA_PRESET, seed=seed)
            predictor = Predictor.load(trained(kept.dataset(seed), config, args.runs / f"without-{'-'.join(new)}"))
            predictor = predictor.extended(objects=new) if side else predictor.extended(states=new)
            assert predictor.checkpoint.backbone is not None
            entries = [entry for entry in labels.entries if entry.pair[side] in new]
            features = FeatureCache(predictor.checkpoint.backbone).get([labels.image_folder / e.image for e in entries])
            rankings = [
                [(choice.state, choice.object)[side] for choice in prediction.choices]
                for prediction in predictor.predict_features(features, topk=predictor.space.grid_size)
            ]
            cases = [(entry.pair[side], ranking) for entry, ranking in zip(entries, rankings, strict=True)]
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
