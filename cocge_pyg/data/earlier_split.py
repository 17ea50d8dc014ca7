"""Recognise an earlier run's photos among today's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.images import find_images
from cocge_pyg.data.labels import Labels
from cocge_pyg.data.photos import Photo, originals, photos_of


def splits_by_image(dataset: Dataset) -> dict[str, str]:
    return {image: name for image, (_, name) in dataset.rows().items()}


def recorded_photos(dataset: Dataset, images: Sequence[str]) -> list[Photo]:
    """What the ``images`` held when they were read. Where a data set has no record of that, what they hold now."""
    if dataset.contents:
        return [dataset.contents.get(image, Photo()) for image in images]
    return photos_of(map(dataset.locate, images))


def match_images(earlier: Dataset, labels: Labels) -> dict[str, str]:
    """The ``earlier`` name of each image of ``labels`` that has one.

    A photo is known by its content. One that has been edited is known by its path, or else by its file's name, among
    the photos that remain.
    """
    old, images = list(earlier.rows()), [entry.image for entry in labels.entries]
    recorded = dict(zip(old, recorded_photos(earlier, old), strict=True))
    matches = {
        image: image if recorded.get(image) == photo else old[row]
        for image, photo, row in zip(
            images, labels.contents, originals(labels.contents, [*recorded.values()]), strict=True
        )
        if row is not None
    }
    for name_of in str, lambda image: PurePosixPath(image).name:
        lost = _by_name({image: name_of(image) for image in recorded.keys() - matches.values()})
        unknown = _by_name({image: name_of(image) for image in images if image not in matches})
        matches |= {image: lost[name] for name, image in unknown.items() if name in lost}
    return matches


def _by_name(names: Mapping[str, str]) -> dict[str, str]:
    counts = Counter(names.values())
    return {name: image for image, name in names.items() if counts[name] == 1}


def relocated(dataset: Dataset, images: Sequence[str], places: Sequence[Path] = ()) -> tuple[Dataset, list[str]]:
    """The data set with each of the ``images`` where its content lies now, and the images that are nowhere.

    They are looked for in ``places``, or else anywhere in the data set's folder of images.
    """
    images = [image for image in images if image in dataset.contents and dataset.input == "image"]
    present = photos_of(map(dataset.locate, images))
    strayed = [
        image for image, now in zip(images, present, strict=True) if now.digest != dataset.contents[image].digest
    ]
    if not strayed:
        return dataset, []
    paths = list(dict.fromkeys([*map(dataset.locate, strayed), *(places or find_images(dataset.image_folder))]))
    # Another of the run's photos may look like a lost one, and must not stand in for it.
    wanted = {dataset.contents[image].digest for image in strayed}
    others = {photo.digest for photo in dataset.contents.values()} - wanted
    found = {path: photo for path, photo in zip(paths, photos_of(paths), strict=True) if photo.digest not in others}
    rows, paths = originals([dataset.contents[image] for image in strayed], [*found.values()]), [*found]
    moved = {image: paths[row] for image, row in zip(strayed, rows, strict=True) if row is not None}
    return replace(dataset, moved={**dataset.moved, **moved}), [image for image in strayed if image not in moved]
