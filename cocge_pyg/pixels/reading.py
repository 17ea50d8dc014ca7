"""Decode a photo in any form as a viewer shows it, or say what is wrong with it."""

import io
import os
import threading
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
from PIL import Image, UnidentifiedImageError

from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.pixels.appearance import as_shown
from cocge_pyg.pixels.decoding import from_array, open_encoded
from cocge_pyg.utils.file_kinds import wrong_kind

if TYPE_CHECKING:
    from torch import Tensor

ImageSource: TypeAlias = Union[str, Path, bytes, bytearray, memoryview, IO[bytes], Image.Image, np.ndarray, "Tensor"]

MAX_PIXELS = 80_000_000
SKETCH_SIDE = 128
# A caller may give one open file, or one Pillow image that has not been read yet, several times.
_CALLERS_OBJECTS = threading.Lock()


def load_image(source: ImageSource, name: str | None = None, *, least_side: int | None = None) -> Image.Image:
    """An upright 8-bit sRGB image. Transparency is laid on white; an animation gives its first frame.

    Args:
        source: A path, a file's bytes, a file opened in binary mode, a Pillow image, or an array or tensor of pixels.
        name: What errors call the image. By default it is the path.
        least_side: Decode a JPEG at down to an eighth of its size, while both sides keep this many pixels. That is
            quicker, and finds the same faults.
    """
    source = Path(source) if isinstance(source, str | os.PathLike) else source
    name = name or (str(source) if isinstance(source, Path) else "The input")
    try:
        if hasattr(source, "read"):
            source = content_of(source)
        return _decoded(source, least_side)
    except CocgeError as error:
        raise CocgeError(f"{name}: {error}") from error
    except Image.DecompressionBombError as error:
        raise CocgeError(f"{name}: the image has more than {MAX_PIXELS:,} pixels. Scale it down.") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise unreadable(name, error) from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Decoders raise many unrelated types.
        content = None if isinstance(source, Path) else source if isinstance(source, bytes) else b""
        other = wrong_kind(name, "an image", content, accept=["a photo"])
        cause = "unknown format" if isinstance(error, UnidentifiedImageError) else reason(error)
        raise CocgeError(other or f"{name}: the image is corrupt ({cause}). Replace it, or leave it out.") from error


def content_of(file: Any) -> bytes:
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


def _decoded(source: object, least_side: int | None) -> Image.Image:
    if isinstance(source, Path | bytes | bytearray | memoryview):
        with (
            source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
            open_encoded(file, MAX_PIXELS) as image,
        ):
            return as_shown(_loaded(image, least_side))
    if isinstance(source, np.ndarray) or hasattr(source, "is_floating_point"):
        return as_shown(_loaded(from_array(source)))
    if isinstance(source, Image.Image):
        with _CALLERS_OBJECTS:
            return as_shown(_loaded(source))
    raise CocgeError(
        f"a value of type {type(source).__name__} is no image. "
        "Give a path, bytes, an open file, a PIL image, an array or a tensor."
    )


def _loaded(image: Image.Image, least_side: int | None = None) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if not image.width * image.height:
        raise CocgeError("the image has no pixels. Leave it out.")
    if least_side and image.format in ("JPEG", "MPO"):
        image.draft(None, (least_side, least_side))
    image.load()
    return image


def unreadable(name: object, error: OSError) -> CocgeError:
    if isinstance(error, FileNotFoundError):
        return CocgeError(f"{name}: the image is missing. Restore it, or leave it out.")
    return CocgeError(f"{name}: cannot read the image ({error.strerror}). Check the path and its permissions.")
