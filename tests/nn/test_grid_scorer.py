"""Scoring with kept norms against the ``GCNConv`` stack."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from cocge_pyg import Execution
from cocge_pyg.nn.factored import Factors
from cocge_pyg.nn.grid_scorer import GridScorer
from tests.helpers import make_batch, make_model, make_space, random_rho, spaces


def plain(model, features, ids):
    return model.graph.scorer(model.embed_images(features), Execution(path="gcnconv"))(ids)


@given(
    spaces(),
    st.sampled_from([(7, 9), (8, 20), (20, 6)]),
    st.sampled_from([1, 120, 2**18]),
    st.sampled_from([1, 3, 50]),
    st.sampled_from(["cosine", "distance"]),
)
def test_the_first_and_later_calls_equal_the_stack(space, widths, band, images, similarity):
    model = make_model(space, hidden=widths[0], embedding=widths[1], similarity=similarity).eval()
    every = torch.arange(space.grid_size)
    with torch.no_grad(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("cocge_pyg.nn.grid_scorer._BAND_VALUES", band)
        for ids in every[3:], every, every[every % 5 > 0], every.flip(0), every[:1], every[:0], space.seen_ids:
            features = make_batch(space, images)[0]
            first = model(features, ids)
            assert_close(first, plain(model, features, ids))
            assert torch.equal(model(features, ids), first)


def test_a_second_call_embeds_nothing(monkeypatch):
    space = make_space(9, 11)
    model, features = make_model(space).eval(), make_batch(space, 2)[0]
    with torch.inference_mode():
        model(features[:1])
        expected = plain(model, features[1:], space.pair_ids)
        for owner, name in (GridScorer, "_squared_norms"), (Factors, "scorer"), (Factors, "of"):
            monkeypatch.delattr(owner, name)
        assert_close(model(features[1:]), expected)


def fused_step(model):
    with torch.enable_grad():
        model.loss(*make_batch(model.space)).backward()
    torch.optim.Adam(model.parameters(), lr=0.1, fused=True).step()


@pytest.mark.parametrize(
    "change",
    [
        fused_step,
        lambda model: model.graph.encoder.conv1.bias.data.add_(0.3),
        lambda model: model.graph.rho.copy_(random_rho(model.space)),
        lambda model: model.graph.state_features.mul_(2),
        lambda model: model.end_epoch(),
        lambda model: model.load_state_dict(make_model(model.space).state_dict()),
    ],
)
@torch.no_grad()
def test_the_kept_norms_follow_every_change(change):
    space = make_space(4, 5)
    model, features = make_model(space).eval(), make_batch(space, 1)[0]
    before = model(features)
    change(model)
    assert not torch.allclose(model(features), before)
    assert_close(model(features), plain(model, features, space.pair_ids))
