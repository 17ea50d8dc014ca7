"""Message passing and sets of labels equal an enumeration of tiny grids."""

import math
from itertools import combinations, product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from cocge_pyg import CocgeError, CompositionSpace, build_factor_graph, build_graph
from cocge_pyg.core.label_sets import allowed_names, encode_sets, true_names, true_pairs
from cocge_pyg.core.metrics import metrics_of_best
from cocge_pyg.core.pair_prior import unseen_share_of
from cocge_pyg.core.tree import PriorTree, strongest_tree

SPACE = CompositionSpace.from_pairs([("a", "x", "1"), ("b", "y", "2"), ("c", "x", "2")])
SETS = encode_sets(SPACE, [[["a", "c"], ["x"], ["1", "2"]], [["b"], [], ["2"]], [["c"], ["x"], ["2"]]])


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.integers(0, 99), st.sampled_from([1, 30]))
def test_sums_marginals_and_the_best_equal_an_enumeration(shape, seed, scale):
    torch.manual_seed(seed)
    sides = list(combinations(range(len(shape)), 2))
    joints = {(i, j): torch.randn(shape[i] * shape[j]).double().log_softmax(0).view(shape[i], -1) for i, j in sides}
    tree = PriorTree.of(joints, strongest_tree({pair: float(torch.rand(())) for pair in sides}))
    names = torch.tensor(list(product(*map(range, shape)))).T
    assert tree.scores([torch.zeros(1, size) for size in shape], names).exp().sum().item() == pytest.approx(1)
    logits = [scale * torch.randn(3, size).double() for size in shape]
    logits[-1][0, 1:] = -math.inf
    scores = tree.scores(logits, names)
    assert_close(tree.log_total(logits), scores.logsumexp(dim=1))
    for side, marginal in enumerate(tree.log_marginals(logits)):
        assert_close(marginal, scores.view(3, *shape).movedim(1 + side, 1).reshape(3, shape[side], -1).logsumexp(dim=2))
    assert_close(tree.scores(logits, tree.best(logits, 7)), scores.topk(min(7, scores.shape[1])).values)


def test_the_tree_takes_the_strongest_links():
    assert strongest_tree({(0, 1): 0.1, (0, 2): 0.5, (1, 2): 0.3}) == [(0, 2), (2, 1)]


def test_a_space_of_three_factors_encodes_and_is_stored():
    everything = list(product("abc", "xy", "12"))
    assert SPACE.encode(everything).tolist() == list(range(12))
    assert SPACE.decode(range(12)) == everything
    assert CompositionSpace.from_dict(SPACE.to_dict()) == SPACE
    with pytest.raises(CocgeError, match="is not 3 names"):
        SPACE.encode([("a", "x")])
    with pytest.raises(CocgeError, match="takes two factors, and there are 3. Use build_factor_graph"):
        build_graph(SPACE, torch.zeros(3, 2), torch.zeros(2, 2))


def test_sets_give_their_combinations_and_a_gap_allows_every_name():
    rows, ids = true_pairs(SPACE, SETS)
    assert (rows.tolist(), SPACE.decode(ids)) == ([0, 0, 0, 0, 2], [*product("ac", "x", "12"), ("c", "x", "2")])
    assert allowed_names(SPACE, SETS)[1].tolist() == [[True, False], [True, True], [True, False]]
    answers = torch.tensor([[int(SPACE.encode([("c", "y", "1")])), -1]])
    assert true_names(SPACE, SETS[:1], answers)[:, 0].tolist() == [[True, False], [False, False], [True, False]]
    assert unseen_share_of(SPACE, SETS, ids[:0]) == 0.02
    assert unseen_share_of(SPACE, SETS[:2], ids[:0]) == 0.9


def test_the_graph_has_a_node_type_for_each_factor():
    labels = SPACE.seen_ids[[0, 0, 1, 2]]
    graph = build_factor_graph(SPACE, [torch.eye(size) for size in SPACE.shape], labels, factors="PQR")
    assert graph.validate()
    assert (graph.node_types, len(graph.edge_types)) == (["P", "Q", "R"], 3)
    assert (graph["Q", "R"].edge_index.tolist(), graph["Q", "R"].edge_attr.tolist()) == (
        [[0, 0, 1], [0, 1, 1]],
        [2, 1, 1],
    )


@given(st.integers(1, 3), st.integers(0, 99))
def test_the_protocol_accepts_any_true_pair_at_every_bias(k, seed):
    torch.manual_seed(seed)
    space, scores = CompositionSpace("abcd", "xy", torch.tensor([0, 2, 5])), torch.randn(60, 8).double()
    labels = torch.stack([torch.randint(4, (60, 2)), torch.randint(2, (60, 1)).expand(-1, 2)], dim=1)
    is_true = true_names(space, labels, torch.arange(8).expand(60, -1)).all(dim=0)
    is_seen = (is_true & space.seen_mask).any(dim=1)
    groups = [scores.masked_fill(mask, -math.inf).topk(k) for mask in (~space.seen_mask, space.seen_mask)]
    found = metrics_of_best(
        space, *(torch.stack(part, dim=1) for part in zip(*groups, strict=True)), labels, warn=False
    )
    curve = found.exact_curve
    for bias, seen, unseen in zip(curve.bias, curve.seen, curve.unseen, strict=True):
        right = 100 * is_true.gather(1, (scores + bias * ~space.seen_mask).topk(k).indices).any(dim=1).double()
        assert (seen, unseen) == pytest.approx((right[is_seen].mean().item(), right[~is_seen].mean().item()))
    assert found.exact_auc == pytest.approx(
        torch.trapezoid(*map(torch.tensor, (curve.seen, curve.unseen))).item() / 100
    )
