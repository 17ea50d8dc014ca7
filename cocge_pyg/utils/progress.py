"""Progress of long work: a bar on a terminal, and otherwise a line in the log now and then."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 20.0

_Batch = TypeVar("_Batch")


@contextmanager
def shown_progress(
    name: str, total: int, unit: str, *, bar: bool, leave: bool = True
) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with the number of units that have just been done."""
    if bar:
        with tqdm(desc=name, total=total, unit=unit, leave=leave) as drawn:
            yield drawn.update
        return
    done, started = 0, time.monotonic()
    last_line = started

    def advance(units: int) -> None:
        nonlocal done, last_line
        done += units
        if done and (now := time.monotonic()) - last_line >= SECONDS_BETWEEN_LINES:
            left = tqdm.format_interval((now - started) * max(total - done, 0) / done)
            logger.info("%s: %s of %s %ss, about %s left", name, f"{done:,}", f"{total:,}", unit, left)
            last_line = now

    yield advance


def shown_steps(batches: Iterable[_Batch], name: str, total: int, *, bar: bool) -> Iterator[_Batch]:
    """An epoch's batches. Its bar makes way for the epoch's figures."""
    with shown_progress(name, total, "step", bar=bar, leave=False) as advance:
        for batch in batches:
            yield batch
            advance(1)
