"""What a GPU needs, as far as a CPU can show it."""

import errno
import sys
import warnings

import psutil
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from cocge_pyg import Checkpoint, CocgeError, train
from cocge_pyg.encoders import load_backbone
from cocge_pyg.encoders._engines import engine
from cocge_pyg.nn import execution
from cocge_pyg.training.optimisation import Trainer
from cocge_pyg.utils.devices import choose_device
from cocge_pyg.utils.distributed import Team
from cocge_pyg.utils.locks import held
from tests.helpers import FEATURES, loss_and_gradients, make_batch, make_model, make_space, quick_config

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


CU130 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CU126 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.fixture
def cards(monkeypatch):
    """Make PyTorch report cards of the given capabilities, and a build with kernels for ``built``."""

    def pretend(*capabilities, built=CU130, rank=None, ranks=2):
        monkeypatch.setattr(torch.version, "cuda", "12.6" if built is CU126 else "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
        if rank is not None:
            monkeypatch.setenv("LOCAL_RANK", str(rank))
            monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))

    return pretend


@pytest.mark.parametrize(
    ("capability", "built"),
    [((7, 0), CU126), ((8, 9), CU130), ((13, 0), CU130), ((9, 0), ["sm_90a"]), ((9, 0), ["gfx90a"])],
)
def test_a_card_that_has_kernels_is_taken(capability, built, cards, caplog):
    cards(capability, built=built)
    assert choose_device("auto") == choose_device("cuda") == torch.device("cuda", 0)
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("capability", "built", "cure"),
    [((7, 0), CU130, "whl/cu126"), ((12, 0), CU126, "whl/cu130"), ((3, 7), CU126, "Use --device cpu")],
)
def test_a_card_without_kernels_is_refused_in_one_line_and_auto_warns(capability, built, cure, cards, caplog):
    cards(capability, built=built)
    with pytest.raises(CocgeError, match=f"^PyTorch .* has no kernels for the Card 0 .*{cure}.?$"):
        choose_device("cuda")
    assert choose_device("auto").type == "cpu"
    assert cure in caplog.text


def test_a_driver_that_is_too_old_is_named(cards, monkeypatch, caplog):
    cards()
    complaint = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020). Please update"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(warnings.warn(complaint, stacklevel=1)))
    with pytest.raises(CocgeError, match="too old .found version 12020.*update the driver, or run: pip .*cu126"):
        choose_device("cuda")
    assert choose_device("auto").type == "cpu"
    assert "Using the CPU" in caplog.text


def test_without_a_card_auto_takes_the_cpu_in_silence(cards, caplog):
    cards()
    assert (choose_device("auto").type, caplog.text) == ("cpu", "")
    with pytest.raises(CocgeError, match="finds 0 GPUs"):
        choose_device("cuda")


@pytest.mark.parametrize("rank", [0, 1])
def test_each_rank_gets_a_card_of_its_own_or_all_get_none(rank, cards):
    cards((8, 0), (8, 0), rank=rank)
    assert {choose_device(name) for name in ("auto", "cuda", "cuda:0", f"cuda:{rank}")} == {torch.device("cuda", rank)}
    cards((8, 0), (8, 0), (8, 0), rank=rank)
    with pytest.raises(CocgeError, match="CUDA_VISIBLE_DEVICES"):
        choose_device("cuda:2")
    cards((8, 0), (7, 0), rank=rank)
    assert choose_device("auto").type == "cpu"
    cards((8, 0), rank=1)
    with pytest.raises(CocgeError, match="no more processes than there are GPUs"):
        choose_device("cuda:0")


def test_training_checks_the_card_before_it_reads_or_writes(cards, cocge, tmp_path):
    cards((7, 0))
    status, _, err = cocge("train", tmp_path / "absent.csv", "--out", tmp_path / "run", "--device", "cuda")
    assert (status != 0, "has no kernels" in err, (tmp_path / "run").exists()) == (True, True, False)


def test_a_parent_containers_limit_and_ulimit_bound_the_memory(tmp_path, monkeypatch):
    resource, measure = pytest.importorskip("resource"), execution.device_memory.__wrapped__
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    monkeypatch.setattr(execution, "_GROUPS", tmp_path)
    (tmp_path / "memory.max").write_text(f"{2**31}\n")
    assert measure(torch.device("cpu")) == 2**31
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, before[1]))
    try:
        assert measure(torch.device("cpu")) == pytest.approx(2**30, rel=0.1)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_a_file_system_without_locks_leaves_no_marker_that_stops_the_next_job(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no flock")

    with held(tmp_path / "lock"), pytest.raises(TimeoutError), held(tmp_path / "lock"):
        pass
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
    with held(tmp_path / "lock"), held(tmp_path / "lock"):  # The first stands for a job that was killed.
        assert (tmp_path / "lock").exists()


def test_exact_extraction_turns_tf32_off():
    backbone, seen = load_backbone("small-cnn"), []
    backbone.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.allow_tf32))
    engine(backbone)(torch.zeros(1, 32, 32, 3))
    assert (seen, torch.backends.cudnn.allow_tf32) == ([False], True)
