"""What shrinking the photos costs a backbone, on a sample of the training images."""

import random
from collections import Counter
from dataclasses import replace

import torch
import torch.nn.functional as F
from bootstrap import interval
from runner import argument_parser, run_script, write_table
from torch import Tensor

from cocge_pyg import Config
from cocge_pyg.datasets import FeatureDataset, Split, Splits, load_splits

_RIDGE, _DRAWS = 0.3, 1000


def sample_of(splits: Splits, objects: int, each: int) -> Splits:
    """``each`` training images of each of the most common ``objects``."""
    rows = list(zip(splits.train.images, splits.train.labels, strict=True))
    random.Random(0).shuffle(rows)
    common = [name for name, _ in Counter(label[1] for _, label in rows).most_common(objects)]
    chosen = [row for name in common for row in [row for row in rows if row[1][1] == name][:each]]
    return replace(splits, train=Split.of(dict(chosen)))


def right_when_left_out(features: Tensor, names: Tensor) -> Tensor:
    """``[N]``: whether a ridge classifier, fitted to all other rows of ``features [N, F]``, finds ``names [N]``."""
    directions, targets = F.normalize(features - features.mean(dim=0), dim=1), F.one_hot(names).float()
    inverse = (directions @ directions.T + _RIDGE * torch.eye(len(names))).inverse()
    return (targets - inverse @ targets / inverse.diag()[:, None]).argmax(dim=1).eq(names).float()


def main() -> None:
    parser = argument_parser(__doc__, data="a CSV file of labels", several=False)
    parser.add_argument("--backbones", nargs="+", default=["google/siglip-base-patch16-224", "facebook/dinov2-small"])
    parser.add_argument("--sizes", type=int, nargs="+", default=[224, 160, 128], help="the first is the reference")
    parser.add_argument("--objects", type=int, default=40)
    parser.add_argument("--each", type=int, default=15, help="images of each object")
    args = parser.parse_args()
    sample, table = sample_of(load_splits(args.data, Config.create("best")), args.objects, args.each), []
    count = len(sample.train)
    draws = torch.randint(count, (_DRAWS, count), generator=torch.Generator().manual_seed(0))
    for backbone in args.backbones:
        rights = []
        for size in args.sizes:
            config = Config.create("best", backbone=backbone, preprocessing="whole", image_size=size, pooled_layers=[])
            data = FeatureDataset(sample, "train", config)
            rights.append(100 * right_when_left_out(data.features, data.space.factorize(data.labels)[1]))
            change = interval((rights[-1] - rights[0])[draws].mean(dim=1)) if len(rights) > 1 else ""
            table.append({"backbone": backbone, "size": size, "accuracy": f"{rights[-1].mean():.1f}", "change": change})
    caption = f"The object's accuracy on {count} images, each left out in turn. A change is a paired 95% interval."
    write_table(args.out / "image_size.csv", table, caption=caption)


if __name__ == "__main__":
    run_script(main)
