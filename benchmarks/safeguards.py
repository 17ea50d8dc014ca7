"""How well off-topic photos and wrong labels are found, on a table of labels and a folder of unrelated photos."""

import argparse
import json
import random
from pathlib import Path

import torch
from torch import Tensor

from cocge_pyg import Config
from cocge_pyg.config.settings import OWN_DATA_PRESET
from cocge_pyg.data.dataset import SPLITS, Dataset
from cocge_pyg.data.images import find_images
from cocge_pyg.encoders.features import FeatureCache
from cocge_pyg.evaluation.audit import FOLDS, weigh_evidence
from cocge_pyg.evaluation.out_of_fold import components, deal_folds
from cocge_pyg.nn.off_topic import OffTopicDetector
from cocge_pyg.tasks.preparation import configured_backbone
from cocge_pyg.tasks.reading import open_dataset

STRANGERS, CHANGED, READ = 400, 0.05, 0.1


def percent(flags: Tensor) -> float:
    return round(100 * float(flags.float().mean()), 1)


def detector_of(train: Tensor, val: Tensor) -> OffTopicDetector:
    detector = OffTopicDetector.fit(train, val)
    assert detector is not None, "too few photos"
    return detector


def held_out_objects(dataset: Dataset, features: list[Tensor], seed: int) -> float:
    """Leave a tenth of the objects out of training and validation, and flag all their photos."""
    names = sorted({object_ for _, object_ in dataset.train.labels})
    absent = set(random.Random(seed).sample(names, max(1, len(names) // 10)))
    masks = [torch.tensor([object_ in absent for _, object_ in dataset.split(name).labels]) for name in SPLITS]
    detector = detector_of(features[0][~masks[0]], features[1][~masks[1]])
    return percent(detector(torch.cat(features)[torch.cat(masks)]))


def changed_states(states: list[str], pool: list[str], seed: int) -> tuple[list[str], list[int]]:
    """Some rows get another state, drawn from ``pool``."""
    rng, changed = random.Random(seed), list(states)
    rows = rng.sample(range(len(states)), round(CHANGED * len(states)))
    for row in rows:
        changed[row] = rng.choice([name for name in pool if name != states[row]])
    return changed, rows


def audits(dataset: Dataset, features: Tensor, seeds: list[int]) -> dict[str, list[float]]:
    """The share of the changed rows that are in the audit's first tenth."""
    states, objects = map(list, zip(*dataset.merged().train.labels, strict=True))
    inputs, folds = components(features), deal_folds(range(len(states)), FOLDS, seed=0)
    of_objects, found = weigh_evidence(inputs, objects, folds).doubt, dict[str, list[float]]()
    for kind, pool in ("any other", sorted(set(states))), ("another row's", states):
        for seed in seeds:
            changed, rows = changed_states(states, pool, seed)
            first = weigh_evidence(inputs, changed, folds).doubt.maximum(of_objects).topk(round(READ * len(states)))
            hits = torch.isin(torch.tensor(rows), first.indices)
            found.setdefault(f"audit: states changed to {kind}", []).append(percent(hits))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a table of labels")
    parser.add_argument("unrelated", type=Path, help="a folder of photos of other things")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--columns", default=(), help="its names for the image, the state and the object")
    args = parser.parse_args()
    config = Config.create(OWN_DATA_PRESET, columns=args.columns)
    dataset, cache = open_dataset(args.data, config), FeatureCache(configured_backbone(config))
    features = [cache.get(dataset.paths(dataset.split(name))) for name in SPLITS]
    photos = list(find_images(args.unrelated))
    strangers = cache.get(random.Random(0).sample(photos, min(STRANGERS, len(photos))))
    detector = detector_of(features[0], features[1])
    results = {
        "off topic: test photos": [percent(detector(features[2]))],
        "off topic: unrelated photos": [percent(detector(strangers))],
        "off topic: objects held out": [held_out_objects(dataset, features, seed) for seed in args.seeds],
        **audits(dataset, torch.cat(features), args.seeds),
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
