"""Feasibility as link prediction: hide some seen pairs, and learn to find them among the empty cells."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch_geometric.data import HeteroData

from cocge_pyg.core.link_evidence import LinkEvidence, with_seen_pairs, word_graph
from cocge_pyg.core.rho import check_primitive_rows
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.errors import CocgeError

_FOLDS, _MEMBERS = 8, 4
_WIDTH, _STEPS, _RATE, _DECAY = 16, 150, 0.03, 10.0
_EMPTY_SAMPLES = 2048
_FOLD_CELLS, _BLOCK_CELLS = 2**20, 2**17
# About ten pairs for each input. With fewer, the network learns by heart which cells are empty.
_LEAST_PAIRS = 200
_LEAST_STANDARD_ERRORS = 3.0
# A feasibility of 0.5 is a pair that is nine times as likely as the average unseen one.
_LOG_ODDS_UNIT = 4.0
_MOST_FEASIBLE = 0.999


def estimate_feasibility(
    space: CompositionSpace, state_features: Tensor, object_features: Tensor, counts: Tensor | None = None
) -> Tensor:
    """How plausible each pair is, from the seen pairs and the names' word vectors alone. It needs no images.

    A seen pair gets 1. An unseen one gets 0 if it is as likely to occur as the average unseen pair, 0.5 if it is
    nine times as likely, and -0.5 if it is nine times less so. Where the seen pairs are too few to learn from, or
    what was learnt does not hold on pairs that were kept aside, every unseen pair gets 0.

    The result is the same on every call, and the call leaves torch's random state alone.

    Args:
        space: The names and the seen pairs. Any unseen pairs that it lists are not used.
        state_features: ``[S, D]`` word vectors, in the order of ``space.states``.
        object_features: ``[O, D]``, in the order of ``space.objects``.
        counts: How many training images each pair has: ``[S, O]``, ``[S * O]`` by pair id, or one for each of
            ``space.seen_ids``. The estimate then learns from the rare pairs, since unseen ones are like them.

    Returns:
        ``[S, O]``, from -1 to 1, on the device of ``state_features``.
    """
    check_primitive_rows(space, state_features, object_features)
    words = [features.detach().cpu() for features in (state_features, object_features)]
    if not all(features.isfinite().all() for features in words):
        raise CocgeError("Some word vectors hold NaN or infinity. Give finite numbers.")
    seen_counts = _seen_counts(space, counts)
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        log_odds = _log_odds(space, words[0], words[1], seen_counts)
    rho = log_odds.div_(_LOG_ODDS_UNIT).tanh_().clamp_(-_MOST_FEASIBLE, _MOST_FEASIBLE)
    return rho.flatten().index_fill_(0, space.seen_ids, 1).view(space.shape).to(state_features.device)


def feasibility_is_neutral(space: CompositionSpace, rho: Tensor) -> bool:
    """Whether there are unseen pairs and ``rho [S, O]`` is 0 for all of them, which means that nothing is known."""
    seen = int(rho.flatten()[space.seen_ids.to(rho.device)].count_nonzero())
    return len(space.seen_ids) < space.grid_size and int(rho.count_nonzero()) == seen


def log_odds_of(rho: Tensor) -> Tensor:
    """The log of how many times likelier than the average unseen pair a feasibility says that a pair is."""
    return rho.clamp(-_MOST_FEASIBLE, _MOST_FEASIBLE).atanh_().mul_(_LOG_ODDS_UNIT)


def _seen_counts(space: CompositionSpace, counts: Tensor | None) -> Tensor:
    if counts is None:
        return torch.ones(len(space.seen_ids))
    counts = torch.as_tensor(counts).detach().cpu()
    if counts.shape in (space.shape, (space.grid_size,)):
        seen = counts.flatten()[space.seen_ids]
        if counts.count_nonzero() > seen.count_nonzero():
            raise CocgeError("counts has images of pairs that are not seen. Count the training labels only.")
    elif counts.shape == space.seen_ids.shape:
        seen = counts
    else:
        raise CocgeError(
            f"counts has the shape {tuple(counts.shape)}. Give {space.shape}, or one for each of the "
            f"{len(space.seen_ids):,} seen pairs."
        )
    if not ((seen >= 0) & seen.isfinite()).all():
        raise CocgeError("counts has a negative or infinite value, or NaN. Give numbers of images.")
    return seen.float().clamp(min=1)


@dataclass(frozen=True)
class _Fold:
    """The ``evidence [H + E, D]`` for the ``hidden`` pairs, H of them, and then for a sample of the empty cells.

    ``stands_for [H + E]`` is the log of the share of all cells without an edge that each row stands for.
    """

    evidence: Tensor
    stands_for: Tensor
    hidden: int


def _log_odds(space: CompositionSpace, states: Tensor, objects: Tensor, counts: Tensor) -> Tensor:
    """``[S, O]``, whose exponential has the mean 1 over the unseen pairs."""
    log_odds, unseen = torch.zeros(space.shape), space.grid_size - len(counts)
    if len(counts) < _LEAST_PAIRS:
        return log_odds
    generator = torch.Generator().manual_seed(0)
    fold_of = torch.randperm(len(counts), generator=generator) % _FOLDS
    # An unseen pair is a rare one, so the common pairs stay in the graph.
    is_rare = torch.rand(len(counts), generator=generator) < (counts.quantile(0.25) / counts).square()
    if is_rare.sum() < _LEAST_PAIRS:
        return log_odds
    words, edge_index = word_graph(states, objects), torch.stack(space.factorize(space.seen_ids))
    made = (_fold(words, edge_index, counts, is_rare & (fold_of == fold), generator) for fold in range(_FOLDS))
    folds = [fold for fold in made if fold is not None]
    if len(folds) < _FOLDS:
        return log_odds
    ensemble = _Ensemble(folds, generator)
    if not ensemble.fit():
        return log_odds
    evidence = LinkEvidence(with_seen_pairs(words, edge_index, counts))
    for rows in _row_blocks(torch.arange(space.shape[0]), space.shape[1]):
        log_odds[rows] = ensemble(evidence(rows).flatten(1).T).mean(dim=0).view(len(rows), -1)
    flat = log_odds.view(-1).index_fill_(0, space.seen_ids, -math.inf)
    return log_odds.sub_(flat.logsumexp(dim=0) - math.log(unseen))


def _row_blocks(rows: Tensor, columns: int) -> tuple[Tensor, ...]:
    return tuple(rows.split(max(1, _BLOCK_CELLS // columns)))


def _fold(
    words: HeteroData, edge_index: Tensor, counts: Tensor, hide: Tensor, generator: torch.Generator
) -> _Fold | None:
    evidence = LinkEvidence(with_seen_pairs(words, edge_index[:, ~hide], counts[~hide]))
    by_state, by_object = evidence.states.degree, evidence.objects.degree
    # A name that has lost all its pairs is no example: every name of a space is seen.
    rows = by_state.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)[: max(1, _FOLD_CELLS // len(by_object))]]
    place = torch.full((len(by_state),), -1).index_copy_(0, rows, torch.arange(len(rows)))
    cells = place[edge_index[0]] * len(by_object) + edge_index[1]
    found = hide & (cells >= 0) & (by_object[edge_index[1]] > 0)
    if not found.any():
        return None
    # Most of the probability lies with the common names, so the sample favours them.
    chance = (by_state[rows, None] * by_object).pow(0.75).flatten().index_fill_(0, cells[cells >= 0], 0)
    if not chance.any():
        return None
    drawn = torch.multinomial(chance, _EMPTY_SAMPLES, replacement=True, generator=generator)
    wanted = torch.cat([cells[found], drawn])
    vectors, first = [], 0
    for block in _row_blocks(rows, len(by_object)):
        values = evidence(block).flatten(1)
        inside = (wanted >= first) & (wanted < first + values.shape[1])
        vectors.append((inside.nonzero()[:, 0], values[:, wanted[inside] - first].T))
        first += values.shape[1]
    places, parts = (torch.cat(part) for part in zip(*vectors, strict=True))
    hidden = int(found.sum())
    stands_for = torch.cat([torch.ones(hidden), chance.sum() / chance[drawn] / _EMPTY_SAMPLES])
    return _Fold(parts[places.argsort()], stands_for.log().log_softmax(dim=0), hidden)


class _Ensemble(nn.Module):
    """A few small networks from a cell's evidence to its log odds. Each is judged on folds that it did not learn.

    No weight is negative. The empty cells that training treats as wrong include the very pairs that we look for,
    and a free network learns to tell them from the hidden ones.
    """

    def __init__(self, folds: list[_Fold], generator: torch.Generator) -> None:
        super().__init__()
        self.evidence = pad_sequence([fold.evidence for fold in folds], batch_first=True)
        self.stands_for = pad_sequence([fold.stands_for for fold in folds], batch_first=True, padding_value=-math.inf)
        self.is_hidden = pad_sequence([torch.ones(fold.hidden) for fold in folds], batch_first=True)
        self.deviation, self.mean = torch.std_mean(torch.cat([fold.evidence for fold in folds]), dim=0)
        self.deviation = self.deviation.clamp(min=1e-3)
        inputs = len(self.mean)
        self.linear = nn.Parameter(torch.zeros(inputs, _MEMBERS))
        self.first = nn.Parameter(
            torch.randn(inputs, _MEMBERS * _WIDTH, generator=generator).abs() / math.sqrt(4 * inputs)
        )
        self.offset = nn.Parameter(torch.randn(_MEMBERS * _WIDTH, generator=generator))
        self.second = nn.Parameter(torch.full((_MEMBERS, _WIDTH), 0.05))

    def forward(self, evidence: Tensor) -> Tensor:
        """``[N, D]`` -> ``[members, N]``."""
        inputs = (evidence - self.mean) / self.deviation
        units = torch.tanh(torch.addmm(self.offset, inputs, self.first))
        log_odds: Tensor = inputs @ self.linear + units @ torch.block_diag(*self.second).T
        return log_odds.T

    def fit(self) -> bool:
        """Train, and say whether the hidden pairs were found more often than by chance."""
        judged = (torch.arange(_FOLDS) % _MEMBERS == torch.arange(_MEMBERS)[:, None])[..., None]
        shares = self.is_hidden * ~judged
        shares /= shares.sum(dim=(1, 2), keepdim=True)
        pairs = float(self.is_hidden.sum())
        optimizer = torch.optim.Adam(self.parameters(), _RATE)
        with torch.enable_grad():
            for step in range(_STEPS):
                optimizer.param_groups[0]["lr"] = _RATE * min(1, 2 - 2 * step / _STEPS)
                size = self.linear.square().sum() + self.first.square().sum() / _WIDTH + self.second.square().sum()
                optimizer.zero_grad()
                (_DECAY * size / pairs - (shares * self._gains()).sum()).backward()
                optimizer.step()
                for weight in self.linear, self.first, self.second:
                    weight.data.clamp_(min=0)
        gains, shares = (self._gains() * judged).sum(dim=0), self.is_hidden / pairs
        gain = (shares * gains).sum()
        return bool(gain > _LEAST_STANDARD_ERRORS * (shares * (gains - gain)).norm())

    def _gains(self) -> Tensor:
        """``[members, folds, H]``: the log of how much likelier each hidden pair is held than under an even spread."""
        scores: Tensor = self(self.evidence.flatten(0, 1)).view(_MEMBERS, *self.stands_for.shape)
        return scores[..., : self.is_hidden.shape[1]] - (scores + self.stands_for).logsumexp(dim=2, keepdim=True)
