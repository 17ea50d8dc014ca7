"""The benchmark measures what it says. Nothing here is timed."""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg._utils.distributed import ALONE

FOLDER = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)


@pytest.mark.parametrize("layout", ["csr", "coo", "dense"])
def test_the_baseline_computes_the_packages_loss(layout):
    from variants import ALPHA, TEMPERATURE, Problem, Size, WrittenOut

    problem = Problem.of(Size(5, 7, 12), ALONE)
    model, batch = problem.trainer().model.eval(), problem.batch(8)
    baseline = WrittenOut(problem.space, problem.words, problem.rho, 512, 300, 512, layout).eval()
    baseline.head = model.head
    for linear, conv in (baseline.layer1, model.graph.encoder.conv1), (baseline.layer2, model.graph.encoder.conv2):
        linear.weight, linear.bias = conv.lin.weight, conv.bias
    assert_close(baseline.loss(*batch, ALPHA, TEMPERATURE), model.loss(*batch))


def test_live_tensors_counts_the_peak_and_not_the_sum():
    from measure import LiveTensors

    with LiveTensors() as live:
        kept = torch.zeros(100)
        for _ in range(3):
            torch.zeros(1000).view(10, -1).add_(kept)
    assert live.peak == 4400


def test_what_would_not_fit_is_skipped_and_has_no_ratio():
    from scaling import measure, ratios

    (row,) = measure([("dense", "tenfold")], torch.device("cpu"), quick=True)
    assert "more than half of the memory" in row["skipped"]
    assert set(ratios([row]).values()) == {None}


def test_variants_take_turns_in_processes_of_their_own():
    from scaling import measure

    for row in measure([("exact", "ut-zappos"), ("written_out", "ut-zappos")], torch.device("cpu"), quick=True):
        assert row["repeats"] >= 2
        assert row["peak_bytes"] > row["idle_bytes"]
