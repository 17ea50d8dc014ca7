"""Decode photos as a viewer shows them, and turn them into batches."""

import base64
import io
import math
import os
import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from cocge_pyg.errors import CocgeError, listing, reason

MAX_PIXELS = 80_000_000
_BATCHES_AHEAD = 2
# Pillow cannot read HEIC, but such a photo should be reported and not overlooked.
_SUFFIXES = (".jpg", ".png", ".webp", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".heic", ".heif")


def load_image(path: Path) -> Image.Image:
    """An upright 8-bit RGB image. Transparency is laid on white; an animation gives its first frame."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return _to_rgb(ImageOps.exif_transpose(image))
    except FileNotFoundError as error:
        raise CocgeError(f"{path}: the image is missing. Restore it, or leave it out.") from error
    except Image.DecompressionBombError as error:
        raise CocgeError(f"{path}: the image has more than {MAX_PIXELS:,} pixels. Scale it down.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = "unknown format" if isinstance(error, UnidentifiedImageError) else reason(error)
        raise CocgeError(f"{path}: the image is corrupt ({cause}). Replace it, or leave it out.") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values instead of scaling them.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def thumbnail(path: Path, side: int = 160) -> str:
    """For a page that holds its own pictures."""
    image = load_image(path)
    image.thumbnail((side, side))
    return data_url(image, "jpeg")


def data_url(image: Image.Image, form: str) -> str:
    content = io.BytesIO()
    image.save(content, form)
    return f"data:image/{form};base64,{base64.b64encode(content.getvalue()).decode()}"


def image_problems(paths: Sequence[Path]) -> dict[Path, str]:
    """Decode every image, and say what is wrong with each that fails."""

    def problem(path: Path) -> str | None:
        try:
            load_image(path)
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
    given = [images] if isinstance(images, str | Path) else images
    paths = chain.from_iterable(find_images(path) if path.is_dir() else [path] for path in map(Path, given))
    first = next(paths, None)
    if first is None:
        where = images if isinstance(images, str | Path) else listing(images) or "the list"
        raise CocgeError(
            f"There are no images in {where}. Give files, or a folder with {', '.join(_SUFFIXES[:3])} files."
        )
    return chain([first], paths)


@dataclass(frozen=True)
class Preprocessing:
    """How a backbone sees an image: the short side goes to ``resize``, then a centre square of ``crop``.

    With ``whole``, the image is stretched to that square instead.
    """

    resize: int = 256
    crop: int = 224
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    whole: bool = False

    def centre_view(self, image: Image.Image) -> Image.Image:
        if self.whole:
            return self._resized(image, (0, 0, *image.size))
        short = min(image.size)
        width, height = (self.resize * side // short for side in image.size)
        left, top = round((width - self.crop) / 2), round((height - self.crop) / 2)
        # Resizing only the kept box bounds the memory that a very long, thin image takes.
        x, y = image.width / width, image.height / height
        box = (left * x, top * y, min((left + self.crop) * x, image.width), min((top + self.crop) * y, image.height))
        return self._resized(image, box)

    def random_view(self, image: Image.Image, seed: int, min_area: float) -> Image.Image:
        """A random resized crop and flip. torchvision's draws from the global generator, which threads would share."""
        rng = random.Random(seed)
        width, height = image.size
        w, h = min(width, height * 4 / 3), min(height, width * 4 / 3)
        left, top = (width - w) / 2, (height - h) / 2
        for _ in range(10):
            area = width * height * rng.uniform(min_area, 1)
            aspect = (4 / 3) ** rng.uniform(-1, 1)
            if area * aspect <= width**2 and area / aspect <= height**2:
                w, h = math.sqrt(area * aspect), math.sqrt(area / aspect)
                left, top = rng.uniform(0, width - w), rng.uniform(0, height - h)
                break
        view = self._resized(image, (left, top, min(left + w, width), min(top + h, height)))
        return ImageOps.mirror(view) if rng.random() < 0.5 else view

    def normalize(self, pixels: Tensor) -> Tensor:
        """uint8 ``[B, crop, crop, 3]`` -> float ``[B, 3, crop, crop]``, channels last in memory."""
        scaled = pixels.float()
        for channel, (mean, std) in enumerate(zip(self.mean, self.std, strict=True)):
            scaled[..., channel].sub_(255 * mean).div_(255 * std)
        return scaled.permute(0, 3, 1, 2)

    def _resized(self, image: Image.Image, box: tuple[float, float, float, float]) -> Image.Image:
        return image.resize((self.crop, self.crop), Image.Resampling[self.interpolation.upper()], box)


def pixel_batches(
    batches: Iterable[Sequence[tuple[Path, int | None]]],
    preprocessing: Preprocessing,
    *,
    min_area: float = 0.08,
    errors: dict[Path, str] | None = None,
) -> Iterator[Tensor]:
    """Decode batches of ``(path, seed)`` ahead of their use, as uint8 ``[B, crop, crop, 3]``.

    A seed asks for a random view, ``None`` for the centre. Pillow releases the GIL, so threads do the work.
    If ``errors`` is given, an unreadable image is entered there and comes out black.
    """

    def decode(path: Path, seed: int | None) -> np.ndarray:
        try:
            image = load_image(path)
        except CocgeError as error:
            if errors is None:
                raise
            errors[path], image = str(error), Image.new("RGB", (1, 1))
        view = preprocessing.centre_view(image) if seed is None else preprocessing.random_view(image, seed, min_area)
        return np.asarray(view)

    pending: deque[list[Future[np.ndarray]]] = deque()

    def oldest() -> Tensor:
        return torch.from_numpy(np.stack([job.result() for job in pending.popleft()]))

    with ThreadPoolExecutor(_threads()) as pool:
        for batch in batches:
            pending.append([pool.submit(decode, path, seed) for path, seed in batch])
            if len(pending) > _BATCHES_AHEAD:
                yield oldest()
        while pending:
            yield oldest()


def _threads() -> int:
    return min(16, os.cpu_count() or 1)
