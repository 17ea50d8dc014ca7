"""Recognise an earlier run's photos among today's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from cocge_pyg.data.copies import copy_keys
from cocge_pyg.data.dataset import SPLITS, Dataset


def splits_by_image(dataset: Dataset) -> dict[str, str]:
    return {image: name for name in SPLITS for image in dataset.split(name).images}


def match_images(earlier: Dataset, images: Sequence[str], folder: Path) -> dict[str, str]:
    """The ``earlier`` name of each of the ``images`` in ``folder`` that has one.

    A photo is known by its bytes, where the earlier file is still there; else by its path; else by its file's name,
    if only one of the remaining photos has it.
    """
    old = list(splits_by_image(earlier))
    keys = copy_keys([*(earlier.locate(image) for image in old), *(folder / image for image in images)])
    old_keys, new_keys = dict(zip(old, keys, strict=False)), dict(zip(images, keys[len(old) :], strict=True))
    by_bytes = {key: image for image, key in reversed(old_keys.items()) if key}
    matches = {}
    for image, key in new_keys.items():
        if image in old_keys and (key == old_keys[image] or key not in by_bytes):
            matches[image] = image
        elif key in by_bytes:
            matches[image] = by_bytes[key]
    taken = set(matches.values())
    lost = _by_file_name([image for image in old if image not in taken])
    unknown = _by_file_name([image for image in images if image not in matches])
    return matches | {image: lost[name] for name, image in unknown.items() if name in lost}


def _by_file_name(images: Sequence[str]) -> Mapping[str, str]:
    names = [PurePosixPath(image).name for image in images]
    counts = Counter(names)
    return {name: image for name, image in zip(names, images, strict=True) if counts[name] == 1}
