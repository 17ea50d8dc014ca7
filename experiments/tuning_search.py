"""Variants of the preset accurate, on validation data and on held-out training pairs. It never reads the test split."""

import logging
import random
import time
from collections import Counter
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import torch
import transformers
from bootstrap import Outcomes, interval, photos_of, resampled_aucs, resamples
from draws import Draws, read_draws, write_draws
from runner import argument_parser, run_script, trained, write_table
from safetensors.torch import load_file, save_file
from torch import Tensor
from torchvision import transforms
from tuning_variants import Head, LastBlocks, Variant, View, mean_token, tune

from cocge_pyg import Checkpoint, Config
from cocge_pyg.datasets import FeatureDataset, ImageDataset, Split, Splits, load_splits
from cocge_pyg.scripting import parse_assignments

PRESET = "the preset"
VARIANTS = {
    PRESET: Variant(),
    "frozen": Variant(rate=0),
    "another seed": Variant(seed=1),
    "six blocks": Variant(blocks=6),
    "adapters of rank 8": Variant(rank=8, rate=25),
    "a quarter of the patches": Variant(patches=0.25),
    "a flipped view": Variant(flip=True),
    "a query for each factor": Variant(queries=True),
}
SPLITS = {"val": "val", "held_out": "test"}
_HELD_OUT_SHARE, _IMAGES_A_HELD_OUT_PAIR, _FRESH_IMAGES, _BATCH = 0.25, 80, 1000, 8
_IMAGENET_COLOURS = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def with_pairs_held_out(splits: Splits, most: int) -> Splits:
    """Up to ``most`` training images. The test becomes other training images, of the kept and the held-out pairs."""
    rows, generator = [*zip(splits.train.images, splits.train.labels, strict=True)], random.Random(0)
    generator.shuffle(rows)
    pairs = generator.sample(sorted(splits.train.pairs), len(splits.train.pairs))
    partners, room = Counter(name for pair in pairs for name in enumerate(pair)), dict[tuple[str, ...], int]()
    for pair in pairs:
        if len(room) < _HELD_OUT_SHARE * len(pairs) and all(partners[name] > 2 for name in enumerate(pair)):
            partners.subtract(enumerate(pair))
            room[pair] = _IMAGES_A_HELD_OUT_PAIR
    kept = [row for row in rows if row[1] not in room]
    fresh = min(_FRESH_IMAGES, len(kept) // 5)
    train, test = Split.of(dict(kept[fresh:][:most])), kept[:fresh]
    for image, pair in rows:
        if room.get(pair):
            room[pair] -= 1
            test.append((image, pair))
    names = {name for pair in train.pairs for name in enumerate(pair)}
    val = [row for row in zip(splits.val.images, splits.val.labels, strict=True) if row[1] not in room]
    known = [Split.of({image: pair for image, pair in part if names >= {*enumerate(pair)}}) for part in (val, test)]
    return replace(splits, train=train, val=known[0], test=known[1])


@torch.no_grad()
def extracted(dino: Any, pixels: Tensor, cuts: list[int], pooled_layers: Sequence[int]) -> dict[str, Tensor]:
    """The frozen ``features`` as a run has them, and the tokens after each block of ``cuts``."""
    output = dino(pixel_values=pixels, output_hidden_states=True)
    means = [mean_token(output.hidden_states[layer]) for layer in pooled_layers]
    tokens = {str(cut): output.hidden_states[cut].half() for cut in cuts}
    return tokens | {"features": torch.cat([output.pooler_output, *means], dim=1)}


class Search:
    """Every variant starts from the same frozen run, and is judged on the same resamples."""

    def __init__(self, args: Any) -> None:
        own = {"aliases": Config.create("ut-zappos").aliases} if args.data.is_dir() else {"split_seed": 0}
        self.args, self.config = args, Config.create("best", **own | parse_assignments(args.set))
        self.splits = with_pairs_held_out(load_splits(args.data, self.config), args.images)
        self.dino = transformers.Dinov2Model.from_pretrained(self.config.backbone).eval()
        self.folder = args.runs / f"{args.name}-{args.images}"
        self.folder.mkdir(parents=True, exist_ok=True)
        parts = {
            name: replace(self.splits.split(name), features=self.view(name, Variant().blocks, flip=False)[1])
            for name in ("train", "val", "test")
        }
        given = replace(self.splits, train=parts["train"], val=parts["val"], test=parts["test"])
        self.start = Checkpoint.load(trained(given, self.config, args))
        self.data = {name: FeatureDataset(given, name, self.config) for name in parts}

    def view(self, split: str, blocks: int, *, flip: bool) -> View:
        """A split's tokens are extracted once, for all variants, and kept in a file."""
        path, depth = self.folder / f"{split}{'-flipped' * flip}.safetensors", len(self.dino.encoder.layer)
        if not path.exists():
            size = transforms.Resize([self.config.image_size] * 2, transforms.InterpolationMode.BICUBIC)
            steps = [size, transforms.RandomHorizontalFlip(float(flip)), transforms.ToTensor(), _IMAGENET_COLOURS]
            images = ImageDataset(self.splits, split, self.config, transform=transforms.Compose(steps))
            cuts = sorted({depth - variant.blocks for variant in VARIANTS.values() if variant.flip or not flip})
            whole: dict[str, Tensor] = {}  # Filled in place, since joining parts would hold the gigabytes twice.
            for step, (pixels, _) in enumerate(torch.utils.data.DataLoader(images, batch_size=_BATCH)):
                parts = extracted(self.dino, pixels, cuts, self.config.pooled_layers)
                whole = whole or {name: part.new_empty(len(images), *part.shape[1:]) for name, part in parts.items()}
                for name, part in parts.items():
                    whole[name][step * _BATCH :][:_BATCH] = part
            save_file(whole, path)
        stored = load_file(path)
        return stored[str(depth - blocks)], stored["features"]

    def measure(self, variant: Variant) -> tuple[dict[str, object], dict[str, Draws]]:
        """The minutes and the top-1, and each split's open-world AUC."""
        flips = [False, True][: 1 + variant.flip]
        views = {name: [self.view(name, variant.blocks, flip=flip) for flip in flips] for name in self.data}
        torch.manual_seed(variant.seed)
        head, started = Head(self.start.model).eval(), time.process_time()
        blocks = LastBlocks(self.dino, [*self.config.pooled_layers], head.space.shape, variant)
        if variant.rate:
            tune(blocks, head, views["train"], self.data["train"].labels, variant, self.config)
        line: dict[str, object] = {"minutes": f"{(time.process_time() - started) / 60:.1f}"}
        draws = {}
        for name, split in SPLITS.items():
            data = copy(self.data[split])
            data.features = blocks.outputs(views[split])
            found = Outcomes(head, data)
            samples = resamples(photos_of(self.args.data, data.paths), self.args.resamples)
            aucs = resampled_aucs([found], [torch.arange(len(data)), *samples])
            draws[name], line[f"{name}_top1"] = Draws(float(aucs[0]), aucs[1:]), f"{found.accuracy(0):.1f}"
        return line, draws


def main() -> None:
    parser = argument_parser(__doc__, data="a CSV file of labels, or UT-Zappos' folder", several=False)
    parser.add_argument("--name", default="tuning_search", help="the name of the result's files")
    parser.add_argument("--rows", nargs="*", choices=VARIANTS, default=[*VARIANTS], help="the others are kept")
    parser.add_argument("--images", type=int, default=4000, help="how many to train on")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all runs")
    parser.add_argument("--resamples", type=int, default=300)
    args = parser.parse_args()
    logging.getLogger("cocge_pyg.core.metrics").setLevel(logging.ERROR)  # Each resample would warn of close scores.
    search = Search(args)
    reference = search.folder / "preset.csv"
    for name in [*([] if reference.exists() or args.rows[:1] == [PRESET] else [PRESET]), *args.rows]:
        figures, draws = search.measure(VARIANTS[name])
        if name == PRESET:
            write_draws(reference, {(split, PRESET): drawn for split, drawn in draws.items()})
        line: dict[str, object] = {"variant": name}
        for (split, _), preset in read_draws(reference).items():
            line[f"{split}_auc"] = f"{draws[split].auc:.2f}"
            line[f"{split}_gain"] = "" if name == PRESET else interval(draws[split].resampled - preset.resampled)
        caption = "Open-world AUC. A gain over the preset is a 95% interval from a paired bootstrap of the photos."
        write_table(args.out / f"{args.name}.csv", [line | figures], caption=caption, keep_others=True)


if __name__ == "__main__":
    run_script(main)
