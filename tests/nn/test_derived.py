"""What a model keeps between steps follows its buffers."""

import copy

import pytest
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.testing import assert_close

from cocge_pyg import Execution
from cocge_pyg.models import list_models
from tests.helpers import loss_and_gradients, make_batch, make_model, make_space, random_rho
from tests.models.test_contract import build


@pytest.mark.parametrize("averaging", [{}, {"use_buffers": True, "multi_avg_fn": get_ema_multi_avg_fn(0.9)}])
@pytest.mark.parametrize(("name", "path"), [*((name, "auto") for name in list_models()), ("cocge", "gcnconv")])
def test_an_averaged_model_scores_with_its_current_buffers(name, path, averaging):
    space = make_space(4, 5)
    model, batch = build(name, space), make_batch(space)
    model.execution = Execution(path=path)
    averaged, optimizer = AveragedModel(model, **averaging).eval(), torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(3):
        model.loss(*batch).backward()
        optimizer.step()
        model.end_epoch()
        averaged.update_parameters(model)
        fresh = copy.deepcopy(averaged.module)  # A copy keeps nothing.
        assert_close(averaged(batch[0]), fresh(batch[0]))
    assert torch.equal(averaged.module.seen_ids, space.seen_ids)


@pytest.mark.parametrize("options", [{}, {"negatives": 3}, {"similarity": "distance"}])
@pytest.mark.parametrize("made_in_inference", [False, True])
def test_the_loss_follows_a_rho_that_is_written_in_place(options, made_in_inference):
    space = make_space(4, 5)
    model, batch = make_model(space, **options), make_batch(space)
    with torch.inference_mode(made_in_inference):
        model.end_epoch()
    before = loss_and_gradients(model, batch)
    model.graph.rho.copy_(random_rho(space).abs())
    after = loss_and_gradients(model, batch)
    assert after[0] != before[0]
    assert_close(after, loss_and_gradients(copy.deepcopy(model), batch))


def test_a_value_is_made_once_and_constants_move_with_the_model():
    model = make_model(make_space())
    assert model.graph._mean() is model.graph._mean()
    assert model.to("meta").seen_mask.is_meta
