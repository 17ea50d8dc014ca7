"""Two faults of generated captions: a phrase that comes again, and an end in the middle of a phrase."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from cocge_pyg.captioning.tokens import EOS, Words

_LEAST_COUNT, _MOST_ENDINGS = 50, 0.005


def open_words(captions: Sequence[Words]) -> list[str]:
    """Common words on which people hardly ever end a caption. They are counted, so any language will do."""
    counts, endings = Counter(word for words in captions for word in words), Counter(words[-1] for words in captions)
    return sorted(word for word, n in counts.items() if n >= _LEAST_COUNT and endings[word] < _MOST_ENDINGS * n)


def repeats_a_trigram(caption: Words) -> bool:
    """Whether three words in a row come twice.

    >>> repeats_a_trigram(tuple("sitting on a man sitting on a bench".split()))
    True
    """
    trigrams = list(zip(caption, caption[1:], caption[2:], strict=False))
    return len(set(trigrams)) < len(trigrams)


def faulty_next(prefixes: Tensor, is_open: Tensor, is_last: bool) -> Tensor:
    """``[B, V]`` bool: the tokens that would make either fault after ``prefixes [B, T]``.

    Args:
        is_open: ``[V]`` bool, the :func:`open_words`.
        is_last: Whether the caption has room for no more than this token.
    """
    faulty = (is_open & is_last).repeat(len(prefixes), 1)
    if prefixes.shape[1] >= 1:
        faulty[:, EOS] = is_open[prefixes[:, -1]]
    if prefixes.shape[1] >= 3:
        trigrams = prefixes.unfold(1, 3, 1)
        rows, places = torch.nonzero((trigrams[..., :2] == prefixes[:, None, -2:]).all(dim=2), as_tuple=True)
        faulty[rows, trigrams[rows, places, 2]] = True
    return faulty
