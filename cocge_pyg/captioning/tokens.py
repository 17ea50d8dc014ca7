"""Captions as words, and as rows of ids that are padded with ``EOS``."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.data.text import clean_name

Words = tuple[str, ...]

EOS, UNKNOWN = 0, 1
_SPECIAL = ("<end>", "<unknown>")


def split_caption(text: str) -> Words:
    """Lower-case words without punctuation. Apostrophes and hyphens stay inside a word.

    >>> split_caption("A dog's T-shirt,red!")
    ('a', "dog's", 't-shirt', 'red')
    """
    plain = clean_name(text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    kept = "".join(sign if sign in "'-" or unicodedata.category(sign)[0] in "LMN" else " " for sign in plain)
    return tuple(filter(None, (word.strip("'-") for word in kept.split())))


class Vocabulary:
    """``words`` take the ids from 2 on."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(words)
        self._ids = {word: index for index, word in enumerate(self.words, start=len(_SPECIAL))}

    @classmethod
    def counted(cls, captions: Iterable[Words], min_count: int) -> "Vocabulary":
        counts = Counter(word for caption in captions for word in caption)
        return cls(sorted(word for word, count in counts.items() if count >= min_count))

    def __len__(self) -> int:
        return len(_SPECIAL) + len(self.words)

    def with_words_of(self, captions: Iterable[Words]) -> "Vocabulary":
        """The same ids, and new ones for the other words, so that no rare word matches ``UNKNOWN`` or another."""
        return Vocabulary([*self.words, *sorted({word for caption in captions for word in caption} - self._ids.keys())])

    def encode(self, captions: Sequence[Words], length: int | None = None) -> Tensor:
        """``[N, length]``. By default the longest caption still has room for its ``EOS``."""
        length = length or max(map(len, captions), default=0) + 1
        rows = [[self._ids.get(word, UNKNOWN) for word in caption[:length]] for caption in captions]
        return torch.tensor([row + [EOS] * (length - len(row)) for row in rows], dtype=torch.long).view(-1, length)

    def mask(self, words: Iterable[str]) -> Tensor:
        """``[V]`` bool. Words that it lacks are passed over."""
        wanted = set(words)
        return torch.tensor([False] * len(_SPECIAL) + [word in wanted for word in self.words])

    def decode(self, tokens: Tensor) -> list[Words]:
        names = (*_SPECIAL, *self.words)
        counts = word_mask(tokens).sum(dim=1).tolist()
        return [tuple(names[index] for index in row[:n]) for row, n in zip(tokens.tolist(), counts, strict=True)]


def word_mask(tokens: Tensor) -> Tensor:
    """``[..., T]`` bool: the places before the first ``EOS``."""
    return (tokens == EOS).cumsum(dim=-1) == 0


def token_mask(tokens: Tensor) -> Tensor:
    """``[..., T]`` bool: the words and the first ``EOS``."""
    return F.pad(word_mask(tokens)[..., :-1], (1, 0), value=True)
