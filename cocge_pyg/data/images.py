"""Decode photos as a viewer shows them, and turn them into batches."""

import base64
import io
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from cocge_pyg.data.appearance import as_shown
from cocge_pyg.data.decoding import from_array, open_encoded
from cocge_pyg.data.digests import content_digest
from cocge_pyg.data.views import Preprocessing
from cocge_pyg.errors import CocgeError, listing, reason
from cocge_pyg.utils.file_kinds import wrong_kind

ImageSource: TypeAlias = str | Path | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray | Tensor

MAX_PIXELS = 80_000_000
_BATCHES_AHEAD = 2
_SKETCH_SIDE = 128
_SUFFIXES = (".jpg", ".png", ".webp", ".jpeg", ".jfif", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".heic", ".heif")
# A caller may give one open file, or one Pillow image that has not been read yet, several times.
_CALLERS_OBJECTS = threading.Lock()


def load_image(source: ImageSource, name: str | None = None, *, sketch: bool = False) -> Image.Image:
    """An upright 8-bit sRGB image. Transparency is laid on white; an animation gives its first frame.

    Args:
        source: A path, a file's bytes, a file opened in binary mode, a Pillow image, or an array or tensor of pixels.
        name: What errors call the image. By default it is the path.
        sketch: Decode a JPEG at down to an eighth of its size, which is quicker and finds the same faults.
    """
    source = Path(source) if isinstance(source, str | os.PathLike) else source
    name = name or (str(source) if isinstance(source, Path) else "The input")
    try:
        if hasattr(source, "read"):
            source = _content(source)
        return _decoded(source, sketch)
    except CocgeError as error:
        raise CocgeError(f"{name}: {error}") from error
    except Image.DecompressionBombError as error:
        raise CocgeError(f"{name}: the image has more than {MAX_PIXELS:,} pixels. Scale it down.") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise _unreadable(name, error) from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Decoders raise many unrelated types.
        content = None if isinstance(source, Path) else source if isinstance(source, bytes) else b""
        other = wrong_kind(name, "an image", content, accept=["a photo"])
        cause = "unknown format" if isinstance(error, UnidentifiedImageError) else reason(error)
        raise CocgeError(other or f"{name}: the image is corrupt ({cause}). Replace it, or leave it out.") from error


def _content(file: Any) -> bytes:
    """All of an open file, which is left where it stood."""
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise CocgeError("the file is closed, or open as text. Open it with the mode 'rb'.")
    with _CALLERS_OBJECTS:
        if not (hasattr(file, "seekable") and file.seekable()):
            return bytes(file.read())
        place = file.tell()
        file.seek(0)
        content = file.read()
        file.seek(place)
        return bytes(content)


def _decoded(source: object, sketch: bool) -> Image.Image:
    if isinstance(source, Path | bytes | bytearray | memoryview):
        with (
            source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
            open_encoded(file, MAX_PIXELS) as image,
        ):
            return as_shown(_loaded(image, sketch))
    if isinstance(source, np.ndarray | Tensor):
        return as_shown(_loaded(from_array(source)))
    if isinstance(source, Image.Image):
        with _CALLERS_OBJECTS:
            return as_shown(_loaded(source))
    raise CocgeError(
        f"a value of type {type(source).__name__} is no image. "
        "Give a path, bytes, an open file, a PIL image, an array or a tensor."
    )


def _loaded(image: Image.Image, sketch: bool = False) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not image.width * image.height:
        raise CocgeError("the image has no pixels. Leave it out.")
    if sketch and image.format in ("JPEG", "MPO"):
        image.draft(None, (_SKETCH_SIDE, _SKETCH_SIDE))
    image.load()
    return image


def _unreadable(name: object, error: OSError) -> CocgeError:
    if isinstance(error, FileNotFoundError):
        return CocgeError(f"{name}: the image is missing. Restore it, or leave it out.")
    return CocgeError(f"{name}: cannot read the image ({error.strerror}). Check the path and its permissions.")


def thumbnail(path: Path, side: int = 160) -> str:
    """A data URL of the image with at most ``side`` pixels a side, for a page that holds its own pictures."""
    image = load_image(path)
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
            load_image(path, sketch=True)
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
            return _content(item)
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

    def load(source: ImageSource, position: int) -> Image.Image:
        if not isinstance(source, str | os.PathLike):
            return load_image(source, f"images[{position}]")
        if digests is None:
            return load_image(source)
        try:
            content = Path(source).read_bytes()
        except OSError as error:
            raise _unreadable(source, error) from error
        digests[position] = content_digest(content)
        return load_image(content, str(source))

    def decode(source: ImageSource, seed: int | None, position: int) -> np.ndarray:
        try:
            image = load(source, position)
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
