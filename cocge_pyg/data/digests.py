"""What identifies an image file, whatever its name and place."""

import hashlib
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

from cocge_pyg.errors import CocgeError

# A file that changed less than a tick of its file system's clock ago could change again and keep its times.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_FILES_AT_ONCE = 64


def content_digest(content: bytes) -> str:
    """The first 128 bits of SHA-256, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()[:32]


def file_digest(path: Path) -> str:
    """:func:`content_digest` of a file. It is read again only if its size, its times or its inode have changed."""
    try:
        status = path.stat()
        changed = max(status.st_mtime_ns, status.st_ctime_ns)
        if abs(time.time_ns() - changed) < (_FINE_TICK_NS if changed % 10_000_000 else _COARSE_TICK_NS):
            return content_digest(path.read_bytes())
        stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _remembered(str(path.absolute()), hash(stamp))
    except OSError as error:
        raise CocgeError(
            f"{path}: cannot read the image ({error.strerror}). Restore it, or remove it from the labels."
        ) from error


def file_digests(paths: Sequence[Path], errors: dict[int, str] | None = None) -> list[str]:
    """In threads. With ``errors``, a file that cannot be read is entered there by its place, and gets no digest."""

    def digest(place: int) -> str:
        try:
            return file_digest(paths[place])
        except CocgeError as error:
            if errors is None:
                raise
            errors[place] = str(error)
            return ""

    with ThreadPoolExecutor() as pool:
        parts = (range(len(paths))[at : at + _FILES_AT_ONCE] for at in range(0, len(paths), _FILES_AT_ONCE))
        return [each for part in pool.map(lambda places: list(map(digest, places)), parts) for each in part]


def digest_number(digest: str) -> int:
    """Its first 60 bits, which fit a tensor."""
    return int(digest[:15], 16)


@lru_cache(maxsize=2**21)
def _remembered(path: str, stamp: int) -> str:
    return content_digest(Path(path).read_bytes())
