"""Photos and encoders that cost what real ones do, and need no download."""

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from cocge_pyg import Config
from cocge_pyg.utils.hub import quiet_transformers

THUMBNAIL, CAMERA = (320, 240), (4000, 3000)
_GRAIN = 3


def draw_photos(folder: Path, count: int, size: tuple[int, int] = THUMBNAIL) -> list[Path]:
    """Patches of colour under a sensor's grain, which is what makes a camera's file slow to decode."""
    rng, paths = np.random.default_rng(0), [folder / f"{size[0]}-{index}.jpg" for index in range(count)]
    grain = rng.normal(0, _GRAIN, (size[1], size[0], 1)).astype(np.int16)
    for path in paths:
        smooth = np.asarray(Image.fromarray(rng.integers(256, size=(30, 40, 3), dtype=np.uint8)).resize(size))
        Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths


def random_preset(preset: str, folder: Path, *, tiny: bool = False, **settings: object) -> Config:
    """``fast`` or ``best`` on the CPU, with its encoder's architecture and random weights, which go into ``folder``."""
    import transformers

    place = folder / Config.create(preset).backbone.rpartition("/")[2]
    sizes = {"hidden_size": 12, "num_attention_heads": 2, "intermediate_size": 8} if tiny else {}
    if not place.exists():
        with torch.random.fork_rng(devices=[]), quiet_transformers():
            torch.manual_seed(0)
            if preset == "fast":
                sizes = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518} | sizes
                transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained(place)
            else:
                transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**sizes)).save_pretrained(place)
        (place / "preprocessor_config.json").write_text(json.dumps({"size": 224}))
    return Config.create(preset, **{"backbone": str(place), "device": "cpu", **settings})


def labelled_photos(folder: Path, count: int, size: tuple[int, int] = THUMBNAIL) -> tuple[Path, Path]:
    """A table of labels on a grid of 3 x 4, and a file with its names' vectors."""
    rows = [f"{path.name},s{n % 3},o{n % 4}" for n, path in enumerate(draw_photos(folder, count, size))]
    (folder / "labels.csv").write_text("\n".join(["image,state,object", *rows]))
    names = [*(f"s{n}" for n in range(3)), *(f"o{n}" for n in range(4))]
    vectors = [" ".join([name, *map(str, row)]) for name, row in zip(names, np.eye(len(names)).tolist(), strict=True)]
    (folder / "words.txt").write_text("\n".join(vectors))
    return folder / "labels.csv", folder / "words.txt"
