"""What the default model gets from language alone: with no label at all, and for a name that has no photo.

The table needs the column ``split``.
"""

import argparse
import shutil
from collections import Counter
from dataclasses import replace
from statistics import fmean

import torch
import torch.nn.functional as F
from runner import add_choices, argument_parser, run_script, trained, write_table

from cocge_pyg import Config, Predictor, train
from cocge_pyg.datasets import FeatureDataset, Split, Splits, load_splits
from cocge_pyg.scripting import parse_assignments

Row = dict[str, object]


def without_labels(splits: Splits, config: Config, judged: FeatureDataset, args: argparse.Namespace) -> list[Row]:
    photos = args.runs / "unlabelled-photos"
    shutil.rmtree(photos, ignore_errors=True)
    photos.mkdir(parents=True)
    for number, path in enumerate(splits.paths(splits.train)):
        (photos / f"{number}{path.suffix}").symlink_to(path.resolve())
    states, objects = splits.space("open").names
    vocabularies = {
        "the names": [*((name, "*", "0") for name in states), *(("*", name, "0") for name in objects)],
        "the counts of the pairs": [(*pair, str(count)) for pair, count in Counter(splits.train.labels).items()],
    }
    rows: list[Row] = []
    for given, vocabulary in vocabularies.items():
        run = train(photos, args.runs / "unlabelled", config.updated(vocabulary=vocabulary), overwrite=True).folder
        right = map(tuple.__eq__, answers(Predictor.load(run), judged), splits.split(args.split).labels)
        rows.append({"given": given, "predict": f"{100 * fmean(right):.2f}"})
    return [{"given": "the encoder alone", "predict": f"{zero_shot(Predictor.load(run), judged):.2f}"}, *rows]


def zero_shot(predictor: Predictor, data: FeatureDataset) -> float:
    """For each factor, the name whose prompt is nearest to the image, less what all the training images share."""
    texts = predictor.checkpoint.words.split(list(predictor.space.shape))
    images = F.normalize(data.features[:, : texts[0].shape[1]], dim=1) - predictor.checkpoint.model.get_buffer("centre")
    best = torch.stack([(images @ F.normalize(side, dim=1).T).argmax(dim=1) for side in texts], dim=1).tolist()
    found = [tuple(names[at] for names, at in zip(predictor.space.names, row, strict=True)) for row in best]
    return 100 * fmean(map(tuple.__eq__, found, data.space.decode(data.labels)))


def left_out(
    side: int, name: str, splits: Splits, config: Config, judged: FeatureDataset, args: argparse.Namespace
) -> Row:
    def rest(split: Split) -> Split:
        return Split.of({i: label for i, label in zip(split.images, split.labels, strict=True) if label[side] != name})

    known = {other for label in rest(splits.train).labels for other in enumerate(label)}
    val = zip(splits.val.images, splits.val.labels, strict=True)
    val_split = Split.of({image: label for image, label in val if known >= set(enumerate(label))})
    data = replace(splits, train=rest(splits.train), val=val_split, test=Split.of({}))
    before = Predictor.load(trained(data, config, args))
    after = before.extended(names={splits.factors[side]: [name]})
    rows = list(zip(splits.split(args.split).labels, answers(before, judged), answers(after, judged), strict=True))
    return {
        "name": name,
        "factor": splits.factors[side],
        "recall": f"{100 * fmean(new[side] == name for label, _, new in rows if label[side] == name):.2f}",
        "displaced": f"{100 * fmean(new != old for label, old, new in rows if old == label):.2f}",
    }


def answers(predictor: Predictor, data: FeatureDataset) -> list[tuple[str, ...]]:
    return [prediction.choices[0].names for prediction in predictor.predict_features(data.features)]


def main() -> None:
    parser = argument_parser(__doc__, data="a table of labels", several=False)
    add_choices(parser)
    parser.add_argument("--names", type=int, default=4, help="how many of each factor's commonest to leave out in turn")
    args = parser.parse_args()
    config = Config.create("best", **parse_assignments(args.set))
    splits = load_splits(args.data, config)
    judged = FeatureDataset(splits, args.split, config)
    write_table(args.out / "no_labels.csv", without_labels(splits, config, judged, args))
    common = (Counter(cells).most_common(args.names) for cells in zip(*splits.train.labels, strict=True))
    rows = [
        left_out(side, name, splits, config, judged, args) for side, names in enumerate(common) for name, _ in names
    ]
    write_table(args.out / "left_out_names.csv", rows)


if __name__ == "__main__":
    run_script(main)
