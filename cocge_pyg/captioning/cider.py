"""CIDEr-D (Vedantam, Zitnick and Parikh, CVPR 2015) on rows of token ids, with no loop over captions."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.captioning.tokens import token_mask, word_mask
from cocge_pyg.errors import CocgeError

_ORDERS, _SIGMA = 4, 6.0
_WORD_BITS = 31
_CAPTIONS_AT_ONCE = 512


class CiderD:
    """Scores captions against a corpus' references, with that corpus' document frequencies.

    Args:
        references: ``[M, T]`` token ids, padded with 0, image after image.
        counts: How many of those each image has.
        count_end: Count the first 0 as a word. A reward needs that, or captions learn to stop in mid-phrase.
    """

    def __init__(self, references: Tensor, counts: Sequence[int], *, count_end: bool = False) -> None:
        if min(counts, default=0) < 1 or sum(counts) != len(references):
            raise CocgeError(f"The counts must share out all {len(references)} references. Give each image some.")
        self._mask = token_mask if count_end else word_mask
        self._counts = torch.tensor(counts)
        self._starts = self._counts.cumsum(0) - self._counts
        self._log_images = math.log(len(counts))
        references = references.cpu().long()
        present = self._mask(references)
        self._references, self._lengths = references.masked_fill(~present, -1).int(), present.sum(dim=1)
        image_of = torch.arange(len(counts)).repeat_interleave(self._counts)
        # An n-gram's key is the row of its first n - 1 words in the last table, and then its last word.
        self._keys: list[Tensor] = []
        self._weights: list[Tensor] = []
        norms, prefixes = [], torch.zeros_like(references)
        for order in range(_ORDERS):
            rows, places = present[:, order:].nonzero(as_tuple=True)
            keys, grams = (prefixes[rows, places] << _WORD_BITS | references[rows, places + order]).unique(True, True)
            prefixes[rows, places] = grams
            size = max(1, len(keys))
            images = torch.bincount((image_of[rows] * size + grams).unique() % size, minlength=len(keys))
            weights = self._log_images - images.double().log()
            cells, repeats = (rows * size + grams).unique(return_counts=True)
            squares = (repeats * weights[cells % size]).square()
            norms.append(squares.new_zeros(len(references)).index_add_(0, cells // size, squares).sqrt())
            # A last row stands for every n-gram that no reference has.
            self._keys.append(torch.cat([keys, keys.new_tensor([torch.iinfo(torch.long).max])]))
            self._weights.append(F.pad(weights, (0, 1), value=self._log_images))
        self._norms = torch.stack(norms)

    def __call__(self, captions: Tensor, images: Tensor) -> Tensor:
        """Token ids ``[B, T]`` and their images' numbers ``[B]`` -> float64 scores ``[B]``, from 0 to 10."""
        parts = zip(captions.cpu().long().split(_CAPTIONS_AT_ONCE), images.cpu().split(_CAPTIONS_AT_ONCE), strict=True)
        return torch.cat([self._score(*part) for part in parts]).to(captions.device)

    def _score(self, captions: Tensor, images: Tensor) -> Tensor:
        present, counts = self._mask(captions), self._counts[images]
        owner = torch.arange(len(captions)).repeat_interleave(counts)
        rows = torch.arange(len(owner)) + (self._starts[images] - counts.cumsum(0) + counts)[owner]
        lengths = self._lengths[rows]
        # Places come first and captions last, so that shifts and sums run over whole rows of memory.
        words = captions.masked_fill(~present, -2).T.int().contiguous()
        references = self._references[rows, : int(lengths.max())].T.contiguous()
        in_itself = _occurrences(words, words)
        in_reference = _occurrences(words[:, owner], references)
        total, prefixes = torch.zeros(len(rows), dtype=torch.float64), torch.zeros_like(captions.T)
        for order in range(min(_ORDERS, len(words))):
            keys = (prefixes[: len(words) - order] << _WORD_BITS | captions.T[order:]).contiguous()
            table = self._keys[order]
            found = torch.searchsorted(table, keys)
            prefixes = found.where(table[found] == keys, len(table) - 1)
            squared = self._weights[order][prefixes].square() * present.T[order:]
            own, theirs = in_itself[order], in_reference[order]
            # An n-gram that the caption has c times is met at c places, so each place adds a c-th.
            clipped = own[:, owner].minimum(theirs) * theirs
            overlap = ((squared / own.clamp(min=1))[:, owner] * clipped).sum(dim=0)
            norms = (squared * own).sum(dim=0).sqrt()[owner] * self._norms[order, rows]
            total += overlap / norms.masked_fill(norms == 0, 1)
        total *= (-(present.sum(dim=1)[owner] - lengths).double().square() / (2 * _SIGMA**2)).exp()
        return total.new_zeros(len(captions)).index_add_(0, owner, total) * (10 / _ORDERS) / counts


def _occurrences(words: Tensor, texts: Tensor) -> list[Tensor]:
    """``[T, B]``, ``[L, B]`` -> for each n, ``[T - n + 1, B]``: how often the text has the n-gram that starts there."""
    same_word = same = words[:, None] == texts
    counts = []
    for order in range(_ORDERS):
        if order:
            same = same[:-1, :-1] & same_word[order:, order:]
        counts.append(same.sum(dim=1, dtype=torch.int32))
    return counts
