"""Frozen image features, extracted once into a cache that is addressed by content."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from cocge_pyg import migrations
from cocge_pyg.data.digests import content_digest, file_digests
from cocge_pyg.data.images import check_images, pixel_batches
from cocge_pyg.encoders._engines import engine
from cocge_pyg.encoders._matrix import zero_matrix
from cocge_pyg.encoders._shards import Shards
from cocge_pyg.pixels.reading import ImageSource
from cocge_pyg.utils.distributed import ALONE, Team
from cocge_pyg.utils.locks import held
from cocge_pyg.utils.progress import shown_progress
from cocge_pyg.utils.storage import cache_root

if TYPE_CHECKING:
    from cocge_pyg.encoders.backbone import Backbone

logger = logging.getLogger(__name__)

BATCH_SIZE = 32
_SHARD_SIZE = 32 * BATCH_SIZE
_SECONDS_FOR_ANOTHER_RUN = 600


def extract_features(
    backbone: "Backbone",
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
        paths: The images, as paths or in any other form that :func:`cocge_pyg.pixels.reading.load_image` takes.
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
    backbone: "Backbone", images: Sequence[ImageSource], *, start: int = 0
) -> tuple[Tensor, dict[int, str]]:
    """The features of the images that can be read, and what is wrong with each of the others, by its position.

    Positions count from ``start``, in the keys and in the messages about images that have no path.
    """
    errors: dict[int, str] = {}
    features = extract_features(backbone, images, errors=errors, start=start)
    return features[[position not in errors for position in range(start, start + len(images))]], errors


class FeatureCache:
    """One backbone's features, by the digest of each image file.

    The folder's name covers the weights and the preprocessing, so any change is a miss, while moved or renamed
    images still hit. Shards are only added, so an interrupted extraction goes on where it stopped.

    Args:
        backbone: It must not change while the cache is in use.
        root: The cache's place, by default :func:`cache_root`.
    """

    def __init__(self, backbone: "Backbone", root: Path | None = None) -> None:
        self.backbone, self._root = backbone, root or cache_root()
        self._shards = Shards(self._root, backbone.fingerprint(), backbone.width)
        self.folder = self._shards.folder

    def get(self, paths: Sequence[Path], *, progress: bool = False, team: Team = ALONE) -> Tensor:
        """Features ``[N, width]``, extracting those that the cache lacks. Very many come as a memory map.

        Args:
            paths: Image files. One that cannot be read is an error, before any is extracted.
            progress: Draw a bar. Otherwise progress goes to the log.
            team: Processes that all ask for the same images, and share the work. They need no common disk.
        """
        request = _Request(self.backbone, self._shards, paths, self._root)
        request.fill(team.share(range(len(paths))), progress)
        for block in request.features.split(8 * _SHARD_SIZE) if paths else ():
            team.sum_([block])
        return request.features

    def read(self, paths: Sequence[Path], errors: dict[int, str]) -> Tensor:
        """As :meth:`get`, in silence. An unreadable image's row is entered in ``errors``, and means nothing."""
        request = _Request(self.backbone, self._shards, paths, self._root, errors)
        request.fill(range(len(paths)), None)
        return request.features

    def get_readable(self, paths: Sequence[Path], *, progress: bool = False) -> tuple[list[Path], Tensor]:
        """As :meth:`get`, but an unreadable image is logged and left out."""
        errors: dict[int, str] = {}
        request = _Request(self.backbone, self._shards, paths, self._root, errors)
        request.fill(range(len(paths)), progress)
        for row in sorted(errors):
            logger.warning("%s", errors[row])
        readable = [row for row in range(len(paths)) if row not in errors]
        for at in range(0, len(readable) if errors else 0, _SHARD_SIZE):  # In place, as it may be a memory map.
            rows = readable[at : at + _SHARD_SIZE]
            request.features[at : at + len(rows)] = request.features[rows]
        return [paths[row] for row in readable], request.features[: len(readable)]


