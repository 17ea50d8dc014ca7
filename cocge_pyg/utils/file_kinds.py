"""Say what a file really is, when it is not what was asked for."""

import re
from collections.abc import Collection
from pathlib import Path

_HEAD = 1024
_OTHER_FILE = "Check the command and the path."
_KINDS = {
    "a Git LFS pointer": (rb"version https://git-lfs", "Fetch the file itself with `git lfs pull`."),
    "a web page": (
        rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*|<!--.*?-->\s*)?<(!doctype html|html|head|body)\b[^>]*>\s*\S",
        "Download the file again, from its direct link.",
    ),
    "a photo": (
        rb"(?s)\xff\xd8\xff[\xc0-\xfe]|\x89PNG\r\n|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(hei[cx]|mif1|avif)",
        _OTHER_FILE,
    ),
    "a PDF document": (rb"%PDF-", _OTHER_FILE),
    "a zip archive": (rb"PK\x03\x04", _OTHER_FILE),
}


def wrong_kind(
    source: str | Path, expected: str, content: bytes | None = None, *, accept: Collection[str] = ()
) -> str | None:
    """The message for a file that is plainly something else, or ``None``. Ask it once reading has failed.

    Args:
        source: The file, which the message names.
        expected: What it should have been, with the article, such as ``"a table"``.
        content: The file's first bytes. They are read from ``source`` if they are not given.
        accept: The kinds that the expected file may have, such as ``"a zip archive"`` or ``"a photo"``.

    >>> wrong_kind("labels.csv", "a table", b"%PDF-1.7")
    'labels.csv is a PDF document, not a table. Check the command and the path.'
    """
    if content is None:
        try:
            with Path(source).open("rb") as file:
                content = file.read(_HEAD)
        except OSError:
            return None
    for kind, (signature, cure) in _KINDS.items():
        if kind not in accept and re.match(signature, content[:_HEAD]):
            return f"{source} is {kind}, not {expected}. {cure}"
    return None


def is_our_page(path: Path, command: str) -> bool:
    """Whether the ``command`` wrote this HTML file. Every release has ended the title in the same way."""
    return path.is_file() and f": cocge {command}</title>".encode() in path.read_bytes()
