"""Stream word2vec, GloVe and fastText files, keeping only the wanted words."""

import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, cast

import numpy as np

from cocge_pyg.data.text import clean_name, sniff_encoding
from cocge_pyg.data.words.fasttext import is_fasttext_model, read_fasttext_model
from cocge_pyg.errors import CocgeError, reason

Table = dict[str, np.ndarray]

_HEADER = re.compile(r"\s*(\d{1,12})\s+(\d{1,6})\s*")
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_MAX_WORD_BYTES = 4096


def read_vectors(path: Path, wanted: Collection[str]) -> Table:
    """The vectors of those ``wanted`` words that the file has. Its content tells the format; it may be gzipped."""
    try:
        with path.open("rb") as raw:
            file = cast(IO[bytes], gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw)
            head = file.read(8192)
            file.seek(0)
            if is_fasttext_model(head):
                if file is not raw:
                    raise CocgeError(f"{path}: a fastText model cannot be read while compressed. Run gunzip on it.")
                return read_fasttext_model(path, wanted)
            vectors: Table = {}
            entries = (
                _binary(file, path, wanted) if _is_binary(head) else _text(file, sniff_encoding(head), path, wanted)
            )
            for word, vector in entries:
                vectors.setdefault(word, vector)
            return vectors
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise CocgeError(f"{path}: cannot read word vectors ({reason(error)}). Check the path and the file.") from error


def _is_binary(head: bytes) -> bool:
    first, _, rest = head.partition(b"\n")
    header = re.fullmatch(_HEADER.pattern.encode(), first)
    if not header:
        return False
    values = rest.partition(b" ")[2][: 4 * int(header[2])].partition(b"\n")[0]
    # Raw floats nearly always hold a control byte; the second test catches a very short file.
    return bool(_CONTROL_BYTES.search(rest)) or (bool(values) and not values.replace(b"\xc2\xa0", b"").isascii())


def _binary(file: IO[bytes], path: Path, wanted: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    count, width = map(int, file.readline().split())
    size, buffer, at = 4 * width, b"", 0
    for entry in range(1, count + 1):
        if len(buffer) - at < size + _MAX_WORD_BYTES:
            buffer, at = buffer[at:] + file.read(2**22 + size), 0
        end = buffer.find(b" ", at)
        if end < 0 or end + 1 + size > len(buffer):
            raise CocgeError(f"{path}: it ends at entry {entry} of {count}. Download it again.")
        word = clean_name(buffer[at:end].decode(errors="replace"))
        at = end + 1 + size
        if word in wanted:
            yield word, _finite(np.frombuffer(buffer, "<f4", width, end + 1).copy(), f"{path}, entry {entry}")


def _text(file: IO[bytes], encoding: str, path: Path, wanted: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    first_words = {word.split()[0] for word in wanted if word.split()}
    width = None
    # A byte that is not UTF-8 survives as a surrogate, for _name to read as Windows-1252.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "strict"
    with io.TextIOWrapper(file, encoding, errors) as lines:
        for number, line in enumerate(lines, start=1):
            start = line.split(maxsplit=1)
            if not start:
                continue
            if width is None:
                if header := _HEADER.fullmatch(line):
                    width = int(header[2])
                    continue
                width = _trailing_numbers(line.split()[1:])
                if width == 0:
                    if start[0].startswith("#"):
                        width = None
                        continue
                    raise CocgeError(
                        f"{path}, line {number}: no numbers follow the word. Give a word2vec, GloVe or fastText file."
                    )
            if _name(start[0]) not in first_words:
                continue
            fields, where = line.split(), f"{path}, line {number}"
            found = _trailing_numbers(fields[1:])
            word = _name(" ".join(fields[:-width]))
            # Surplus numbers may end a name, as in "size 10", if that name is wanted.
            if found < width or (found > width and word not in wanted and _name(" ".join(fields[:-found])) in wanted):
                raise CocgeError(
                    f"{where}: expected {width} numbers after {_name(fields[0])!r}, found {found}. "
                    "Write them with decimal points and spaces between them."
                )
            if word in wanted:
                yield word, _finite(np.array([float(field) for field in fields[-width:]]), where)


def _name(text: str) -> str:
    if text.isascii():
        return text
    return clean_name(
        re.sub("[\udc80-\udcff]", lambda byte: bytes([ord(byte[0]) & 255]).decode("cp1252", "replace"), text)
    )


def _trailing_numbers(fields: list[str]) -> int:
    for count, field in enumerate(reversed(fields)):
        try:
            float(field)
        except ValueError:
            return count
    return len(fields)


def _finite(vector: np.ndarray, where: str) -> np.ndarray:
    if not (np.abs(vector) <= np.finfo(np.float32).max).all():
        raise CocgeError(f"{where}: the vector has a NaN or infinite value. Replace it.")
    return vector.astype(np.float32)
