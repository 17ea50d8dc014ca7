"""Copy UT-Zappos' square edition without its white bands, which gives the 136 x 102 photos that the paper used."""

import argparse
import shutil
from pathlib import Path

from runner import run_script

from cocge_pyg import CocgeError
from cocge_pyg.data.benchmark import read_benchmark
from cocge_pyg.data.images import load_image

SQUARE, PHOTO = (136, 136), (0, 17, 136, 119)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("square", type=Path, help="the data set's folder")
    parser.add_argument("out", type=Path, help="a new folder")
    args = parser.parse_args()
    dataset = read_benchmark(args.square)
    if args.out.exists():
        raise CocgeError(f"{args.out} exists. Give a new folder.")
    shutil.copytree(args.square, args.out, ignore=shutil.ignore_patterns("images"))
    for split in dataset.train, dataset.val, dataset.test:
        for path in dataset.paths(split):
            image, copy = load_image(path), args.out / path.relative_to(dataset.folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            # The labels fix the names; a second JPEG compression would change the pixels.
            (image.crop(PHOTO) if image.size == SQUARE else image).save(copy, "PNG", compress_level=1)


if __name__ == "__main__":
    run_script(main)
