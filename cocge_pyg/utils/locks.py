"""Locks that the system frees when their process is killed."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock


@contextmanager
def held(path: Path, seconds: float = 0) -> Iterator[None]:
    """Raises ``TimeoutError`` if another process still holds it after that long.

    A file system without ``flock`` goes unlocked, since a marker file would outlive a killed job.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=seconds, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        yield
