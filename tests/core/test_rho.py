import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

from cocge_pyg import CompositionSpace, feasibility, hard_mask
from tests import dense
from tests.helpers import make_space, make_words, spaces

MIXES = {"mean": lambda s, o: (s + o) / 2, "max": max, "state": lambda s, o: s, "object": lambda s, o: o}


@pytest.mark.parametrize("mix", MIXES)
@given(space=spaces())
def test_feasibility_equals_the_loops(space, mix):
    words = make_words(space)
    assert_close(feasibility(space, *words, mix=mix), dense.feasibility(space, *words, MIXES[mix]))


def test_chunks_change_nothing(monkeypatch):
    monkeypatch.setattr("cocge_pyg.core.rho._CHUNK_VALUES", 40)
    space = make_space(5, 7)
    words = make_words(space)
    assert_close(feasibility(space, *words), dense.feasibility(space, *words))


def test_a_term_with_nothing_to_compare_to_is_minus_one():
    space = CompositionSpace(["a", "b"], ["x"], torch.tensor([0]))
    assert feasibility(space, *make_words(space), mix="object").tolist() == [[1], [-1]]


def test_the_hard_mask_keeps_seen_pairs_and_those_above_the_threshold():
    space = CompositionSpace.from_pairs([("a", "x"), ("b", "y")])
    assert hard_mask(space, torch.tensor([[0.0, 0.5], [0.75, 0.0]]), 0.5).tolist() == [True, False, True, True]
