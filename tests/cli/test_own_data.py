import csv
import json
import shutil

import pytest

from cocge_pyg import Predictor
from cocge_pyg.store.folder import RunFolder
from tests.helpers import QUICK_FLAGS

COLUMNS = ["--columns", "file,colour,shape"]


def test_training_says_what_it_held_out_and_inspect_agrees(labels, tmp_path, cocge):
    _, _, log = cocge("train", labels, "--out", tmp_path, *COLUMNS, *QUICK_FLAGS, "--epochs", 1)
    status, out, _ = cocge("inspect", labels, *COLUMNS)
    held_out = [line for line in log.splitlines() if "5 pairs held out: " in line]
    assert (status, len(held_out)) == (0, 2)
    assert all(line in out for line in [*held_out, "204 images in 42 pairs, of a grid of 7 (colour) x 6 (shape)"])
    assert RunFolder(tmp_path).config().preset == "best"
    assert "colour accuracy" in cocge("evaluate", tmp_path)[1]


def test_inspect_lists_problems_of_every_kind(labels, tmp_path, cocge):
    root = shutil.copytree(labels.parent, tmp_path / "data")
    first, second, *_ = sorted(root.glob("photos/*/*.png"))
    first.unlink()
    second.write_text("no image")
    (root / "labels.csv").write_text(labels.read_text().replace(",ring", ",hoop"))
    status, out, _ = cocge("inspect", root, *COLUMNS, "--json")
    missing, corrupt, unknown = json.loads(out)["problems"]
    assert status == 1
    assert ("line 2: there is no file" in missing, "corrupt" in corrupt, "'hoop'" in unknown) == (True, True, True)


def test_predictions_use_my_names_and_stay_text_in_csv(labels, own_run, tmp_path, cocge):
    (tmp_path / "bad.png").touch()
    command = ["predict", own_run, labels.parent / "photos" / "red_star", tmp_path, "--topk", 2, "--object", "=1+1"]
    status, out, err = cocge(*command, "--json")
    *good, bad = json.loads(out)
    assert (status, bad["status"], "bad.png" in err) == (0, "error", True)
    assert list(good[0]["choices"][0]) == ["colour", "shape", "probability", "seen", "feasibility"]
    *rows, last = csv.DictReader(cocge(*command, "--csv")[1].splitlines())
    assert [(row["colour"], row["shape"]) for row in rows] == [
        (c["colour"], "'=1+1") for g in good for c in g["choices"]
    ]
    assert "corrupt" in last["error"]
    assert ": unsure; perhaps colour=" in cocge(*command, "--unsure-below", 1)[1]
    assert cocge("predict", own_run, tmp_path)[0] == 1


def test_retrieve_takes_new_names_and_explains_unknown_ones(labels, own_run, cocge):
    command = ["retrieve", own_run, "navy ring", labels.parent / "photos"]
    assert "Unknown colour or shape 'navy'" in cocge(*command)[2]
    assert len(json.loads(cocge(*command, "--new-state", "navy", "--topk", 3, "--json")[1])) == 3


def test_feasibility_gives_the_ends_and_the_matrix(own_run, cocge):
    predictor = Predictor.load(own_run)
    unseen = predictor.feasibility.flatten()[~predictor.space.seen_mask]
    ends = json.loads(cocge("feasibility", own_run, "--json")[1])
    assert (ends["most"][0]["feasibility"], ends["least"][0]["feasibility"]) == (unseen.max(), unseen.min())
    header, *rows = csv.reader(cocge("feasibility", own_run, "--csv")[1].splitlines())
    assert header[:3] == ["colour / shape", "'=1+1", "circle"]
    assert [float(cell) for row in rows for cell in row[1:]] == pytest.approx(predictor.feasibility.flatten(), abs=1e-4)
    assert "least plausible" in cocge("feasibility", own_run)[1]


def test_inspect_checks_the_settings_against_the_data(labels, tmp_path, cocge):
    (tmp_path / "c.yaml").write_text("impossible: [[blue, ring]]\nwords: absent.txt")
    knowledge, words = json.loads(cocge("inspect", labels, *COLUMNS, "--config", tmp_path / "c.yaml", "--json")[1])[
        "problems"
    ]
    assert ("no such file" in words, "listed as impossible" in knowledge) == (True, True)


def test_a_resumed_run_checks_a_file_against_its_own_model_and_reads_its_own_dump(labels, tmp_path, cocge):
    run, file = tmp_path / "run", tmp_path / "settings.json"
    flags = "--preset", "none", "--model", "cocge", "--epochs", 1
    assert cocge("train", labels, "--out", run, *COLUMNS, *QUICK_FLAGS, *flags)[0] == 0
    for settings in {"dropout": 0.5}, RunFolder(run).config().to_dict():
        file.write_text(json.dumps(settings))
        assert cocge("train", labels, "--out", run, "--resume", "--config", file)[0] == 0
