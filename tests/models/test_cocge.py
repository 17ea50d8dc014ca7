import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from cocge_pyg import CocgeError, Execution
from tests import dense
from tests.helpers import loss_and_gradients, make_batch, make_model, make_space, seen_grid, spaces


@given(spaces(), st.integers(0, 7))
def test_the_plain_path_equals_the_equations(space, epochs):
    model, batch = make_model(space, epochs=epochs, alpha=0.6, warmup=5), make_batch(space)
    expected = dense.loss(model, *batch, alpha=0.6 * min(1, epochs / 5) if space.is_open and epochs else None)
    gradients = torch.autograd.grad(expected, list(model.parameters()))
    assert_close(loss_and_gradients(model, batch, path="gcnconv"), (expected, gradients))
    assert_close(model.eval()(batch[0]), dense.scores(model, batch[0]))


def test_in_the_first_epoch_unseen_pairs_have_no_weight():
    space = make_space()
    assert torch.equal(make_model(space, epochs=0).graph.rho, seen_grid(space).double())


@pytest.mark.parametrize("path", ["factored", "gcnconv"])
def test_an_epochs_end_renews_rho_without_dropout_and_the_next_step_uses_it(path):
    space = make_space(4, 5)
    model, batch = make_model(space, dropout=0.5, alpha=0.5, warmup=0), make_batch(space)
    loss_and_gradients(model, batch, path=path)
    expected = dense.feasibility(space, *dense.embeddings(model)[:9].detach().split([4, 5]))
    model.end_epoch()
    assert model.graph.training
    assert_close(model.feasibility(), expected)
    assert_close(model.eval().loss(*batch), dense.loss(model, *batch, alpha=0.5))


@pytest.mark.parametrize("path", ["factored", "gcnconv"])
def test_the_state_dict_carries_rho_and_the_epoch(path):
    space = make_space()
    trained, other, batch = make_model(space, epochs=4), make_model(space, epochs=1), make_batch(space)
    loss_and_gradients(other, batch, path=path)
    other.load_state_dict(trained.state_dict())
    expected = loss_and_gradients(trained, batch, path=path)
    assert_close(loss_and_gradients(other, batch, path=path), expected)
    assert_close(loss_and_gradients(copy.deepcopy(trained), batch, path=path), expected)


@pytest.mark.parametrize("path", ["factored", "gcnconv"])
def test_training_can_follow_inference_mode(path):
    space = make_space()
    model, batch = make_model(space), make_batch(space)
    expected = loss_and_gradients(copy.deepcopy(model), batch, path=path)
    model.execution = Execution(path=path)
    with torch.inference_mode():
        model.loss(*batch)
    assert_close(loss_and_gradients(model, batch, path=path), expected)


def test_an_unseen_training_label_is_refused():
    space = make_space()
    with pytest.raises(CocgeError, match="not ids of seen pairs"):
        make_model(space).loss(make_batch(space, 1)[0], (~space.seen_mask).nonzero()[0])
