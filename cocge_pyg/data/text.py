"""Read text files as people save them."""

import codecs
import logging
import re
import unicodedata
from pathlib import Path

from cocge_pyg.errors import CocgeError

logger = logging.getLogger(__name__)

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]
_INVISIBLE = re.compile("[\ufeff\u200b\x1a]")


def sniff_encoding(head: bytes) -> str:
    """The Unicode encoding that a file's first bytes show."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0:64:2].count(0), head[1:64:2].count(0)
    if max(even, odd) > len(head[:64]) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def read_text(path: Path) -> str:
    """The text, with ``\\n`` between lines, whatever its encoding and line ends."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CocgeError(f"{path}: cannot read it ({error.strerror}). Check the path.") from error
    encoding = sniff_encoding(content)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        failure = CocgeError(f"{path}, line {line}: not valid {encoding} text. Save the file as UTF-8.")
        if encoding != "utf-8":
            raise failure from error
        try:
            text = content.decode("cp1252")
        except UnicodeDecodeError:
            raise failure from error
        logger.warning(
            "%s, line %d: not UTF-8, so it is read as Windows-1252. If names look wrong, save it as UTF-8.", path, line
        )
    text = re.sub(r"\r*\n|\r", "\n", text)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise CocgeError(f"{path}, line {line}: this is not text. Save the file as UTF-8 text.")
    return _INVISIBLE.sub("", text)


def clean_name(name: str) -> str:
    """One spelling for names that look the same: composed accents, single plain spaces, nothing invisible."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", name)).split())
