"""Results go to standard output; progress and logs go to standard error.

Labels and file names may hold terminal codes, so everything that is printed goes through this module.
"""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from cocge_pyg.errors import CocgeError

logger = logging.getLogger(__name__)

# Control characters but for the line feed, and the marks that reverse the direction of what follows.
_TERMINAL_CODES = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class _Answer(Protocol):
    @property
    def error(self) -> str | None: ...


A = TypeVar("A", bound=_Answer)


def printable(text: str) -> str:
    """The text with its control characters spelt out, so that a terminal shows them and does not obey them."""
    return _TERMINAL_CODES.sub(lambda code: code[0].encode("unicode_escape").decode(), text)


def one_line(name: object) -> str:
    """As :func:`printable`, for a name that must not start a line of its own either."""
    return printable(str(name)).replace("\n", "\\n")


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def log_handler() -> logging.Handler:
    """A handler that writes log messages to standard error, as printable text."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PrintableFormatter())
    return handler


def prepare_streams() -> None:
    """Redirected output is UTF-8 on every system, and a name that a terminal cannot show does not end the command."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def show_error(message: str) -> None:
    print("error:", printable(message.replace("\n", " ")), file=sys.stderr)


def show_answers(
    answers: Iterable[A], as_text: Callable[[Iterator[A]], Iterable[str]], *, as_csv: bool = False
) -> None:
    """Print each image's answer as it comes. It is an error only if no image can be read."""
    any_read = False

    def reported() -> Iterator[A]:
        nonlocal any_read
        for answer in answers:
            if answer.error:
                logger.warning("%s", answer.error)
            else:
                any_read = True
            yield answer

    sys.stdout.writelines(map(_csv_for_stdout if as_csv else printable, as_text(reported())))
    if not any_read:
        raise CocgeError("None of the images can be read. Give other files.")


def json_list(records: Iterable[object]) -> Iterator[str]:
    yield "["
    for index, record in enumerate(records):
        yield "," * (index > 0) + "\n" + json.dumps(record)
    yield "\n]\n"


def show(text: str) -> None:
    """Print once for the whole job, also under ``torchrun``."""
    if os.environ.get("RANK", "0") == "0":
        print(printable(text))


def show_csv(text: str) -> None:
    """Print the result of ``csv_text``, once for the whole job."""
    if os.environ.get("RANK", "0") == "0":
        sys.stdout.write(_csv_for_stdout(text))


def _csv_for_stdout(text: str) -> str:
    """A program that reads the table needs the names as they are."""
    return printable(text) if sys.stdout.isatty() else text


def show_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    show("\n".join("  ".join(map(str.rjust, row, widths)) for row in cells))


def wants_progress() -> bool:
    return sys.stderr.isatty()
