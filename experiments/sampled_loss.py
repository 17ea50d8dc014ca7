"""The sampled loss against the exact one, and the two forms of dropout, on MIT-States' 28,175 pairs.

It takes the real pair lists, labels and word vectors, and simulates the image features, so it needs no images.
Only validation data is used.
"""

import itertools
from dataclasses import replace
from pathlib import Path

import torch
from runner import all_trained, argument_parser, run_script, summary, write_table
from torch import Tensor

from cocge_pyg import Config
from cocge_pyg.datasets import Split, Splits, load_splits, load_word_vectors
from cocge_pyg.scripting import read_log

EPOCHS = 10
SETTINGS = {"words": "word2vec", "batch_size": 256, "lr": 1e-3, "warmup": 4, "hidden": 128, "embedding": 256}
# Sampled unseen pairs (0: all), the form of dropout, and epochs: one row runs on, past the exact loss's time.
ROWS = [
    (0, "primitives", EPOCHS),
    (1024, "primitives", EPOCHS),
    (256, "primitives", 4 * EPOCHS),
    (16, "primitives", EPOCHS),
    (1, "primitives", EPOCHS),
    (0, "nodes", EPOCHS),
]
EVERY, CODE, WIDTH, NOISE = 4, 48, 512, 1.2


def simulated(root: Path) -> Splits:
    """Every fourth labelled image, with features that depend on its state, its object and their product.

    A primitive's look is part fastText meaning and part its own. The model gets word2vec's vectors, so words
    tell it something about looks, but not all.
    """
    dataset, generator = load_splits(root), torch.Generator().manual_seed(0)
    space = dataset.space("open")

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator)

    meaning = torch.cat(load_word_vectors(dataset, Config.create(words="fasttext")))
    meaning = torch.nn.functional.normalize(meaning - meaning.mean(dim=0), dim=1)
    looks = 0.8 * meaning @ normal(meaning.shape[1], CODE) + 0.6 * normal(len(meaning), CODE)
    state_looks, object_looks = looks.split(list(space.shape))
    mixing = normal(3 * CODE, WIDTH) / (3 * CODE) ** 0.5

    def thinned(split: Split) -> Split:
        # The first image of each pair stays, so that every seen pair is seen.
        first = {pair: row for row, pair in reversed(list(enumerate(split.labels)))}
        rows = sorted({*range(0, len(split), EVERY), *first.values()})
        labels = tuple(split.labels[row] for row in rows)
        states, objects = space.factorize(space.encode(labels))
        state, object_ = state_looks[states], object_looks[objects]
        code = torch.cat([0.6 * state, object_, 0.4 * state * object_], dim=1)
        features = ((code + NOISE * normal(*code.shape)) @ mixing).relu()
        return Split(tuple(split.images[row] for row in rows), labels, split.pairs, features)

    return replace(dataset, train=thinned(dataset.train), val=thinned(dataset.val), test=thinned(dataset.test))


def progress(run: Path) -> list[tuple[float, float]]:
    """For each epoch, the seconds so far, validation included, and its AUC."""
    rows = read_log(run)
    elapsed = itertools.accumulate(float(row["seconds"]) for row in rows)
    return [(seconds, float(row["auc"])) for seconds, row in zip(elapsed, rows, strict=True)]


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    base = Config.create("mit-states", **SETTINGS)
    configs = [
        base.updated(negatives=negatives, dropout_on=form, epochs=epochs, seed=seed)
        for negatives, form, epochs in ROWS
        for seed in args.seeds
    ]
    folders = iter(all_trained(simulated(args.data), configs, args))
    logs = [[progress(next(folders)) for _ in args.seeds] for _ in ROWS]
    limits = [log[-1][0] for log in logs[0]]
    table = []
    for (negatives, form, _), by_seed in zip(ROWS, logs, strict=True):
        in_time = [
            max((auc for seconds, auc in log if seconds <= limit), default=None) if log[-1][0] >= limit else None
            for log, limit in zip(by_seed, limits, strict=True)
        ]
        table.append(
            {"negatives": negatives or "all", "dropout_on": form}
            | summary("seconds", [log[EPOCHS - 1][0] for log in by_seed])
            | summary("auc_equal_epochs", [max(auc for _, auc in log[:EPOCHS]) for log in by_seed])
            | summary("auc_equal_time", in_time if None not in in_time else [])
        )
    write_table(args.out / "sampled_loss.csv", table)


if __name__ == "__main__":
    run_script(main)
