"""What a GPU needs. The tests marked ``needs_gpu`` skip without one; the others run anywhere."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from cocge_pyg import Checkpoint, Execution, evaluate, evaluate_model, train
from cocge_pyg._utils.distributed import Team
from cocge_pyg.training.optimisation import Trainer
from tests.helpers import FEATURES, loss_and_gradients, make_batch, make_model, make_space, quick_config

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
STEPS = [{}, {"negatives": 9}, {"memory_budget_mib": 0}, {"precision": "float16"}, {"dropout_on": "nodes"}]


class HostReads(TorchDispatchMode):
    """Records the operations whose result, or whose result's size, the host would have to wait for."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
        if func is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits:
            self.found.append(func)
        return func(*args, **(kwargs or {}))


def warm_step(device, epochs, **settings):
    """A trainer's step, after the one that derives what a new rho needs."""
    space = make_space(8, 9, world=settings.get("world", "open"))
    words = torch.randn(space.num_primitives, 5)
    checkpoint = Checkpoint.untrained(quick_config(**settings), space, words, FEATURES, None)
    trainer = Trainer(checkpoint, Team(device=device))
    for _ in range(epochs):
        trainer.model.end_epoch()
    batch = [part.to(device) for part in make_batch(space, dtype=torch.float32)]
    trainer.step(*batch)
    return lambda: trainer.step(*batch)


@pytest.mark.parametrize("epochs", [0, 1])
@pytest.mark.parametrize("settings", [*STEPS, {"world": "closed"}], ids=str)
def test_a_step_reads_no_value_back(settings, epochs, monkeypatch):
    monkeypatch.setattr("cocge_pyg.CoCGE.check_labels", lambda *_: None)  # It runs on a CPU only.
    step = warm_step(torch.device("cpu"), epochs, **settings)
    with HostReads() as reads:
        loss = step()
        assert reads.found == []
        assert float(loss) > 0
    assert len(reads.found) == 1


@pytest.mark.parametrize("negatives", [0, 9])
def test_the_factored_loss_makes_its_tensors_on_the_models_device(negatives):
    space = make_space(8, 9)
    model, batch = make_model(space, negatives=negatives, dropout=0.5), make_batch(space)
    expected = loss_and_gradients(model, batch, tile=10)
    with torch.device("meta"):  # A tensor made without a device now has no values.
        assert_close(loss_and_gradients(model, batch, tile=10), expected)


def test_a_float16_run_follows_float32_and_resumes(shapes, finished, tmp_path):
    train(shapes, tmp_path, quick_config(precision="float16", epochs=1))
    history = train(shapes, tmp_path, quick_config(precision="float16"), resume=True).history
    assert [row["loss"] for row in history] == pytest.approx([row["loss"] for row in finished.history], rel=0.1)


@needs_gpu
@pytest.mark.parametrize("execution", [{"tile": 10}, {"path": "gcnconv"}, {"path": "gcnconv", "backend": "edge_index"}])
def test_a_gpu_gives_the_cpus_loss_gradients_rho_and_metrics(execution):
    space = make_space(8, 9)
    model, batch, results = make_model(space), make_batch(space, 40), []
    labels = torch.randint(space.grid_size, (40,))
    for device in "cpu", "cuda":
        moved = copy.deepcopy(model).to(device)
        step = loss_and_gradients(moved, [part.to(device) for part in batch], **execution)
        moved.execution = Execution(**execution)
        moved.end_epoch()
        results.append([step, moved.feasibility(), evaluate_model(moved, batch[0].to(device), labels, topk=9).auc])
    assert_close(*results, check_device=False)


@needs_gpu
@pytest.mark.parametrize("settings", STEPS, ids=str)
def test_a_gpu_step_never_waits_for_the_device(settings):
    step = warm_step(torch.device("cuda", 0), 1, **settings)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@needs_gpu
@pytest.mark.parametrize("settings", [{}, {"finetune": True, "precision": "float16"}, {"hard_mask": True}], ids=str)
def test_a_gpu_run_evaluates_as_logged(settings, shapes, tmp_path):
    result = train(shapes, tmp_path, quick_config(device="cuda", **settings))
    assert evaluate(tmp_path, split="val", device="cuda").metrics.auc == pytest.approx(result.best["auc"], abs=0.5)
