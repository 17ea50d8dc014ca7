import csv
import json
import shutil
import statistics

import pytest

from cocge_pyg import evaluate
from cocge_pyg.cli import main
from cocge_pyg.store.folder import RunFolder
from tests.helpers import QUICK_FLAGS

FLAGS = [*QUICK_FLAGS, "--epochs", "2", "--set", "lr=1e-3"]


@pytest.fixture(scope="module")
def series(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("series") / "a_1"
    assert main(["train", str(shapes), "--out", str(out), *FLAGS, "--seeds", "0", "1"]) == 0
    return out


def test_each_seed_is_the_run_that_it_would_be_alone(series, shapes, tmp_path, cocge):
    assert cocge("train", shapes, "--out", tmp_path, *FLAGS, "--seed", 1)[0] == 0
    assert RunFolder(tmp_path).read_result() == RunFolder(series / "seed-1").read_result()
    assert RunFolder(tmp_path).read_result() != RunFolder(series / "seed-0").read_result()


def test_every_form_has_the_mean_and_the_deviation(series, cocge):
    values = [evaluate(series / f"seed-{seed}").metrics.best_seen for seed in (0, 1)]
    mean, deviation = statistics.fmean(values), statistics.stdev(values)
    assert deviation > 0
    (row,) = json.loads(cocge("compare", series, "--json")[1])
    assert (row["method"], row["runs"], row["best_seen"], row["best_seen_std"]) == ("cocge", 2, mean, deviation)
    assert [(run["seed"], run["best_seen"]) for run in row["by_run"]] == list(enumerate(values))
    (line,) = csv.DictReader(cocge("compare", series, series / "seed-0", "--csv")[1].splitlines())
    assert (float(line["best_seen"]), float(line["best_seen_std"])) == (mean, deviation)
    assert f"{mean:.2f} ± {deviation:.2f}" in cocge("compare", series)[1]
    assert rf"& {mean:.2f} $\pm$ {deviation:.2f} &" in cocge("compare", series, "--latex")[1]


def test_rows_are_named_by_what_differs_and_never_mix_two_series(series, shapes, tmp_path, cocge):
    assert cocge("train", shapes, "--out", tmp_path / "wide", *FLAGS, "--set", "hidden=8", "--seed", 2)[0] == 0
    rows = json.loads(cocge("compare", series, tmp_path / "wide", "--json")[1])
    assert [(row["method"], row["auc_std"] is None) for row in rows] == [
        ("cocge hidden=16", False),
        ("cocge hidden=8", True),
    ]
    shutil.copytree(series, tmp_path / "50%_&")
    lines = cocge("compare", series, tmp_path / "50%_&", "--latex")[1].splitlines()
    assert [line.partition(") & 2 & ")[0].rpartition("/")[2] for line in lines[5:7]] == [r"a\_1", r"50\%\_\&"]


def test_rows_on_other_images_get_a_warning(series, own_run, cocge):
    assert "different test images" in cocge("compare", series, own_run)[2]


def test_resuming_adds_seeds_with_the_first_ones_settings(series, shapes, tmp_path, cocge):
    out = shutil.copytree(series, tmp_path / "run")
    assert "holds a finished run" in cocge("train", shapes, "--out", out, *FLAGS, "--seeds", 2, 1)[2]
    assert not (out / "seed-2").exists()
    status, text, _ = cocge("train", shapes, "--out", out, "--resume", "--seeds", 0, 1, 2)
    assert status == 0
    assert RunFolder(out / "seed-2").config() == RunFolder(out / "seed-0").config().updated(seed=2)
    assert text.splitlines()[-2] == cocge("compare", out, "--split", "val")[1].splitlines()[-1]


def test_mistakes_are_refused(series, shapes, finished, tmp_path, cocge):
    assert "holds no run" in cocge("compare", tmp_path)[2]
    assert "exclude each other" in cocge("train", shapes, "--out", tmp_path, "--seed", 0, "--seeds", 1)[2]
    assert "holds a single run" in cocge("train", shapes, "--out", finished.folder, "--seeds", 1)[2]
    assert "Add --seeds" in cocge("train", shapes, "--out", series, "--resume")[2]
