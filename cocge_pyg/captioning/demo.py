"""A small drawn set whose captions, like people's, often leave out what would tell two images apart."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

from cocge_pyg.captioning.config import CaptionConfig
from cocge_pyg.captioning.runs import CaptionFolder
from cocge_pyg.captioning.training import train_captioner
from cocge_pyg.data.demo import COLOURS
from cocge_pyg.encoders.backbone import SMALL_CNN
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.tables import csv_text

DEMO_CONFIG = CaptionConfig(
    backbone=SMALL_CNN,
    grid=2,
    max_words=12,
    width=48,
    dropout=0.1,
    judge_width=48,
    judge_word_width=24,
    judge_epochs=8,
    judge_warmup=8,  # Here the hardest negative is often a true match, since many captions are alike.
    mle_epochs=14,  # With fewer, a seed may not have learnt the colours yet, and the reward has nothing to bring out.
    tune_epochs=6,
    batch_size=20,
    lr=5e-3,
    tune_lr=2e-3,
    disc_weight=10,
)

_NOUNS = ("dot", "spot", "disc")
_SIDE, _CAPTIONS = 32, 5
_MARK = ".drawn"


def train_demo(out: Path, config: CaptionConfig, *, resume: bool, overwrite: bool, progress: bool) -> None:
    """Draw the data into ``out/dots``, and train into ``out``."""
    root = out / "dots"
    with CaptionFolder(out).locked():
        CaptionFolder(out).check_start(resume=resume, overwrite=overwrite)
        if root.exists() and not (root / _MARK).exists():
            raise CocgeError(f"{root} exists, and the demo would draw into it. Choose another --out.")
        table = draw_captioned_demo(root)
    train_captioner(table, out, config, resume=resume, overwrite=overwrite, progress=progress)


def draw_captioned_demo(root: Path, *, images: int = 800) -> Path:
    """Write the images and their table into ``root``, and return the table's path."""
    rng, rows = random.Random(0), [("image", "caption")]
    (root / "images").mkdir(parents=True, exist_ok=True)
    (root / _MARK).touch()
    for index in range(images):
        colours = rng.sample(list(COLOURS), 2)
        image = Image.new("RGB", (_SIDE, _SIDE), (rng.randint(20, 40),) * 3)
        for colour, radius, x in zip(colours, (9, 6), (10, 25), strict=True):
            y = rng.uniform(radius, _SIDE - radius)
            ImageDraw.Draw(image).ellipse((x - radius, y - radius, x + radius, y + radius), COLOURS[colour])
        image.save(root / "images" / f"{index}.png")
        for _ in range(_CAPTIONS):
            first, second = (f"{colour} " * (rng.random() < 0.35) + rng.choice(_NOUNS) for colour in colours)
            rows.append((f"images/{index}.png", f"a large {first} and a small {second}"))
    (root / "captions.csv").write_text(csv_text(rows), encoding="utf-8")
    return root / "captions.csv"
