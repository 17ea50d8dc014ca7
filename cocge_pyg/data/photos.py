"""Know a photo by its content, under any name, and also after it has been resized or compressed again."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from cocge_pyg.data.digests import file_digest
from cocge_pyg.errors import CocgeError
from cocge_pyg.pixels.reading import SKETCH_SIDE, load_image

_LUMA_SIDE, _CHROMA_SIDE = 12, 4
_LUMA = _LUMA_SIDE**2
# How far a copy's look may stray: on average, as a share of its contrast; and in any one cell, in grey levels.
_MEAN_STRAY, _LEAST_CONTRAST, _LUMA_STRAY, _CHROMA_STRAY = 0.06, 10, 12, 4
# More pictures than this that all look alike are a fixed camera's, and no copies.
_MOST_COPIES = 20
_ROWS_AT_ONCE = 256

_looks: dict[str, bytes] = {}


class Photo(NamedTuple):
    """The ``digest`` of a file's bytes, and its ``look``, which is a tiny picture. What cannot be read is empty."""

    digest: str = ""
    look: bytes = b""


def photos_of(paths: Iterable[Path]) -> list[Photo]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(_photo, paths))


def _photo(path: Path) -> Photo:
    digest = ""
    with suppress(CocgeError, OSError, ValueError):  # Whatever needs the image says what is wrong with it.
        if path.stat().st_size and (digest := file_digest(path)) not in _looks:
            luma, *chroma = load_image(path, least_side=SKETCH_SIDE).convert("YCbCr").split()
            sides = [(luma, _LUMA_SIDE), *((plane, _CHROMA_SIDE) for plane in chroma)]
            _looks[digest] = b"".join(plane.resize((n, n), Image.Resampling.BILINEAR).tobytes() for plane, n in sides)
    return Photo(digest, _looks.get(digest, b""))


def copy_keys(photos: Sequence[Photo]) -> list[str]:
    """For each photo a key that its copies share, or an empty one if it has no copy."""
    looks = list({photo.look: None for photo in photos if photo.look})
    roots = connected(len(looks), _alike(looks))
    sizes = Counter(roots)
    pictures = {
        look: looks[root] if sizes[root] <= _MOST_COPIES else look for look, root in zip(looks, roots, strict=True)
    }
    first: dict[bytes | str, str] = {}
    keys = [first.setdefault(pictures.get(photo.look, photo.digest), photo.digest) for photo in photos]
    counts = Counter(keys)
    return [key if counts[key] > 1 else "" for key in keys]


def originals(photos: Sequence[Photo], earlier: Sequence[Photo]) -> list[int | None]:
    """For each photo its place in ``earlier``: the same file, or else the likest copy, if there is one."""
    by_digest = {photo.digest: row for row, photo in reversed(list(enumerate(earlier))) if photo.digest}
    if all(photo.digest in by_digest for photo in photos):
        return [by_digest[photo.digest] for photo in photos]
    keys, copies = copy_keys([*earlier, *photos]), defaultdict(list)
    for row, key in enumerate(keys[: len(earlier)]):
        if key:
            copies[key].append(row)

    def original(photo: Photo, rows: list[int]) -> int | None:
        if photo.digest in by_digest or not rows:
            return by_digest.get(photo.digest)
        return rows[int(torch.cdist(_matrix([photo.look]), _matrix([earlier[row].look for row in rows])).argmin())]

    return [original(photo, copies[key]) for photo, key in zip(photos, keys[len(earlier) :], strict=True)]


def connected(count: int, links: Iterable[tuple[int, int]]) -> list[int]:
    """For each of ``count`` items, the first item that a chain of ``links`` joins it with."""
    parents = list(range(count))

    def root(item: int) -> int:
        while (parent := parents[item]) != item:
            parents[item] = item = parents[parent]
        return item

    for link in links:
        first, other = sorted(map(root, link))
        parents[other] = first
    return list(map(root, range(count)))


def _alike(looks: Sequence[bytes]) -> Iterator[tuple[int, int]]:
    """Pairs of looks of one picture. Each is compared only with those of about its brightness."""
    if not looks:
        return
    matrix = _matrix(looks)
    means, order = matrix[:, :_LUMA].mean(dim=1).sort()
    luma, chroma = matrix[order].tensor_split([_LUMA], dim=1)
    reach = _MEAN_STRAY * (luma.std(dim=1) + _LEAST_CONTRAST)
    for rows in torch.arange(len(looks)).split(_ROWS_AT_ONCE):
        start, end = int(rows[0]), int(torch.searchsorted(means, (means[rows] + reach[rows]).max(), right=True))
        distances = torch.cdist(luma[rows], luma[start:end])
        distances, places = distances.topk(min(_MOST_COPIES + 1, end - start), largest=False)
        near, place = (distances <= _LUMA_SIDE * reach[rows, None]).nonzero().T
        one, other = rows[near], start + places[near, place]
        same = (luma[one] - luma[other]).abs().amax(dim=1) <= _LUMA_STRAY
        same &= (chroma[one] - chroma[other]).abs().amax(dim=1) <= _CHROMA_STRAY
        yield from zip(order[one[same]].tolist(), order[other[same]].tolist(), strict=True)


def _matrix(looks: Sequence[bytes]) -> torch.Tensor:
    """``[N, cells]``, centred on mid-grey, which keeps the distances' rounding small."""
    return torch.from_numpy(np.frombuffer(b"".join(looks), np.uint8).reshape(len(looks), -1).astype(np.float32)) - 128
