"""A run's copy of the user's labels: each image's label, split, group and content."""

from base64 import b64decode, b64encode
from pathlib import Path

from cocge_pyg import migrations
from cocge_pyg.data.dataset import SPLITS, Dataset, Split
from cocge_pyg.data.photos import Photo
from cocge_pyg.utils.storage import Record, read_json, restoring, write_json

_KIND, _VERSION = "cocge split", 3


def write_split(path: Path, dataset: Dataset) -> None:
    def labels(split: Split) -> Record:
        return dict(zip(split.images, split.labels, strict=True))

    record = {
        "factors": dataset.factors,
        **{name: labels(dataset.split(name)) for name in SPLITS},
        "gaps": {name: labels(split) for name, split in dataset.gaps.items()},
        "dealt": dataset.dealt,
        "input": dataset.input,
        "left_out": dataset.left_out,
        "separator": dataset.separator,
        "units": dict(dataset.units),
        "photos": {image: f"{digest} {b64encode(look).decode()}" for image, (digest, look) in dataset.contents.items()},
    }
    write_json(path, record, kind=_KIND, version=_VERSION)


def read_split(path: Path, image_folder: Path) -> Dataset:
    record = migrations.split(read_json(path, kind=_KIND, version=_VERSION))
    with restoring(path):
        factors, separator = tuple(record["factors"]), record["separator"]

        def split(labels: Record) -> Split:
            if any(len(label) != len(factors) for label in labels.values()):
                raise ValueError("a label does not fit the factors")
            return Split.of({image: tuple(label) for image, label in labels.items()}, separator)

        train, val, test = (split(record[name]) for name in SPLITS)
        photos = {image: text.split(" ") for image, text in record["photos"].items()}
        return Dataset(
            image_folder,
            image_folder,
            train,
            val,
            test,
            factors,
            own=True,
            input=record["input"],
            left_out=tuple(record["left_out"]),
            separator=separator,
            dealt=tuple(record["dealt"]),
            gaps={name: split(labels) for name, labels in record["gaps"].items()},
            units=dict(record["units"]),
            contents={image: Photo(digest, b64decode(look)) for image, (digest, look) in photos.items()},
        )
