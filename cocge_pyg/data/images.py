"""Find photos, and turn them into batches."""

import base64
import io
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cocge_pyg.data.digests import content_digest
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.pixels.reading import SKETCH_SIDE, ImageSource, content_of, load_image, unreadable
from cocge_pyg.pixels.views import Preprocessing

_BATCHES_AHEAD = 2
_SUFFIXES = (".jpg", ".png", ".webp", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".heic", ".heif")
IMAGE_SUFFIX = re.compile(rf"(?:{'|'.join(map(re.escape, _SUFFIXES))})\b", re.IGNORECASE)


def thumbnail(path: Path, side: int = 160) -> str:
    """A data URL of the image with at most ``side`` pixels a side, for a page that holds its own pictures."""
    image = load_image(path, least_side=side)
    image.thumbnail((side, side))
    return data_url(image, "jpeg")


def data_url(image: Image.Image, form: str) -> str:
    """The image as a URL that holds it, in the file format ``form``."""
    content = io.BytesIO()
    image.save(content, form)
    return f"data:image/{form};base64,{base64.b64encode(content.getvalue()).decode()}"


def image_problems(paths: Sequence[Path]) -> dict[Path, str]:
    """Decode every image, and say what is wrong with each that fails."""

    def problem(path: Path) -> str | None:
        try:
            load_image(path, least_side=SKETCH_SIDE)
        except CocgeError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(_threads()) as pool:
        return {path: error for path, error in zip(paths, pool.map(problem, paths), strict=True) if error}


def check_images(paths: Sequence[Path]) -> None:
    """Let a bad image stop the job before the long work starts."""
    if bad := image_problems(paths):
        first, *others = bad
        raise CocgeError(bad[first] + (f" Also unreadable: {listing(others)}." if others else ""))


def find_images(folder: Path) -> Iterator[Path]:
    """The photos under ``folder``, sorted and found as they are needed. Hidden files and folders are passed over."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        names = (name for name in sorted(files) if name.lower().endswith(_SUFFIXES) and not name.startswith("."))
        yield from (Path(parent, name) for name in names)


def expand_images(images: str | Path | Iterable[str | Path]) -> Iterator[Path]:
    """Files as they are, and the photos in folders. It is an error if that gives nothing."""
    return map(Path, each_image(images))  # type: ignore[arg-type]


def each_image(images: ImageSource | Iterable[ImageSource]) -> Iterator[ImageSource]:
    """As :func:`expand_images`, for images in memory too. Paths come out as ``Path``, and a 4-D array is a batch."""

    def expanded(item: Any) -> Iterable[ImageSource]:
        if isinstance(item, str | os.PathLike):
            return find_images(Path(item)) if Path(item).is_dir() else [Path(item)]
        return list(item) if isinstance(item, np.ndarray | Tensor) and item.ndim == 4 else [item]

    single = str | bytes | bytearray | memoryview | Tensor
    is_pixels = isinstance(images, np.ndarray) and images.dtype.kind not in "OU"
    alone = is_pixels or isinstance(images, single) or hasattr(images, "read") or not isinstance(images, Iterable)
    given: Any = [images] if alone else images
    found = chain.from_iterable(map(expanded, given if isinstance(given, Sequence) else map(_snapshot, given)))
    for first in found:
        return chain([first], found)
    where = listing(item for item in given if isinstance(item, str | os.PathLike)) or "the list"
    raise CocgeError(f"There are no images in {where}. Give files, or a folder with {', '.join(_SUFFIXES[:3])} files.")


def _snapshot(item: Any) -> Any:
    """An iterator may close its file, or put the next frame into the same object, before the image is decoded."""
    if isinstance(item, np.ndarray | Tensor | bytearray):
        return item.clone() if isinstance(item, Tensor) else item.copy()
    with suppress(CocgeError):  # Decoding it will say what is wrong.
        if isinstance(item, Image.Image):
            return load_image(item)
        if hasattr(item, "read"):
            return content_of(item)
    return item


def pixel_batches(
    batches: Iterable[Sequence[tuple[ImageSource, int | None]]],
    preprocessing: Preprocessing,
    *,
    min_area: float = 0.08,
    errors: dict[int, str] | None = None,
    digests: dict[int, str] | None = None,
    start: int = 0,
) -> Iterator[Tensor]:
    """Decode batches ahead of their use, as uint8 ``[B, crop, crop, 3]``. Pillow releases the GIL, so threads do it.

    Args:
        batches: Pairs of an image and a seed. A seed asks for a random view, and ``None`` for the centre view.
        preprocessing: The size of the views, and how they are cut.
        min_area: The least share of an image that a random view shows.
        errors: If it is given, an unreadable image comes out black, and its message is entered under its position.
        digests: If it is given, the digest of the very bytes that were decoded is entered under each path's position.
        start: The position of the first image. Positions run on through all batches.
    """

    def load(source: ImageSource, position: int, least_side: int | None) -> Image.Image:
        if not isinstance(source, str | os.PathLike):
            return load_image(source, f"images[{position}]", least_side=least_side)
        if digests is None:
            return load_image(source, least_side=least_side)
        try:
            content = Path(source).read_bytes()
        except OSError as error:
            raise unreadable(source, error) from error
        digests[position] = content_digest(content)
        return load_image(content, str(source), least_side=least_side)

    def decode(source: ImageSource, seed: int | None, position: int) -> np.ndarray:
        try:
            image = load(source, position, preprocessing.least_side if seed is None else None)
        except CocgeError as error:
            if errors is None:
                raise
            errors[position], image = str(error), Image.new("RGB", (1, 1))
        view = preprocessing.centre_view(image) if seed is None else preprocessing.random_view(image, seed, min_area)
        return np.asarray(view)

    pending: deque[list[Future[np.ndarray]]] = deque()
    positions = count(start)

    def oldest() -> Tensor:
        return torch.from_numpy(np.stack([job.result() for job in pending.popleft()]))

    with ThreadPoolExecutor(_threads()) as pool:
        for batch in batches:
            pending.append([pool.submit(decode, source, seed, next(positions)) for source, seed in batch])
            if len(pending) > _BATCHES_AHEAD:
                yield oldest()
        while pending:
            yield oldest()


def _threads() -> int:
    return min(16, os.cpu_count() or 1)
