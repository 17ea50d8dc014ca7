"""Frozen image features, extracted once into a cache that is addressed by content."""

import hashlib
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

from cocge_pyg._utils.storage import cache_root as cache_root
from cocge_pyg._utils.storage import pack, unpack, write_atomically
from cocge_pyg.backbones import Backbone
from cocge_pyg.backbones._engines import engine
from cocge_pyg.data.images import ImageSource, check_images, image_problems, pixel_batches
from cocge_pyg.errors import CocgeError

logger = logging.getLogger(__name__)

_KIND, _VERSION = "cocge features", 1
BATCH_SIZE = 32
_SHARD_SIZE = 32 * BATCH_SIZE


def extract_features(
    backbone: Backbone,
    paths: Sequence[ImageSource],
    *,
    on_batch: Callable[[int], object] | None = None,
    errors: dict[int, str] | None = None,
    digests: dict[int, str] | None = None,
    start: int = 0,
) -> Tensor:
    """Features ``[N, width]`` of the images' centre views, on the CPU, without the cache.

    Args:
        backbone: Its ``extraction`` says whether it computes in float32 or in int8.
        paths: The images, as paths or in any other form that :func:`cocge_pyg.data.images.load_image` takes.
        on_batch: Called with the number of images in each finished batch.
        errors, digests, start: As for :func:`cocge_pyg.data.images.pixel_batches`.
    """
    run, features = engine(backbone), torch.empty(len(paths), backbone.width)
    batches = ([(path, None) for path in paths[at : at + BATCH_SIZE]] for at in range(0, len(paths), BATCH_SIZE))
    decoded = pixel_batches(batches, backbone.preprocessing, errors=errors, digests=digests, start=start)
    for index, pixels in enumerate(decoded):
        features[index * BATCH_SIZE : (index + 1) * BATCH_SIZE] = run(pixels)
        if on_batch:
            on_batch(len(pixels))
    return features


def features_and_errors(
    backbone: Backbone, images: Sequence[ImageSource], *, start: int = 0
) -> tuple[Tensor, dict[int, str]]:
    """The features of the images that can be read, and what is wrong with each of the others, by its position.

    Positions count from ``start``, in the keys and in the messages about images that have no path.
    """
    errors: dict[int, str] = {}
    features = extract_features(backbone, images, errors=errors, start=start)
    return features[[position not in errors for position in range(start, start + len(images))]], errors


def readable_features(backbone: Backbone, paths: Sequence[ImageSource]) -> tuple[Tensor, dict[Path | int, str]]:
    """As :func:`features_and_errors`, but the error of an image that is given as a ``Path`` is under that path."""
    features, errors = features_and_errors(backbone, paths)
    return features, {path if isinstance(path := paths[at], Path) else at: error for at, error in errors.items()}


class FeatureCache:
    """One backbone's features, by the digest of each image file.

    The folder's name covers the weights and the preprocessing, so any change is a miss, while moved or renamed
    images still hit. Shards are only added, so an interrupted extraction goes on where it stopped.
    """

    def __init__(self, backbone: Backbone, root: Path | None = None) -> None:
        self.backbone = backbone
        self.folder = (root or cache_root()) / f"features-v{_VERSION}" / backbone.fingerprint()

    def get(self, paths: Sequence[Path], *, progress: bool = False) -> Tensor:
        """Features ``[N, width]``, extracting those that the cache lacks."""
        keys = [file_digest(path) for path in paths]
        found = self._read(set(keys))
        if len(found) < len(set(keys)):
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / ".lock"):
                found = self._read(set(keys))  # Whoever held the lock may have done the work.
                missing = {key: path for key, path in zip(keys, paths, strict=True) if key not in found}
                found |= self._extract(missing, progress)
        return torch.stack([found[key] for key in keys]) if keys else torch.empty(0, self.backbone.width)

    def get_readable(self, paths: Sequence[Path], *, progress: bool = False) -> tuple[list[Path], Tensor]:
        """As :meth:`get`, but an unreadable image is logged and left out."""
        keys = {path: file_digest(path) if os.access(path, os.R_OK) else "" for path in paths}
        cached = self._read(set(keys.values())).keys()
        problems = image_problems([path for path, key in keys.items() if key not in cached])
        for problem in problems.values():
            logger.warning("%s", problem)
        readable = [path for path in paths if path not in problems]
        return readable, self.get(readable, progress=progress)

    def _read(self, wanted: set[str]) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        for shard in sorted(self.folder.glob("*.safetensors")):
            try:
                tensors, record = unpack(shard.read_bytes(), source=shard, kind=_KIND, version=_VERSION)
            except CocgeError:
                logger.warning("%s is damaged; its features will be extracted again.", shard)
                shard.unlink(missing_ok=True)
                continue
            rows = [row for row, key in enumerate(record["images"]) if key in wanted]
            found.update(zip((record["images"][row] for row in rows), tensors["features"][rows], strict=True))
        return found

    def _extract(self, missing: dict[str, Path], progress: bool) -> dict[str, Tensor]:
        check_images(list(missing.values()))
        keys = list(missing)
        found: dict[str, Tensor] = {}
        with tqdm(desc="features", total=len(keys), unit="image", disable=not (progress and keys)) as bar:
            for start in range(0, len(keys), _SHARD_SIZE):
                shard = keys[start : start + _SHARD_SIZE]
                features = extract_features(self.backbone, [missing[key] for key in shard], on_batch=bar.update)
                name = hashlib.sha256("".join(shard).encode()).hexdigest()[:32]
                content = pack({"features": features}, {"images": shard}, kind=_KIND, version=_VERSION)
                write_atomically(self.folder / f"{name}.safetensors", content)
                found.update(zip(shard, features, strict=True))
        return found


def file_digest(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:32]
    except OSError as error:
        raise CocgeError(
            f"{path}: cannot read the image ({error.strerror}). Restore it, or remove it from the labels."
        ) from error
