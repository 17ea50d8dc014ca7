"""A small drawn data set, colours by shapes, in the benchmarks' layout."""

import math
import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from cocge_pyg.core.space import Pair
from cocge_pyg.data.benchmark import METADATA, PAIR_FOLDER

COLOURS = {
    "blue": (40, 80, 220),
    "cyan": (40, 200, 210),
    "green": (40, 170, 60),
    "orange": (245, 140, 30),
    "purple": (150, 60, 200),
    "red": (215, 40, 40),
    "yellow": (235, 220, 50),
}
SHAPES = ("circle", "cross", "ring", "square", "star", "triangle")

_SIDE, _OVERSAMPLING = 32, 4
_WORD_WIDTH = 64


def draw_demo(root: Path, *, images_per_pair: int = 80, seed: int = 0) -> Path:
    """Write 30 seen pairs, 4 unseen ones for validation and 8 for the test, with word vectors.

    Args:
        root: The folder to draw into, in the layout of a benchmark. It is returned.
        images_per_pair: How many training images each seen pair gets.
        seed: The same seed draws the same images.
    """
    rng = random.Random(seed)
    colours = list(COLOURS)
    # Two diagonals of the grid, so that every colour and every shape stays seen.
    held_out = [
        (colours[(index + shift) % len(colours)], shape) for shift in (0, 3) for index, shape in enumerate(SHAPES)
    ]
    seen = [(colour, shape) for colour in colours for shape in SHAPES if (colour, shape) not in held_out]
    unseen_val = held_out[0:6:3] + held_out[7::3]
    unseen_test = [pair for pair in held_out if pair not in unseen_val]
    few, more = max(1, images_per_pair // 16), max(2, images_per_pair // 4)
    counts = {
        "train": dict.fromkeys(seen, images_per_pair),
        "val": dict.fromkeys(seen, few) | dict.fromkeys(unseen_val, more),
        "test": dict.fromkeys(seen, few) | dict.fromkeys(unseen_test, more),
    }
    (root / PAIR_FOLDER).mkdir(parents=True, exist_ok=True)
    records = []
    for split, pairs in counts.items():
        (root / PAIR_FOLDER / f"{split}_pairs.txt").write_text(
            "".join(f"{s} {o}\n" for s, o in pairs), encoding="utf-8"
        )
        for (colour, shape), count in pairs.items():
            (root / "images" / f"{colour}_{shape}").mkdir(parents=True, exist_ok=True)
            for index in range(count):
                name = f"{colour}_{shape}/{split}-{index}.png"
                _draw((colour, shape), rng).save(root / "images" / name)
                records.append({"image": name, "attr": colour, "obj": shape, "set": split})
    _write_words(root / "words.txt", [*colours, *SHAPES])
    torch.save(records, root / METADATA)
    return root


def _write_words(path: Path, names: list[str]) -> None:
    """Orthogonal codes: they tell the names apart and give away nothing else."""
    lines = [f"{len(names)} {_WORD_WIDTH}"]
    for row, name in enumerate(names, start=1):
        signs = (-1 if (row & column).bit_count() % 2 else 1 for column in range(_WORD_WIDTH))
        lines.append(" ".join([name, *map(str, signs)]))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


def _draw(pair: Pair, rng: random.Random) -> Image.Image:
    colour, shape = pair
    side = _SIDE * _OVERSAMPLING
    background = (rng.randint(15, 70),) * 3
    image = Image.new("RGB", (side, side), background)
    pen = ImageDraw.Draw(image)
    radius = side * rng.uniform(0.3, 0.42)
    x, y = (rng.uniform(radius, side - radius) for _ in range(2))
    turn = rng.uniform(-0.35, 0.35) - math.pi / 2

    def outline(radii: list[float], start: float = 0.0) -> list[tuple[float, float]]:
        angles = [turn + start + 2 * math.pi * corner / len(radii) for corner in range(len(radii))]
        return [
            (x + radius * r * math.cos(a), y + radius * r * math.sin(a)) for r, a in zip(radii, angles, strict=True)
        ]

    corners = {
        "circle": outline([0.9] * 48),
        "cross": outline([1, 0.35, 1] * 4, math.pi / 12),
        "ring": outline([1.0] * 48),
        "square": outline([1.0] * 4, math.pi / 4),
        "star": outline([1, 0.42] * 5),
        "triangle": outline([1.0] * 3),
    }
    pen.polygon(corners[shape], tuple(max(0, min(255, value + rng.randint(-20, 20))) for value in COLOURS[colour]))
    if shape == "ring":
        pen.polygon(outline([0.55] * 48), background)
    noise = np.random.default_rng(rng.getrandbits(32)).normal(0, 6, (_SIDE, _SIDE, 3))
    return Image.fromarray((np.asarray(image.reduce(_OVERSAMPLING)) + noise).clip(0, 255).astype(np.uint8))
