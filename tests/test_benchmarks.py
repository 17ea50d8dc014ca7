"""The benchmark measures what it says. Nothing here is timed."""

import json
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg.utils.distributed import ALONE
from tests.helpers import clustered_world

pytestmark = pytest.mark.slow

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
    assert "and the budget is" in row["skipped"]
    assert set(ratios([row]).values()) == {None}


@pytest.mark.parametrize("quick", [False, True])
def test_every_ratio_is_measured_within_the_memory_of_a_16_gb_laptop(quick, monkeypatch):
    import scaling

    budget, parts = 0.7 * 16e9, []

    def pretend(part, *_):
        """Each part meets a slower machine than the last."""
        parts.append(sum(scaling.estimated_bytes(variant, scaling.SIZES[size]) for variant, size in part))
        seconds = {job: len(parts) * (6 if job[0].startswith("written") else 1) for job in part}
        return {job: {"seconds": seconds[job], "peak_bytes": 2, "idle_bytes": 1} for job in part}

    monkeypatch.setattr(scaling, "memory_budget", lambda _: budget)
    monkeypatch.setattr(scaling, "measure_together", pretend)
    groups = scaling.plan(list(scaling.SIZES), quick)
    figures = scaling.ratios([row for group in groups for row in scaling.measure(group, torch.device("cpu"), quick)])
    assert len(parts) > len(groups)
    assert max(parts) <= budget
    assert None not in [figures[name] for name in scaling.TARGETS]
    assert [figures[f"{name}_speedup"] for name in ("exact", "gcnconv", "sampled")] == pytest.approx([6] * 3)
    assert figures["tenfold_time_ratio"] == pytest.approx(figures["evaluation_over_product"]) == 1


def test_the_guard_counts_the_shared_job_in_every_group():
    from memory_guard import fit_groups

    groups, skipped = fit_groups({"a": 5, "b": 5, "shared": 2, "c": 3, "d": 9}, 10, "shared")
    assert (groups, list(skipped)) == ([["shared", "a", "c"], ["shared", "b"]], ["d"])
    assert fit_groups({"shared": 2}, 10, "shared") == ([["shared"]], {})


def test_the_prediction_benchmark_compares_kept_norms_with_the_plain_path(monkeypatch):
    from prediction import Size, cocge_prediction_speedup

    from cocge_pyg.nn.factored import Factors

    embedded, scorer = [], Factors.scorer

    def counting(*args, **options):
        return lambda ids: (embedded.append(len(ids)), scorer(*args, **options)(ids))[1]

    monkeypatch.setattr(Factors, "scorer", counting)
    result = cocge_prediction_speedup(Size(9, 11, 30), rounds=2, clock=lambda: sum(embedded))
    assert (result["cocge_plain_seconds"], result["cocge_later_call_seconds"]) == (99, 30)  # Only the seen pairs.


def test_the_default_models_parts_run_small_and_the_simulation_can_be_learnt(monkeypatch):
    import default_model

    monkeypatch.setattr(default_model, "TURN_SECONDS", 0)
    size = default_model.Size(9, 11, 30)
    assert default_model.step(size, rounds=1)["default_step_speedup"] > 0
    assert 30 < default_model.validation(size, rows=1000, epochs=5, rounds=1)["validation_seen_accuracy"] < 100
    assert default_model.prediction(size, rows=200, epochs=1, rounds=1)["prediction_speedup"] > 0
    assert default_model.whole_run(size, rows=200)["peak_gib"] > 0
    assert default_model.training(size, rows=200, width=20)["fit_speedup"] > 0
    assert default_model.five_factors(3, rows=50)["five_factors_peak_gib"] > 0


def test_the_whole_job_fits_a_16_gb_laptop_and_skips_what_would_not_fit(monkeypatch):
    import whole_job

    assert max(need for _, need in whole_job.plan(quick=False).values()) < 0.7 * 16e9
    monkeypatch.setattr(whole_job, "memory_budget", lambda: 2**20)
    figures, skipped = whole_job.measure(whole_job.plan(quick=True))
    assert (figures, list(skipped)) == ({}, list(whole_job.plan(quick=True)))


def test_average_precision_takes_equal_scores_together():
    from feasibility import average_precision

    is_true = torch.tensor([True, False, True, False])
    assert average_precision(torch.tensor([4, 3, 2, 1]), is_true) == pytest.approx(100 * (1 + 2 / 3) / 2)
    assert average_precision(torch.zeros(4), is_true) == 50


def test_the_feasibility_benchmark_ranks_a_splits_unseen_pairs(tmp_path):
    from feasibility import PAIR_FOLDER, measure

    space, words, feasible = clustered_world()
    unseen = space.decode((feasible.flatten() & ~space.seen_mask).nonzero()[:, 0])
    (tmp_path / PAIR_FOLDER).mkdir()
    for name, pairs in ("train", space.decode(space.seen_ids)), ("val", unseen[::2]), ("test", unseen[1::2]):
        (tmp_path / PAIR_FOLDER / f"{name}_pairs.txt").write_text("\n".join(map(" ".join, pairs)))
    vectors = zip([*space.states, *space.objects], torch.cat(words).tolist(), strict=True)
    (tmp_path / "words.txt").write_text("\n".join(" ".join([name, *map(str, row)]) for name, row in vectors))
    found = measure(tmp_path, "val", [], None)
    assert found["chance"] == pytest.approx(100 / (1 + int((~feasible).sum()) / len(unseen[::2])), abs=0.01)
    assert min(found["estimate_feasibility"], found["a GraphSAGE link predictor"]) > 80


def test_the_gpu_check_runs_small_on_the_cpu(tmp_path):
    import gpu_check

    status = gpu_check.main(["--device", "cpu", "--small", "--out", str(tmp_path / "report.json")])
    report = json.loads((tmp_path / "report.json").read_text())
    assert (status, report["passed"], report["on_gpu"]) == (0, True, False), report
    assert [check["status"] for check in report["checks"].values()] == ["passed"] * 9
    assert 0 < report["checks"]["default_model"]["share_waiting_for_decoding"] < 1
    assert report["checks"]["two_ranks"]["ranks"] == 2
    assert 0 < report["checks"]["factored_float16"]["relative_errors"]["gradient"] < 0.05


def test_the_gpu_check_fails_on_a_wrong_result_a_crash_and_a_hang():
    from gpu_check import attempt, compare, run_module

    results = [compare({"loss": torch.tensor(wrong)}, {"loss": torch.tensor(1.0)}, 0.01) for wrong in (1.1, torch.nan)]
    results += [attempt(lambda: 1 / 0), run_module(["timeit", "-n1", "import time; time.sleep(60)"], 0.2)]
    assert [result["status"] for result in results] == ["failed"] * 4


def test_variants_take_turns_in_processes_of_their_own():
    from scaling import measure

    for row in measure([("exact", "ut-zappos"), ("written_out", "ut-zappos")], torch.device("cpu"), quick=True):
        assert row["repeats"] >= 2
        assert row["peak_bytes"] > row["idle_bytes"]
