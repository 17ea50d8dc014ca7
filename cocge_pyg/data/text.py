"""Read text files as people save them."""

import logging
import re
import unicodedata
from pathlib import Path

import chardet

from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.file_kinds import wrong_kind

logger = logging.getLogger(__name__)

# What editors and spreadsheets write. Given more code pages, a detector misreads files with few accents.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")


def encoding_of(content: bytes) -> str:
    """The codec's name, in lower case."""
    found = chardet.detect(content, max_bytes=len(content) or 1, include_encodings=_ENCODINGS)
    return (found["encoding"] or "utf-8").lower()


def read_text(path: Path) -> str:
    """The text, with ``\\n`` between lines, whatever its encoding and line ends."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CocgeError(f"{path}: cannot read it ({error.strerror}). Check the path.") from error
    if other_kind := wrong_kind(path, "the text that is needed here", content):
        raise CocgeError(other_kind)
    encoding = encoding_of(content)
    try:
        text = re.sub(r"\r*\n|\r", "\n", content.decode(encoding))
    except UnicodeDecodeError as error:
        raise _not_text(path, content.count(b"\n", 0, error.start) + 1) from error
    if "\0" in text:
        raise _not_text(path, text.count("\n", 0, text.index("\0")) + 1)
    if not encoding.startswith("utf") and not text.isascii():
        logger.warning("%s is not UTF-8, so it is read as Windows-1252. If names look wrong, save it as UTF-8.", path)
    return _INVISIBLE.sub("", text)


def _not_text(path: Path, line: int) -> CocgeError:
    return CocgeError(f"{path}, line {line}: this is not text. Save the file as UTF-8.")


def clean_name(name: str) -> str:
    """One spelling for names that look the same: composed accents, single plain spaces, nothing invisible."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", name)).split())
