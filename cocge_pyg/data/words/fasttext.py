"""fastText's binary models, read in place: a few words cost a few rows, where its own library loads 7 GB."""

import mmap
import struct
from collections.abc import Collection
from pathlib import Path

import numpy as np

from cocge_pyg.errors import CocgeError

_MAGIC = struct.pack("<i", 793712314)


def is_fasttext_model(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def read_fasttext_model(path: Path, wanted: Collection[str]) -> dict[str, np.ndarray]:
    """The wanted words in the model's vocabulary, each as the mean of its own row and its character n-grams' rows.

    fastText would make up a vector for any other text, which would hide a misspelt name.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        try:
            return _read(content, {word.encode(): word for word in wanted})
        except (struct.error, ValueError, OverflowError) as error:
            raise CocgeError(
                f"{path}: a damaged or quantised fastText model. Use the .vec file, or download the .bin again."
            ) from error


def _read(content: mmap.mmap, wanted: dict[bytes, str]) -> dict[str, np.ndarray]:
    buckets, shortest, longest = struct.unpack_from("<3i", content, 40)
    entries, words, _, _, pruned = struct.unpack_from("<3i2q", content, 64)
    at, own_rows = 92, {}
    for row in range(entries):
        end = content.find(b"\0", at)
        if end < 0:
            raise ValueError("the vocabulary is cut off")
        if row < words and content[at:end] in wanted:
            own_rows[wanted[content[at:end]]] = row
        at = end + 10  # The terminator, a count and a type.
    quantised, rows, width = struct.unpack_from("<?2q", content, at)
    at += 17
    if (
        quantised
        or pruned > 0
        or width < 1
        or buckets < 0
        or rows != words + buckets
        or at + 4 * rows * width > len(content)
    ):
        raise ValueError("the matrix is not whole")

    def vector(word: str) -> np.ndarray:
        grams = [words + _hash(gram) % buckets for gram in _grams(f"<{word}>", shortest, longest)] if buckets else []
        starts = [at + 4 * width * row for row in (own_rows[word], *grams)]
        mean: np.ndarray = np.mean(
            [np.frombuffer(content[start : start + 4 * width], "<f4") for start in starts], axis=0
        )
        return mean

    return {word: vector(word) for word in own_rows}


def _grams(text: str, shortest: int, longest: int) -> list[str]:
    lengths = range(max(shortest, 1), min(longest, len(text)) + 1)
    grams = [text[start : start + length] for length in lengths for start in range(len(text) - length + 1)]
    return [gram for gram in grams if gram not in ("<", ">")]


def _hash(gram: str) -> int:
    """FNV-1a over signed bytes, as the format has it."""
    value = 2166136261
    for byte in gram.encode():
        value = ((value ^ (byte if byte < 128 else byte - 256)) * 16777619) & 0xFFFFFFFF
    return value
