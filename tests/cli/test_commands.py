import csv
import json
import re

import numpy as np
import pytest
import torch

from cocge_pyg import CompositionMetric
from cocge_pyg.data.benchmark import METADATA, PAIR_FOLDER
from cocge_pyg.store.folder import RunFolder
from tests.helpers import QUICK_FLAGS, run_python

FIGURES = ("auc", "best_hm", "best_seen", "best_unseen")


def test_help_does_not_import_torch():
    result = run_python("-X", "importtime", "-m", "cocge_pyg", "train", "--help")
    assert "--finetune" in result.stdout
    assert "torch" not in result.stderr


@pytest.mark.slow
def test_the_demo_recognises_unseen_pairs(cocge, tmp_path):
    status, out, _ = cocge("demo", "--out", tmp_path)
    assert status == 0
    assert "open world" in out
    assert float(re.search(r"best unseen +([\d.]+)", out)[1]) > 50


@pytest.mark.slow
def test_a_new_process_prints_only_json_with_the_logged_figures(finished):
    result = run_python("-m", "cocge_pyg", "evaluate", finished.folder, "--split", "val", "--json", "--device", "cpu")
    assert result.stderr == ""
    printed = json.loads(result.stdout)
    logged = list(csv.DictReader(RunFolder(finished.folder).log.read_text().splitlines()))[printed["epoch"] - 1]
    assert [printed[name] for name in FIGURES] == [float(logged[name]) for name in FIGURES]
    assert (printed["world"], printed["split"], printed["topk"]) == ("open", "val", 1)


def test_evaluate_takes_the_world_the_mask_and_k(finished, cocge):
    plain, closed, top3, masked = (
        json.loads(cocge("evaluate", finished.folder, "--json", *flags)[1])
        for flags in ([], ["--world", "closed"], ["--topk", 3], ["--hard-mask"])
    )
    assert (plain["candidates"], closed["candidates"]) == (42, 38)
    assert top3["best_unseen"] > plain["best_unseen"]
    assert plain["threshold"] is None
    assert -1 <= masked["threshold"] <= 1


def test_flags_replace_set_which_replaces_the_file(shapes, tmp_path, cocge):
    (tmp_path / "c.yaml").write_text("seed: 1\nalpha: 0.1\nwarmup: 1\n")
    flags = ["--config", tmp_path / "c.yaml", "--set", "seed=2", "--set", "alpha=0.2", "--seed", 3, "--epochs", 1]
    _, _, log = cocge("train", shapes, "--out", tmp_path / "run", *QUICK_FLAGS, *flags)
    config = RunFolder(tmp_path / "run").config()
    assert (config.seed, config.options["alpha"], config.options["warmup"]) == (3, 0.2, 1)
    assert "epoch 1/1  loss" in log


def first_image(data):
    return sorted(data.glob("images/*/test-0.png"))[0]


def share_an_image(data):
    records = torch.load(data / METADATA, weights_only=True)
    torch.save([*records, records[0] | {"set": "test"}], data / METADATA)


def list_a_new_state(data):
    path = data / PAIR_FOLDER / "val_pairs.txt"
    path.write_text(f"pink star\n{path.read_text()}")


@pytest.mark.parametrize(
    ("damage", "flags", "message"),
    [
        (lambda data: first_image(data).unlink(), [], "Missing images: .*test-0.png. Restore"),
        (lambda data: first_image(data).write_bytes(b"<html>"), [], "test-0.png: the image is corrupt .* Replace"),
        (lambda data: first_image(data).write_bytes(first_image(data).read_bytes()[:200]), ["--finetune"], "corrupt"),
        (share_an_image, [], "is in both train and test. Keep it in one"),
        (list_a_new_state, [], "no training image shows the state 'pink' .val_pairs.txt, line 1"),
        (lambda data: (data / METADATA).unlink(), [], f"{METADATA} is missing"),
        (None, ["--set", "temperature=1e-40"], "diverged in epoch 1.*NaN or infinite. Lower lr"),
        (None, ["--set", "alfa=1"], "Unknown setting 'alfa'. Did you mean 'alpha'"),
        (None, ["--set", "alpha"], "has no value"),
        (None, ["--device", "gpu"], "Unknown device"),
        (None, ["--epocs", "3"], "unrecognized arguments"),
        (lambda data: (data / "c.yaml").write_text("lr: 1\nseed: x"), ["--config", "c.yaml"], "c.yaml, line 2: .*seed"),
    ],
)
def test_bad_input_gets_one_line(damage, flags, message, data, cocge, monkeypatch):
    monkeypatch.chdir(data)
    if damage:
        damage(data)
    status, out, err = cocge("train", data, "--out", "run", *QUICK_FLAGS, *flags)
    assert status != 0
    assert out == ""
    assert re.match(f"error: .*{message}", err.splitlines()[-1])


class TestScore:
    @pytest.fixture
    def arrays(self):
        rng = np.random.default_rng(0)
        target = rng.integers(8, size=90)
        scores = rng.normal(size=(90, 9)) + np.eye(9)[target]
        return {"scores": scores, "target": target, "seen": np.arange(9) < 4, "candidates": np.arange(9) < 8}

    def test_it_gives_the_metrics_figures(self, arrays, tmp_path, cocge):
        np.savez(tmp_path / "s.npz", **arrays)
        scores, target, seen, candidates = map(torch.from_numpy, arrays.values())
        metric = CompositionMetric(seen, candidates, topk=2)
        metric.update(scores, target)
        assert json.loads(cocge("score", tmp_path / "s.npz", "--topk", 2, "--json")[1]) == metric.compute().to_dict()

    def test_without_unseen_labels_it_prints_what_exists(self, arrays, tmp_path, cocge):
        np.savez(tmp_path / "s.npz", **arrays | {"seen": np.ones(9, dtype=int)})
        status, out, _ = cocge("score", tmp_path / "s.npz")
        assert status == 0
        assert "best seen" in out
        assert "no label is an unseen pair" in out

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"seen": np.arange(4)}, "seen is not a mask"),
            ({"target": np.zeros(3)}, r"Give \[N, C\] and \[N\]"),
            ({"target": np.full(90, 9)}, "Columns are 0 to 8"),
            ({"scores": np.full((90, 9), np.nan)}, "NaN"),
            ({"seen": np.array([{}])}, "Python objects"),
        ],
    )
    def test_bad_arrays_get_one_line(self, change, message, arrays, tmp_path, cocge):
        np.savez(tmp_path / "s.npz", **arrays | change)
        status, _, err = cocge("score", tmp_path / "s.npz")
        assert status == 1
        assert re.fullmatch(f"error: .*s.npz: .*{message}.*\n", err)
