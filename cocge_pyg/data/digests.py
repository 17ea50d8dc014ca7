"""What identifies an image file, whatever its name and place."""

import hashlib
import time
from functools import lru_cache
from pathlib import Path

from cocge_pyg.errors import CocgeError

# A file that changed less than a tick of its file system's clock ago could change again and keep its times.
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000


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


def digest_number(digest: str) -> int:
    """Its first 60 bits, which fit a tensor."""
    return int(digest[:15], 16)


@lru_cache(maxsize=2**21)
def _remembered(path: str, stamp: int) -> str:
    return content_digest(Path(path).read_bytes())
