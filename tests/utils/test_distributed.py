"""Two gloo ranks under torchrun, against one process."""

import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from torch.testing import assert_close

from cocge_pyg.store.folder import RunFolder
from cocge_pyg.utils.distributed import ALONE, PeerLostError, Team
from tests import team_job
from tests.helpers import QUICK_FLAGS, figures, run_python

TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
TORCHRUN += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1", "-m"]
RUNS = ("frozen", "finetuned", "tuned", "refitted")


@pytest.fixture(scope="module")
def outcomes(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("team")
    job = run_python(*TORCHRUN, "tests.team_job", shapes, out, PYTHONPATH=str(Path(__file__).parents[2]))
    assert job.returncode == 0, job.stderr
    ranks = [torch.load(out / f"{rank}.pt", weights_only=True) for rank in range(2)]
    return team_job.results(shapes, tmp_path_factory.mktemp("alone"), ALONE), ranks


@pytest.mark.parametrize("work", ["exact", "sampled", "metrics", "merged_metrics", "batch_norm", *RUNS])
@pytest.mark.slow
def test_every_rank_gets_what_one_process_gets(work, outcomes):
    alone, ranks = outcomes
    tolerance = 1e-4 if work in RUNS else 1e-9  # Whole runs are in float32.
    for rank in ranks:
        assert_close(rank[work], alone[work], rtol=tolerance, atol=tolerance)


@pytest.mark.slow
def test_the_ranks_split_the_pairs(outcomes):
    alone, ranks = outcomes
    assert [result["pairs_embedded"] for result in (alone, *ranks)] == [99, 55, 44]


@pytest.mark.slow
def test_the_ranks_share_the_extraction(outcomes):
    alone, ranks = outcomes
    assert [result["extraction"][1] for result in (alone, *ranks)] == [9, 5, 4]
    assert_close([rank["extraction"][0] for rank in ranks], [alone["extraction"][0]] * 2)


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("[gloo/transport/tcp/pair.cc:534] Connection closed by peer [127.0.0.1]:4242", PeerLostError),
        ("NCCL error: remote process exited or there was a network error", PeerLostError),
        ("CUDA out of memory. Tried to allocate 2.00 GiB", RuntimeError),
        ("Invalid scalar type", RuntimeError),
    ],
)
def test_only_a_network_error_in_a_collective_is_a_lost_peer(message, kind, monkeypatch):
    def fail(*_):
        raise RuntimeError(message)

    monkeypatch.setattr(torch.distributed, "all_gather", fail)
    with pytest.raises(kind, match=re.escape(message)):
        Team(0, 2).stack(torch.ones(1))


@pytest.mark.slow
def test_a_killed_rank_ends_the_job_with_a_resumable_run(shapes, tmp_path):
    killed, whole = RunFolder(tmp_path / "killed"), RunFolder(tmp_path / "whole")
    command = [*TORCHRUN, "cocge_pyg", "train", shapes, *QUICK_FLAGS, "--set", "tile=6", "--epochs", "12", "--out"]
    with subprocess.Popen([sys.executable, *command, killed.path]) as job:
        while not killed.log.exists() and job.poll() is None:
            time.sleep(0.005)
        next(rank for rank in psutil.Process(job.pid).children() if rank.environ().get("RANK") == "1").kill()
        assert job.wait(timeout=120) != 0
    assert not killed.result.exists()
    assert run_python(*command, killed.path, "--resume").returncode == run_python(*command, whole.path).returncode == 0
    assert figures([killed.read_result()]) == figures([whole.read_result()])
