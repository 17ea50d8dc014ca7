"""How well each estimate of feasibility ranks a split's unseen pairs among the cells that no list has.

The figure is the average precision, in percent. No image is read.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import torch
from learned_links import learned_scores
from torch import Tensor

from cocge_pyg import CocgeError, CompositionSpace, estimate_feasibility, feasibility
from cocge_pyg.core.space import Pair
from cocge_pyg.data.benchmark import PAIR_FOLDER
from cocge_pyg.data.dataset import SPLITS
from cocge_pyg.data.text import read_text
from cocge_pyg.data.words.lookup import locate_sources, word_vectors
from cocge_pyg.datasets import load_splits


def average_precision(scores: Tensor, is_true: Tensor) -> float:
    """Of ``[N]`` each, in percent. Equal scores are taken together, so that the cells' order cannot help."""
    _, levels, sizes = (-scores).unique(return_inverse=True, return_counts=True)
    hits = torch.bincount(levels, is_true.double())
    return 100 * float((hits * hits.cumsum(0) / sizes.cumsum(0)).sum() / hits.sum())


def estimates(space: CompositionSpace, states: Tensor, objects: Tensor, counts: Tensor | None) -> dict[str, Tensor]:
    seen = space.seen_mask.view(space.shape)
    return {
        "chance": torch.zeros(space.shape),
        "the paper's rule on the word vectors": feasibility(space, states, objects),
        "the product of the degrees": seen.sum(dim=1, keepdim=True) * seen.sum(dim=0),
        "a GraphSAGE link predictor": learned_scores(space, states, objects),
        "estimate_feasibility": estimate_feasibility(space, states, objects, counts),
    }


def read_pairs(data: Path) -> dict[str, Counter[Pair]]:
    """Each split's pairs: from a benchmark's lists, or with their numbers of images from a table of labels."""
    if (data / PAIR_FOLDER).is_dir():
        lists = {name: read_text(data / PAIR_FOLDER / f"{name}_pairs.txt").splitlines() for name in SPLITS}
        return {
            name: Counter((state, object_) for state, object_ in map(str.split, filter(str.strip, lines)))
            for name, lines in lists.items()
        }
    splits = load_splits(data)
    return {name: Counter(splits.split(name).labels) for name in SPLITS}


def measure(data: Path, split: str, words: list[str], truth: Path | None) -> dict[str, float]:
    pairs = read_pairs(data)
    space = CompositionSpace.from_pairs(pairs["train"])
    sources = locate_sources(words, data if data.is_dir() else data.parent)
    states, objects = word_vectors([*space.states, *space.objects], sources).split(list(space.shape))
    counts = torch.tensor([pairs["train"][pair] for pair in space.decode(space.seen_ids)])
    if truth is None:
        is_true = space.mask(space.encode(pairs[split]))
        ranked = ~space.seen_mask & (is_true | ~space.mask(space.encode(pairs["val"] + pairs["test"])))
    else:
        table = pd.read_csv(truth, dtype=str, keep_default_na=False)
        is_true = space.mask(space.encode(zip(table["state"], table["object"], strict=True)))
        ranked = ~space.seen_mask
    return {
        name: round(average_precision(scores.flatten()[ranked], is_true[ranked]), 2)
        for name, scores in estimates(space, states, objects, counts).items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="a benchmark's folder, or a table of labels")
    parser.add_argument("--split", choices=("val", "test"), default="val")
    parser.add_argument("--words", action="append", default=[], help="as in cocge train")
    parser.add_argument("--truth", type=Path, help="a CSV file of all true pairs, to rank among all unseen cells")
    parser.add_argument("--json", action="store_true", help="print only JSON")
    args = parser.parse_args()
    try:
        results = {
            (data if data.is_dir() else data.parent).resolve().name: measure(data, args.split, args.words, args.truth)
            for data in args.data
        }
    except CocgeError as error:
        sys.exit(f"error: {error}")
    print(json.dumps(results, indent=1) if args.json else pd.DataFrame(results).to_string())


if __name__ == "__main__":
    main()
