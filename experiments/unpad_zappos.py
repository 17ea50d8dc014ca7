"""Copy UT-Zappos' square edition without its white bands, which gives the 136 x 102 photos that the paper used."""

import argparse
import shutil
from pathlib import Path

from runner import run_script
from sources import SPLITS

from cocge_pyg import CocgeError
from cocge_pyg.datasets import ImageDataset, load_splits

SQUARE, PHOTO = (136, 136), (0, 17, 136, 119)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("square", type=Path, help="the data set's folder")
    parser.add_argument("out", type=Path, help="a new folder")
    args = parser.parse_args()
    dataset = load_splits(args.square)
    if args.out.exists():
        raise CocgeError(f"{args.out} exists. Give a new folder.")
    shutil.copytree(args.square, args.out, ignore=shutil.ignore_patterns("images"))
    for images in (ImageDataset(dataset, split) for split in SPLITS):
        for row, path in enumerate(images.paths):
            image, copy = images[row][0], args.out / path.relative_to(args.square)
            copy.parent.mkdir(parents=True, exist_ok=True)
            # The labels fix the names; a second JPEG compression would change the pixels.
            (image.crop(PHOTO) if image.size == SQUARE else image).save(copy, "PNG", compress_level=1)


if __name__ == "__main__":
    run_script(main)
