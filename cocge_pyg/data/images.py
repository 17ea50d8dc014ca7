"""Decode photos as a viewer shows them, and turn them into batches."""

import math
import os
import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from cocge_pyg.errors import CocgeError, listing, reason

MAX_PIXELS = 80_000_000
_BATCHES_AHEAD = 2


def load_image(path: Path) -> Image.Image:
    """An upright 8-bit RGB image. Transparency is laid on white; an animation gives its first frame."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return _to_rgb(ImageOps.exif_transpose(image))
    except FileNotFoundError as error:
        raise CocgeError(f"{path}: the image is missing. Restore it, or remove it from the labels.") from error
    except Image.DecompressionBombError as error:
        raise CocgeError(f"{path}: the image has more than {MAX_PIXELS:,} pixels. Scale it down.") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = "unknown format" if isinstance(error, UnidentifiedImageError) else reason(error)
        raise CocgeError(
            f"{path}: the image is corrupt ({cause}). Replace it, or remove it from the labels."
        ) from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit values instead of scaling them.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def check_images(paths: Sequence[Path]) -> None:
    """Decode every image, so that a bad one stops the job before the long work starts."""

    def problem(path: Path) -> CocgeError | None:
        try:
            load_image(path)
        except CocgeError as error:
            return error
        return None

    with ThreadPoolExecutor(_threads()) as pool:
        bad = [(path, error) for path, error in zip(paths, pool.map(problem, paths), strict=True) if error]
    if bad:
        others = f" Also unreadable: {listing(path for path, _ in bad[1:])}." if bad[1:] else ""
        raise CocgeError(f"{bad[0][1]}{others}")


@dataclass(frozen=True)
class Preprocessing:
    """How a backbone sees an image: the short side goes to ``resize``, then a centre square of ``crop``."""

    resize: int = 256
    crop: int = 224
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def centre_view(self, image: Image.Image) -> Image.Image:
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
    batches: Iterable[Sequence[tuple[Path, int | None]]], preprocessing: Preprocessing, *, min_area: float = 0.08
) -> Iterator[Tensor]:
    """Decode batches of ``(path, seed)`` ahead of their use, as uint8 ``[B, crop, crop, 3]``.

    A seed asks for a random view, ``None`` for the centre. Pillow releases the GIL, so threads do the work.
    """

    def decode(path: Path, seed: int | None) -> np.ndarray:
        image = load_image(path)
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
