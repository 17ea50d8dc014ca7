"""Photos that are the same file under several names."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from cocge_pyg.core.space import Pair
from cocge_pyg.data.digests import file_digest
from cocge_pyg.errors import CocgeError, listing


def copy_keys(paths: Sequence[Path]) -> list[str]:
    """For each file a key that its byte copies share, or an empty one if it has no copy or cannot be read.

    Only files whose size recurs are read.
    """
    sizes = list(map(_size, paths))
    of_size = Counter(sizes)
    digests = [_digest(path) if size and of_size[size] > 1 else "" for path, size in zip(paths, sizes, strict=True)]
    of_digest = Counter(digests)
    return [digest if of_digest[digest] > 1 else "" for digest in digests]


def joined_keys(groups: Sequence[str], copies: Sequence[str]) -> list[str]:
    """One key for the rows that a chain of shared groups and copies connects. A group without copies keeps its own."""
    keys = [group or copy for group, copy in zip(groups, copies, strict=True)]
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.get(key, key)) != key:
            parents[key] = key = parents.get(parent, parent)
        return key

    first: dict[str, str] = {}
    for key, copy in zip(keys, copies, strict=True):
        if copy:
            kept, other = sorted((root(first.setdefault(copy, key)), root(key)))
            parents[other] = kept
    return list(map(root, keys))


def copies_across_splits(splits: Mapping[str, Sequence[str]], keys: Mapping[str, str]) -> list[str]:
    """A warning for each two splits that share a photo. ``keys`` has each image's copy key."""
    lines = []
    for later, earlier, word in ("test", "train", "training"), ("val", "train", "training"), ("test", "val", "val"):
        originals = {keys[image]: image for image in reversed(splits[earlier]) if keys[image]}
        if found := [f"{image} = {originals[keys[image]]}" for image in splits[later] if keys[image] in originals]:
            are = "image is a copy of a" if len(found) == 1 else "images are copies of"
            lines.append(
                f"{len(found):,} {later} {are} {word} image{'s' * (len(found) > 1)}, so the {later} figures will "
                f"read too high: {listing(found, 3)}. Remove the copies, or keep them in one split."
            )
    return lines


def copies_with_other_labels(labels: Mapping[str, Pair], keys: Mapping[str, str]) -> list[str]:
    """One warning, if any photo's copies differ in their labels."""
    by_photo: dict[str, dict[Pair, str]] = defaultdict(dict)
    for image, pair in labels.items():
        if keys[image]:
            by_photo[keys[image]].setdefault(pair, image)
    found = [
        " = ".join(f"{image} ({' '.join(pair)})" for pair, image in list(images.items())[:3])
        for images in by_photo.values()
        if len(images) > 1
    ]
    count = "1 photo has" if len(found) == 1 else f"{len(found):,} photos have"
    return [f"{count} copies under different labels: {listing(found, 3)}. Keep the right one."] if found else []


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except (OSError, ValueError):
        return 0


def _digest(path: Path) -> str:
    try:
        return file_digest(path)
    except CocgeError:
        return ""
