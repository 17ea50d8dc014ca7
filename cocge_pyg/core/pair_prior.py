"""How likely each pair is before any image is seen."""

import math

import torch
from torch import Tensor

from cocge_pyg.core.label_sets import true_pairs
from cocge_pyg.core.links import log_odds_of
from cocge_pyg.core.space import CompositionSpace

# Even where every training pair is common, an unseen one must be able to win.
_LEAST_SHARE, _MOST_SHARE = 0.02, 0.9
# An object's text matches photos more sharply than a state's, so a new one can have more without displacing others.
_NEW_NAMES_SHARE, _NEW_OBJECTS_SHARE = 0.03, 0.1
_LEAST_HEADROOM = math.log(9)
_GAMMA_SHAPES, _LISTED_SHAPE = [2.0**power for power in range(-5, 7)], 0.25


def bounded_share(share: float) -> float:
    return min(max(share, _LEAST_SHARE), _MOST_SHARE)


def estimate_unseen_share(counts: Tensor) -> float:
    """Good and Turing's estimate, from the seen pairs' ``counts [K]``: the share of images whose pair occurs once.

    Had such an image been left out of training, it would have been one of an unseen pair.
    """
    return bounded_share(int((counts == 1).sum()) / int(counts.sum()) if counts.any() else 1)


def unseen_share_of(space: CompositionSpace, labels: Tensor, listed: Tensor) -> float:
    """The same from the training labels. An image counts if none of its true pairs recurs or is ``listed`` anyway."""
    rows, ids = true_pairs(space, labels)
    _, places, counts = ids.unique(return_inverse=True, return_counts=True)
    whole, recurring = len(rows.unique()), len(rows[(counts[places] > 1) | torch.isin(ids, listed)].unique())
    return bounded_share((whole - recurring) / whole if whole else 1)


def log_pair_prior(space: CompositionSpace, counts: Tensor, rho: Tensor, *, independent: bool = False) -> Tensor:
    """``[S, O]`` log probabilities, from the seen pairs' ``counts [K]`` and the feasibility ``rho [S, O]``.

    The unseen pairs divide their estimated share by their feasibility. Each seen pair gives up the same part of an
    image to pay for it, which leaves a pair that occurred once with much less than one image's worth.

    Link prediction knows how common each name is. Where rho is not from it, ``independent`` also makes an unseen pair
    as likely as the product of its two names' shares.
    """
    counts = counts.clamp(min=1)
    share = estimate_unseen_share(counts)
    once, twice = (int((counts == times).sum()) for times in (1, 2))
    kept = counts - min(once / max(1, once + 2 * twice), 0.9)
    seen = (kept * ((1 - share) / kept.sum())).log()
    average = math.log(share / max(1, space.grid_size - len(counts)))
    # A feasibility near 1 means "as plausible as a seen pair", and must not drown all others.
    most = max(math.log((1 - share) / max(1, len(counts))), average + _LEAST_HEADROOM)
    unseen, seen_ids = log_odds_of(rho).flatten().add_(average).clamp_(max=most), space.seen_ids.to(rho.device)
    if independent and len(counts) < space.grid_size:
        by_state, by_object = (
            _log_counts(names, counts.to(rho), size)
            for names, size in zip(space.factorize(seen_ids), space.shape, strict=True)
        )
        product = (by_state[:, None] + by_object).flatten().index_fill_(0, seen_ids, -math.inf)
        unseen += product.sub_(product.logsumexp(dim=0) - math.log(space.grid_size - len(counts)))
    return unseen.index_copy_(0, seen_ids, seen.to(unseen)).view(space.shape)


def smoothed_log_prior(
    space: CompositionSpace, counts: Tensor, rho: Tensor, sides: tuple[int, int], *, independent: bool, is_listed: bool
) -> Tensor:
    """As :func:`log_pair_prior`, for any number of labels down to none, and for names that have no pair.

    A pair's count is taken to be Poisson around what independent names would give, times a gamma-distributed factor.
    The result is the posterior mean, so counts matter as far as they prove a dependence. Those of a user's list, with
    ``is_listed``, always do. Link prediction then divides the unseen pairs' part. ``sides`` number the two factors.
    """
    grid = rho.new_zeros(space.grid_size).index_copy_(0, space.seen_ids.to(rho.device), counts.to(rho)).view(rho.shape)
    by_state, by_object = grid.sum(dim=1), grid.sum(dim=0)
    product = _name_shares(by_state, sides[0])[:, None] * _name_shares(by_object, sides[1])
    expected, is_paired = product * grid.sum(), (by_state > 0)[:, None] & (by_object > 0)
    shape = _LISTED_SHAPE if is_listed else _gamma_shape(grid[is_paired], expected[is_paired])
    prior = (product * ((grid + shape) / (expected + shape)).where(is_paired, 1)).log_()
    is_unseen, odds = is_paired & (grid == 0), log_odds_of(rho)
    if independent and is_unseen.any():
        # Many labels seem to rule out every unseen pair, those of common names most of all. If new pairs come all the
        # same, something else than chance kept them away, and their absence says nothing about them.
        lacking = (_LEAST_SHARE - prior[is_unseen].exp().sum()).clamp(min=0)
        prior[is_unseen] = prior[is_unseen].logaddexp((lacking * product[is_unseen] / product[is_unseen].sum()).log())
    elif is_unseen.any():
        prior[is_unseen] = prior[is_unseen].logsumexp(dim=0) - is_unseen.sum().log()
        # A feasibility near 1 means "as plausible as a seen pair", and must not drown all others.
        most = prior[grid > 0].logsumexp(dim=0) - math.log(len(counts))
        odds = odds.minimum((most - prior).clamp_(min=_LEAST_HEADROOM))
    return prior + odds.where(is_unseen, 0)


def _name_shares(counts: Tensor, side: int) -> Tensor:
    """The names without a count divide half of Good and Turing's estimate, and at least an ordinary name's share."""
    total = counts.sum().clamp(min=1)
    rest = ((counts == 1).sum() / total / 2).clamp(min=_NEW_OBJECTS_SHARE if side == 1 else _NEW_NAMES_SHARE)
    return torch.where(counts > 0, counts / total, rest / (counts == 0).sum())


def _gamma_shape(counts: Tensor, expected: Tensor) -> float:
    """Twice the likeliest one, since a prior that follows the very labels that train the classifiers misleads them."""
    seen = counts[counts > 0].double()

    def likelihood(shape: float) -> float:
        of_seen = ((seen + shape).lgamma() - math.lgamma(shape) - seen * math.log(shape)).sum()
        return float(of_seen - ((counts + shape) * (expected / shape).log1p()).sum(dtype=torch.float64))

    return 2 * max(_GAMMA_SHAPES, key=likelihood)


def _log_counts(names: Tensor, counts: Tensor, size: int) -> Tensor:
    """A name that has no pair, such as one that was added after training, is taken to be an average one."""
    logs = counts.new_zeros(size).index_add_(0, names, counts).log_()
    return logs.where(logs.isfinite(), logs[logs.isfinite()].mean().nan_to_num())
