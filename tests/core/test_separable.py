import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from cocge_pyg import CocgeError
from cocge_pyg.core.separable import GridSoftmax, SeparableGrid


@st.composite
def grids(draw, scales=(1, 10)):
    """Whole numbers give many ties. Tenths give sums that tie or not as they happen to round."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 10_000)))
    rows, states, objects = draw(st.integers(1, 4)), draw(st.integers(1, 24)), draw(st.integers(1, 24))
    scale, kind = draw(st.sampled_from(scales)), draw(st.sampled_from(["whole", "tenths", "any"]))

    def values(*shape):
        raw = torch.randn(shape, generator=generator) * scale
        return {"whole": raw.round(), "tenths": raw.round() / 10, "any": raw}[kind]

    among = torch.rand(states, objects, generator=generator) < draw(st.sampled_from([0, 0.05, 0.7, 1]))
    return values(rows, states), values(rows, objects), values(states, objects), among


def all_scores(by_state, by_object, prior, among):
    return (by_state[:, :, None] + by_object[:, None] + prior).masked_fill(~among, -math.inf)


@settings(max_examples=150)
@given(grids(), st.integers(1, 30))
def test_the_pruned_search_equals_a_stable_sort_of_all_scores(grid, k):
    by_state, by_object, prior, among = grid
    scores = torch.nn.functional.pad(all_scores(*grid).flatten(1), (0, k), value=-math.inf)
    best, ids = (part[:, :k] for part in scores.sort(dim=1, descending=True, stable=True))
    top = SeparableGrid(prior, among).best(by_state, by_object, k)
    assert torch.equal(top.scores, best.double())
    assert torch.equal(top.ids, ids.masked_fill(best.isinf(), -1))


def test_the_search_skips_most_lines_when_the_logits_are_peaked(monkeypatch):
    read, original = [], SeparableGrid._read
    monkeypatch.setattr(SeparableGrid, "_read", lambda *args: read.append(args[3].numel()) or original(*args))
    grid = SeparableGrid(torch.randn(50, 400), torch.ones(50, 400, dtype=torch.bool))
    grid.best(torch.randn(10, 50), 8 * torch.randn(10, 400), 5)
    assert 0 < sum(read) < 0.1 * 10 * 400


@settings(max_examples=150)
@given(grids(scales=(1, 10, 300)), st.sampled_from([0.05, 1, 7]))
def test_the_sums_equal_the_plain_ones_however_extreme_the_logits(grid, temperature):
    by_state, by_object, prior, among = grid
    logits = all_scores(*grid).double() / temperature
    total, nothing = logits.logsumexp(dim=(1, 2)), torch.full((len(logits),), -math.inf, dtype=torch.float64)
    sums = SeparableGrid(prior, among).log_sums(by_state, by_object, temperature, nothing)
    rounding = 1e-5 + 4e-7 * sum(float(part.abs().max()) for part in grid[:3]) / temperature
    for found, plain in zip(sums, (logits.logsumexp(dim=2), logits.logsumexp(dim=1)), strict=True):
        assert_close(found.logsumexp(dim=1), total, atol=rounding, rtol=0)
        if among.any():
            assert_close((found - total[:, None]).exp(), (plain - total[:, None]).exp(), atol=2 * rounding, rtol=0)


def test_a_nan_logit_is_refused():
    with pytest.raises(CocgeError, match="NaN"):
        SeparableGrid(torch.zeros(2, 2), torch.eye(2).bool()).best(torch.full((1, 2), math.nan), torch.zeros(1, 2), 1)


@pytest.mark.parametrize("scale", [1, 30, 1000])
@pytest.mark.parametrize("autocast", [False, True])
def test_the_training_denominator_and_its_gradient_are_exact_in_float32(scale, autocast):
    logits = [(scale * torch.randn(6, size)).requires_grad_() for size in (7, 9)]
    prior = -40 * torch.rand(7, 9)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        total = (GridSoftmax(prior).log_rows(logits[1]) + logits[0]).logsumexp(dim=1)
    plain = (logits[0].double()[:, :, None] + logits[1].double()[:, None] + prior).logsumexp(dim=(1, 2))
    assert_close(total.double(), plain, atol=1e-5 * scale, rtol=0)
    gradients = [torch.autograd.grad(value.sum(), logits) for value in (total, plain)]
    assert_close(*gradients, atol=1e-5 * scale, rtol=0)
