"""What follows from copies of a photo: rows that stay together, and warnings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from cocge_pyg.core.space import Pair
from cocge_pyg.data.photos import connected
from cocge_pyg.errors import listing


def joined_keys(groups: Sequence[str], copies: Sequence[str]) -> list[str]:
    """One key for the rows that a chain of shared groups and copies connects. A group without copies keeps its own."""
    keys = [group or copy for group, copy in zip(groups, copies, strict=True)]
    names, first = sorted(set(keys)), dict(zip(reversed(copies), reversed(keys), strict=True))
    places = {name: place for place, name in enumerate(names)}
    roots = connected(len(names), ((places[key], places[first[c]]) for key, c in zip(keys, copies, strict=True) if c))
    return [names[roots[places[key]]] for key in keys]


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
