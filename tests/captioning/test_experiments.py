"""The scripts compare like with like, and train nothing twice."""

import csv
import importlib
import sys

import pytest

from tests.test_experiments import FOLDER

pytestmark = pytest.mark.slow


@pytest.fixture
def script(dots, tiny, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(importlib.import_module("caption_runs"), "SMALL", tiny)

    def run(name, table, *flags):
        flags = ["--data", dots, "--runs", tmp_path / "runs", "--out", tmp_path, *flags]
        monkeypatch.setattr(sys, "argv", [name, *map(str, flags)])
        importlib.import_module(name).main()
        return list(csv.DictReader((tmp_path / f"{table}.csv").read_text().splitlines()))

    return run


def test_a_gain_is_over_cider_alone_after_as_many_epochs(script, caplog, tmp_path):
    caplog.set_level("INFO")
    rows = "tune_epochs=4 judge_loss=softmax disc_weight=9", "tune_epochs=4 objective=cider"
    telling, plain = script("caption_search", "caption_search_val", "--set=tune_lr=0.1", "--rows", *rows)
    gain = float(telling["second_accuracy_five"]) - float(plain["second_accuracy_five"])
    assert gain != 0
    assert float(telling["second_accuracy_five_gain"].lstrip("'").split()[0]) == pytest.approx(gain, abs=0.02)
    assert "'" not in (tmp_path / "caption_search_val.md").read_text()
    epochs = [message.split()[0] for message in caplog.messages if "  loss " in message]
    assert [epochs.count(stage) for stage in ("judge", "second-judge", "mle", "tune")] == [4, 2, 3, 8]


def test_the_papers_table_has_gains_where_the_judge_meets_cider(script):
    rows = script("captions", "captions")
    assert len(rows) == 11
    assert all(bool(row["second_accuracy_gain"]) == (row["objective"] == "cider+disc") for row in rows)


def test_the_chosen_row_shows_look_alike_images_on_the_test_split(script):
    chosen = importlib.import_module("caption_search").COMPARED[-1]
    examples = script("caption_search", "captions_examples", "--split", "test", "--rows", chosen)
    assert [row["pair"] for row in examples[:2]] == ["1", "1"]
    assert all(row["image"].endswith(".png") for row in examples)