class _Request:
    """The features of ``paths`` while they are gathered. With ``errors``, an unreadable row is entered there."""

    def __init__(
        self,
        backbone: "Backbone",
        shards: Shards,
        paths: Sequence[Path],
        root: Path,
        errors: dict[int, str] | None = None,
    ) -> None:
        self.backbone, self.shards, self.paths, self.errors = backbone, shards, paths, errors
        self.root, self.features = root, zero_matrix(len(paths), backbone.width, root)
        self.waiting: dict[str, list[int]] = {}

    def fill(self, rows: Sequence[int], progress: bool | None) -> None:
        """With ``None`` as the ``progress``, it says nothing."""
        failed: dict[int, str] = {}
        digests = file_digests([self.paths[row] for row in rows], None if self.errors is None else failed)
        for place, (row, digest) in enumerate(zip(rows, digests, strict=True)):
            if digest:
                self.waiting.setdefault(digest, []).append(row)
            elif self.errors is not None:
                self.errors[row] = failed[place]
        with closing(self.shards):
            self._take_stored(list(self.waiting))
            if self.waiting:
                self._take_older()
            if not self.waiting:
                return
            shown = shown_progress("features", len(self.waiting), "image", bar=bool(progress))
            if progress is not None:
                logger.info("Images whose features are not in the cache: %s.", f"{len(self.waiting):,}")
            if self.errors is None:
                check_images([self.paths[rows[0]] for rows in self.waiting.values()])
            engine(self.backbone)  # Converting to int8 must not count towards the time that is left.
            with nullcontext(int) if progress is None else shown as advance:
                while self.waiting:
                    for keys in self._claimed_parts():
                        self._take_stored(keys)
                        lacking = [key for key in keys if key in self.waiting]
                        advance(len(keys) - len(lacking))
                        if lacking:
                            self._extract(lacking, advance)

    def _take_stored(self, keys: list[str]) -> None:
        matrix = self.features.numpy()
        for key, values in self.shards.find(keys):
            matrix[self.waiting.pop(key)] = values

    def _take_older(self) -> None:
        wanted = {key: self.paths[rows[0]] for key, rows in self.waiting.items()}
        for keys, rows in migrations.cached_features(self.root, self.shards.folder.name, self.backbone.width, wanted):
            self.shards.add(keys, rows)
            for key, row in zip(keys, rows, strict=True):
                self.features[self.waiting.pop(key, [])] = row

    def _claimed_parts(self) -> Iterator[list[str]]:
        """A shard's worth of keys at a time. Runs on the very same images share them out, and others never meet."""
        keys = list(self.waiting)
        parts = [(keys[at : at + _SHARD_SIZE], False) for at in range(0, len(keys), _SHARD_SIZE)]
        for part, is_last_resort in parts:
            lock = self.shards.folder / f".{content_digest(''.join(part).encode())}.lock"
            with ExitStack() as stack:
                try:
                    stack.enter_context(held(lock))
                except TimeoutError:
                    if not is_last_resort:
                        parts.append((part, True))
                        continue
                    logger.info("Waiting for another run that extracts the same images.")
                    with suppress(OSError):  # It may be stopped, and never finish.
                        stack.enter_context(held(lock, _SECONDS_FOR_ANOTHER_RUN))
                except OSError:  # A cache that cannot be locked only risks double work.
                    pass
                yield part
            with suppress(OSError):
                lock.unlink()

    def _extract(self, keys: list[str], advance: Callable[[int], object]) -> None:
        groups = [self.waiting.pop(key) for key in keys]
        errors: dict[int, str] = {}
        digests: dict[int, str] = {}
        paths = [self.paths[rows[0]] for rows in groups]
        features = extract_features(
            self.backbone, paths, on_batch=advance, errors=None if self.errors is None else errors, digests=digests
        )
        good = [at for at in range(len(keys)) if at not in errors]
        if good:
            self.shards.add([digests[at] for at in good], features[good])
        for at, (key, rows) in enumerate(zip(keys, groups, strict=True)):
            if at in errors or digests[at] != key:  # The file has failed or changed, so its copies stand alone.
                rows, copies = rows[:1], rows[1:]
                self.waiting |= {key: copies} if copies else {}
            if at in errors and self.errors is not None:
                self.errors[rows[0]] = errors[at]
            self.features[rows] = features[at]
