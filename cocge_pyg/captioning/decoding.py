"""Batched decoding for any captioner. A caption ends at ``EOS``, or without one after ``max_words`` words."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.captioning.captioners import Captioner
from cocge_pyg.captioning.loops import faulty_next
from cocge_pyg.captioning.tokens import EOS, UNKNOWN, token_mask

# Finite, so that a tiny vocabulary that allows no faultless caption still gives one.
FAULT_COST = 1e4


def log_likelihood(model: Captioner, features: Tensor, captions: Tensor, own_words: float = 0.0) -> Tensor:
    """``[B]``: the log-probability of ``captions [B, T]``, up to and with the first ``EOS``.

    Args:
        own_words: The chance that a fed word is the model's own sample: scheduled sampling.
    """
    # Longest first, so that a step can drop the captions that have ended by taking a slice.
    lengths, order = token_mask(captions).sum(dim=1).sort(descending=True, stable=True)
    captions, state = captions[order], model.begin(features[order])
    alive = (lengths > torch.arange(int(lengths[0]), device=lengths.device)[:, None]).sum(dim=1).tolist()
    fed, hidden = torch.full_like(lengths, model.start), []
    for place, count in enumerate(alive):
        fed, state = fed[:count], tuple(part[:count] if len(part) > count else part for part in state)
        if own_words and place:
            with torch.no_grad():
                rows = (torch.rand(count, device=fed.device) < own_words).nonzero()[:, 0]
                fed = fed.index_put((rows,), _draw(model.log_probabilities(state[0][rows])))
        state = model.step(fed, state)
        hidden.append(state[0])
        fed = captions[:, place]
    wanted = torch.cat([captions[:count, place] for place, count in enumerate(alive)])
    each = -F.nll_loss(model.log_probabilities(torch.cat(hidden)), wanted, reduction="none")
    return each.new_zeros(len(captions)).index_add(0, torch.cat([order[:count] for count in alive]), each)


def sample(model: Captioner, features: Tensor, max_words: int) -> tuple[Tensor, Tensor]:
    """Captions ``[B, max_words]`` drawn at temperature 1, and their log-probabilities ``[B]`` with a gradient."""
    return _decode(model, features, max_words, greedily=False)


@torch.no_grad()
def greedy(model: Captioner, features: Tensor, max_words: int) -> Tensor:
    return _decode(model, features, max_words, greedily=True)[0]


def _decode(model: Captioner, features: Tensor, max_words: int, greedily: bool) -> tuple[Tensor, Tensor]:
    rows, state = torch.arange(len(features), device=features.device), model.begin(features)
    captions, totals = rows.new_full((len(rows), max_words), EOS), features.new_zeros(len(rows))
    tokens = torch.full_like(rows, model.start)
    for place in range(max_words):
        state = model.step(tokens, state)
        chances = model.log_probabilities(state[0])
        tokens = chances.argmax(dim=1) if greedily else _draw(chances.detach())
        captions[rows, place] = tokens
        totals = totals.index_add(0, rows, -F.nll_loss(chances, tokens, reduction="none"))
        going = (tokens != EOS).nonzero()[:, 0]
        if len(going) == 0:
            break
        if len(going) < len(rows):
            rows, tokens, state = rows[going], tokens[going], tuple(part.index_select(0, going) for part in state)
    return captions, totals


def _draw(log_probabilities: Tensor) -> Tensor:
    """One random number a row, where ``multinomial`` takes one a word."""
    cumulative = log_probabilities.exp().cumsum(dim=1)
    point = torch.rand_like(cumulative[:, -1:]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, point, right=True)[:, 0].clamp(max=cumulative.shape[1] - 1)


@torch.no_grad()
def beam_search(
    model: Captioner,
    features: Tensor,
    max_words: int,
    width: int,
    *,
    keep: int = 1,
    readable: bool = False,
    is_open: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The ``keep`` best finished captions ``[B, keep, max_words]``, and their summed log-probabilities ``[B, keep]``.

    Where fewer finish, the other scores are -inf. ``readable`` rules out ``UNKNOWN`` and the empty caption.
    With ``is_open [V]``, a repeated trigram and an end on one of those words each cost ``FAULT_COST``.
    """
    images, device = len(features), features.device
    state, scores = model.begin(features), features.new_zeros(images, 1)
    tokens = torch.full((images,), model.start, device=device)
    prefixes = tokens.new_full((images, 1, max_words), EOS)
    best, best_scores = prefixes.repeat(1, keep, 1), scores.new_full((images, keep), -math.inf)
    image = torch.arange(images, device=device)[:, None]
    for place in range(max_words):
        state = model.step(tokens.flatten(), state)
        chances = model.log_probabilities(state[0])
        if readable:
            chances[:, [UNKNOWN] if place else [UNKNOWN, EOS]] = -math.inf
        if is_open is not None:
            chances -= FAULT_COST * faulty_next(prefixes.flatten(0, 1)[:, :place], is_open, place == max_words - 1)
        beams, size = scores.shape[1], chances.shape[1]
        scores, chosen = (
            (scores[..., None] + chances.view(images, beams, size)).flatten(1).topk(min(width, beams * size))
        )
        parents, tokens = chosen // size, chosen % size
        prefixes = prefixes[image, parents]
        prefixes[..., place] = tokens
        state = tuple(part.index_select(0, (image * beams + parents).flatten()) for part in state)
        ended = (tokens == EOS) | (place == max_words - 1)
        best_scores, kept = torch.cat([best_scores, scores.masked_fill(~ended, -math.inf)], dim=1).topk(keep)
        best, scores = torch.cat([best, prefixes], dim=1)[image, kept], scores.masked_fill(ended, -math.inf)
        if (scores <= best_scores[:, -1:]).all():  # A prefix's score only falls.
            break
    return best, best_scores
