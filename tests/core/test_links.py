import functools

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg import CocgeError, CompositionSpace, estimate_feasibility
from cocge_pyg.core.link_evidence import LinkEvidence, with_seen_pairs, word_graph
from cocge_pyg.core.links import feasibility_is_neutral, log_odds_of
from cocge_pyg.core.pair_prior import estimate_unseen_share, log_pair_prior
from tests.helpers import clustered_world, make_space, make_words


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr("cocge_pyg.core.links._EMPTY_SAMPLES", 256)


@functools.cache
def learnt():
    space, words, feasible = clustered_world()
    return space, words, feasible, estimate_feasibility(space, *words)


def test_it_finds_the_feasible_pairs_that_training_lacks():
    space, _, feasible, rho = learnt()
    unseen = ~space.seen_mask.view(space.shape)
    assert rho[feasible & unseen].quantile(0.05) > max(0, rho[~feasible].quantile(0.95))
    assert (rho[~unseen] == 1).all()
    assert rho[unseen].abs().max() < 1
    assert float(log_odds_of(rho)[unseen].exp().mean()) == pytest.approx(1, abs=1e-3)
    assert not feasibility_is_neutral(space, rho)


def test_shared_partners_are_enough_without_meaningful_words():
    space, _, feasible = clustered_world()
    rho, unseen = estimate_feasibility(space, *make_words(space)), ~space.seen_mask.view(space.shape)
    assert rho[feasible & unseen].median() > rho[~feasible].quantile(0.9)


def test_it_is_repeatable_in_any_mode_and_ignores_listed_pairs_and_block_sizes(monkeypatch):
    space, words, feasible, rho = learnt()
    closed = CompositionSpace(space.states, space.objects, space.seen_ids, feasible.flatten().nonzero()[:, 0])
    before = torch.get_rng_state()
    with torch.inference_mode():
        assert torch.equal(estimate_feasibility(closed, *words, space.seen_mask.view(space.shape).long()), rho)
    assert torch.equal(torch.get_rng_state(), before)
    monkeypatch.setattr("cocge_pyg.core.links._BLOCK_CELLS", 500)
    monkeypatch.setattr("cocge_pyg.core.link_evidence._BLOCK_VALUES", 700)
    assert_close(estimate_feasibility(space, *words), rho, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("sides", "seed"), [((16, 12), 0), ((1, 300), 0), ((40, 50), 0), ((40, 50), 1)])
def test_few_labels_or_random_ones_give_a_neutral_estimate(sides, seed):
    space = make_space(*sides, seed=seed)
    assert torch.equal(estimate_feasibility(space, *make_words(space)), space.seen_mask.view(space.shape).float())


def test_the_messages_equal_their_dense_formulas():
    space, words, _ = clustered_world()
    graph = with_seen_pairs(
        word_graph(*words), torch.stack(space.factorize(space.seen_ids)), torch.ones(len(space.seen_ids))
    )
    seen = space.seen_mask.view(space.shape).float()
    like = {}
    for side, size in zip(("state", "object"), space.shape, strict=True):
        edges = graph[side, "very_like", side]
        like[side] = torch.zeros(size, size).index_put_(tuple(edges.edge_index.flip(0)), edges.edge_attr)
    by_state = like["state"] @ (seen / seen.sum(dim=1, keepdim=True)) / (seen.sum(dim=0) / seen.sum())
    by_object = (seen / seen.sum(dim=0)) @ like["object"].T / (seen.sum(dim=1, keepdim=True) / seen.sum())
    evidence = LinkEvidence(graph)(torch.arange(len(seen)))
    assert_close(evidence[[0, 3]], (torch.stack([by_state, by_object]) + 0.5).log())


@pytest.mark.parametrize(
    ("counts", "message"),
    [(torch.ones(5, 5), "shape"), (torch.ones(3, 4), "not seen"), (-make_space().seen_mask.float(), "negative")],
)
def test_bad_counts_are_refused(counts, message):
    with pytest.raises(CocgeError, match=message):
        estimate_feasibility(make_space(), *make_words(make_space()), counts)


@pytest.mark.parametrize(("counts", "share"), [([1, 1, 3, 5], 0.2), ([20, 30], 0.02), ([1, 1], 0.9)])
def test_the_unseen_share_is_that_of_the_images_whose_pair_occurs_once(counts, share):
    assert estimate_unseen_share(torch.tensor(counts)) == share


def test_the_prior_is_a_distribution_that_gives_the_unseen_pairs_their_share():
    space, _, _, rho = learnt()
    counts = torch.arange(len(space.seen_ids)) % 4 + 1.0
    prior = log_pair_prior(space, counts, rho).exp().flatten()
    assert float(prior.sum()) == pytest.approx(1, abs=1e-3)
    assert float(prior[~space.seen_mask].sum()) == pytest.approx(0.1, abs=2e-3)
    assert prior[space.seen_ids[:4]].diff().min() > 0
