"""The tests that skip without a usable GPU. ``COCGE_TEST_DEVICE`` names the card, or ``cpu`` to try the tests."""

import copy
import os

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg import Execution, evaluate, evaluate_model, train
from cocge_pyg.utils.devices import choose_device
from tests.helpers import loss_and_gradients, make_batch, make_model, make_space, quick_config
from tests.utils.test_devices import STEPS, warm_step


@pytest.fixture
def gpu():
    name = os.environ.get("COCGE_TEST_DEVICE", "auto")
    device = choose_device(name)
    if device.type == "cpu" and name == "auto":
        pytest.skip("needs a CUDA device")
    return str(device)


@pytest.mark.parametrize("execution", [{"tile": 10}, {"path": "gcnconv"}, {"path": "gcnconv", "backend": "edge_index"}])
def test_a_gpu_gives_the_cpus_loss_gradients_rho_and_metrics(execution, gpu):
    space = make_space(8, 9)
    model, batch, results = make_model(space), make_batch(space, 40), []
    labels = torch.randint(space.grid_size, (40,))
    for device in "cpu", gpu:
        moved = copy.deepcopy(model).to(device)
        step = loss_and_gradients(moved, [part.to(device) for part in batch], **execution)
        moved.execution = Execution(**execution)
        moved.end_epoch()
        results.append([step, moved.feasibility(), evaluate_model(moved, batch[0].to(device), labels, topk=9).auc])
    assert_close(*results, check_device=False)


@pytest.mark.parametrize("settings", STEPS, ids=str)
def test_a_gpu_step_never_waits_for_the_device(settings, gpu):
    if gpu == "cpu":
        pytest.skip("only CUDA can tell")
    step = warm_step(torch.device(gpu), 1, **settings)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.parametrize("settings", [{}, {"finetune": True, "precision": "float16"}, {"hard_mask": True}], ids=str)
def test_a_gpu_run_evaluates_as_logged(settings, shapes, tmp_path, gpu):
    result = train(shapes, tmp_path, quick_config(device=gpu, **settings))
    assert evaluate(tmp_path, split="val", device=gpu).metrics.auc == pytest.approx(result.best["auc"], abs=0.5)


def test_features_that_do_not_fit_the_gpu_go_there_in_blocks(shapes, tmp_path, gpu, monkeypatch):
    config = quick_config(device=gpu, model="cocge-prior", whiten=8, hard_mask=True)
    expected = train(shapes, tmp_path / "whole", config).best
    monkeypatch.setattr("cocge_pyg.tasks.inputs.device_memory", lambda _: 0)
    assert train(shapes, tmp_path / "blocks", config).best["loss"] == pytest.approx(expected["loss"], rel=0.05)
