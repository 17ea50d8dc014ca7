"""Find the paper's data sets under one folder, or make up what a check of the code needs in their place."""

import logging
from pathlib import Path

import torch

from cocge_pyg import Config
from cocge_pyg.datasets import Split, Splits, draw_demo, load_splits

logger = logging.getLogger("cocge_pyg.experiments")

BENCHMARKS = ("mit-states", "ut-zappos", "cgqa")
DEMOS = ("demo", "demo-2")
SPLITS = ("train", "val", "test")
PAIR_FOLDER = "compositional-split-natural"
METADATA = f"metadata_{PAIR_FOLDER}.t7"

_FOLDERS = {"mit-states": ["mit-states"], "ut-zappos": ["ut-zappos", "ut-zap50k"], "cgqa": ["cgqa", "c-gqa"]}
_SPLIT = (
    "the split is Purushwalkam et al.'s compositional_split_natural.tar.gz (github.com/senthilps8/senthilps8.github.io)"
)
_MAKERS = {
    "mit-states": f"Isola, Lim and Adelson offer the images on the page of their CVPR 2015 paper; {_SPLIT}",
    "ut-zappos": f"Yu and Grauman offer the images on the UT Zappos50K page of UT Austin; {_SPLIT}",
    "cgqa": "Naeem et al. offer it through github.com/ExplainableML/czsl",
}
_STAND_IN_IMAGES = 64


def find_dataset(name: str, root: Path, runs: Path, *, stand_in: bool, feature_file: str | None) -> Splits | None:
    """``None``, with a message, if it is missing."""
    if name in DEMOS:
        if not (runs / name / METADATA).exists():
            draw_demo(runs / name, images_per_pair=4, seed=DEMOS.index(name))
        return load_splits(runs / name)
    folders = [root / folder for folder in _FOLDERS[name]]
    folder = next((folder for folder in folders if folder.is_dir()), folders[0])
    needed = [PAIR_FOLDER] if stand_in else [PAIR_FOLDER, METADATA, feature_file or "images"]
    if missing := [part for part in needed if not (folder / part).exists()]:
        logger.warning("%s is left empty. Put %s in %s. %s.", name, ", ".join(missing), folder, _MAKERS[name])
        return None
    if stand_in:
        return _with_random_features(folder)
    return load_splits(folder, Config.create(features=feature_file and folder / feature_file))


def like_cgqa() -> dict[str, object]:
    """What a table of labels changes in C-GQA's preset: the default features and words, and one split for all seeds."""
    best = Config.create("fast")
    shared = ("backbone", "preprocessing", "image_size", "pooled_layers", "words")
    return {name: getattr(best, name) for name in shared} | {"split_seed": 0}


def _with_random_features(folder: Path) -> Splits:
    generator = torch.Generator().manual_seed(0)

    def split(name: str) -> Split:
        lines = (folder / PAIR_FOLDER / f"{name}_pairs.txt").read_text(encoding="utf-8").splitlines()
        pairs = tuple(sorted({(state, object_) for state, object_ in map(str.split, filter(str.strip, lines))}))
        rows = torch.randint(len(pairs), (_STAND_IN_IMAGES,), generator=generator).tolist()
        features = torch.randn(len(rows), 512, generator=generator).relu()
        return Split(tuple(f"{name}-{n}" for n in range(len(rows))), tuple(pairs[row] for row in rows), pairs, features)

    return Splits(folder, folder / "images", split("train"), split("val"), split("test"))
