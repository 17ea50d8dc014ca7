"""Stream word2vec, GloVe and fastText files, keeping only the wanted words."""

import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, cast

import numpy as np

from cocge_pyg.data.text import clean_name, encoding_of
from cocge_pyg.data.words.fasttext import is_fasttext_model, read_fasttext_model
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.utils.file_kinds import wrong_kind

Table = dict[str, np.ndarray]

_HEADER = re.compile(r"\s*(\d{1,12})\s+(\d{1,6})\s*")
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_MAX_WORD_BYTES = 4096
_CONCEPTNET_ENGLISH = "/c/en/"


def read_vectors(path: Path, wanted: Collection[str]) -> Table:
    """The vectors of those ``wanted`` words that the file has. Its content tells the format; it may be gzipped."""
    try:
        with path.open("rb") as raw:
            file = cast(IO[bytes], gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw)
            head = file.read(8192)
            file.seek(0)
            if other_kind := wrong_kind(path, "a file of word vectors", head):
                raise CocgeError(other_kind + " Unpack it, and give the file inside." * head.startswith(b"PK"))
            if is_fasttext_model(head):
                if file is not raw:
                    raise CocgeError(f"{path}: a fastText model cannot be read while compressed. Run gunzip on it.")
                return read_fasttext_model(path, wanted)
            entries = _binary(file, path, wanted) if _is_binary(head) else _text(file, encoding_of(head), path, wanted)
            exact: Table = {}
            alike: Table = {}
            for token, vector in entries:
                # Crawled vocabularies have "red" and also "red" with an invisible character; the plain one is meant.
                name = _name(token)
                (exact if token.removeprefix(_CONCEPTNET_ENGLISH) == name else alike).setdefault(name, vector)
            return alike | exact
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
        token = buffer[at:end].decode(errors="replace").strip("\r\n")
        at = end + 1 + size
        if _name(token) in wanted:
            yield token, _finite(np.frombuffer(buffer, "<f4", width, end + 1).copy(), f"{path}, entry {entry}")


def _text(file: IO[bytes], encoding: str, path: Path, wanted: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    first_words = {word.split()[0] for word in wanted if word.split()}
    width = None
    # The head cannot speak for gigabytes, and word2vec cuts tokens in mid-character: such bytes are kept for _name.
    is_wide = encoding.startswith(("utf-16", "utf-32"))
    with io.TextIOWrapper(file, *((encoding, "strict") if is_wide else ("utf-8-sig", "surrogateescape"))) as lines:
        for number, line in enumerate(lines, start=1):
            start = line.split(maxsplit=1)
            if not start:
                continue
            if width is None:
                if header := _HEADER.fullmatch(line):
                    width = int(header[2])
                    continue
                width = max(_trailing_numbers(fields[1:]) for fields in (line.split(), _fields(line, 1)))
                if width == 0:
                    if start[0].startswith("#"):
                        width = None
                        continue
                    raise CocgeError(
                        f"{path}, line {number}: no numbers follow the word. Give a word2vec, GloVe or fastText file."
                    )
            if _name(start[0]) not in first_words:
                continue
            fields, where = _fields(line, width), f"{path}, line {number}"
            found = _trailing_numbers(fields[1:])
            token = " ".join(fields[:-width])
            word = _name(token)
            # Surplus numbers may end a name, as in "size 10", if that name is wanted.
            if found < width or (found > width and word not in wanted and _name(" ".join(fields[:-found])) in wanted):
                raise CocgeError(
                    f"{where}: expected {width} numbers after {_name(fields[0])!r}, found {found}. "
                    "Write them with decimal points and spaces between them."
                )
            if word in wanted:
                yield token, _finite(np.array([float(field) for field in fields[-width:]]), where)


def _fields(line: str, width: int) -> list[str]:
    """A no-break space belongs to the token, as in GloVe's and fastText's own files, unless numbers then go missing."""
    fields = re.findall(r"[^ \t\r\n]+", line)
    return fields if _trailing_numbers(fields[1:]) >= width else line.split()


def _name(token: str) -> str:
    token = token.removeprefix(_CONCEPTNET_ENGLISH)
    if token.isascii():
        return token
    if re.search("[\udc80-\udcff]", token):
        content = token.encode(errors="surrogateescape")
        token = content.decode(encoding_of(content), "replace")
    return clean_name(token)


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
