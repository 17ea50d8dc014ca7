"""Every command on a table with three factors, gaps and several true names."""

import csv
import json
import re
import shutil

import pytest

from cocge_pyg import Config, Predictor, evaluate_labels, export_onnx, inspect_data, train
from cocge_pyg.datasets import load_splits
from cocge_pyg.inference.serve_onnx import Tagger
from cocge_pyg.store.folder import RunFolder

FORM = ["--factors", "colour,shape,tone", "--partial", "--separator", "|"]
SETTINGS = {"factors": "colour,shape,tone", "partial": True, "separator": "|", "backbone": "small-cnn"}
SETTINGS |= {"refit": False}


@pytest.fixture(scope="module")
def table(shapes, tmp_path_factory):
    root = shutil.copytree(shapes / "images", tmp_path_factory.mktemp("three") / "photos").parent
    rows = []
    for number, path in enumerate(sorted(root.glob("photos/*/*.png"))):
        colour, shape = path.parent.name.split("_")
        tone = "" if number % 7 == 0 else "warm" if colour in ("red", "yellow") else "cold"
        colour = "Blue | cyan" if colour == "cyan" and number % 2 else colour
        rows.append(f"{path.relative_to(root).as_posix()},{colour},{shape},{tone}")
    (root / "labels.csv").write_text("\n".join(["image,colour,shape,tone", *rows]))
    words = (shapes / "words.txt").read_text().splitlines()[1:]
    words += [name + f" {value}" * words[0].count(" ") for name, value in (("warm", 1), ("cold", -1))]
    (root / "words.txt").write_text("\n".join(words))
    return root / "labels.csv"


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    return train(table, tmp_path_factory.mktemp("run"), Config.create("best", **SETTINGS, epochs=8)).folder


@pytest.fixture(scope="module")
def photo(table):
    return table.parent / table.read_text().splitlines()[2].partition(",")[0]


def test_the_split_holds_out_whole_combinations_and_trains_on_the_gaps(table):
    splits = load_splits(table, Config.create("best", **SETTINGS))
    assert splits.space("open").shape == (7, 6, 2)
    assert splits.unseen_pairs("val")
    assert all(map(all, splits.val.labels + splits.test.labels))
    assert sum(not label[2] for label in splits.train.labels) == 30
    assert {label[0] for label in splits.merged().train.labels if "|" in label[0]} == {"blue|cyan"}


def test_without_the_flags_a_gap_is_an_error_and_a_set_gets_a_hint(table, cocge):
    status, out, _ = cocge("inspect", table, "--factors", "colour,shape,tone")
    assert status == 1
    assert "line 2: no tone" in out
    assert "add --partial" in out
    assert "'Blue | cyan'. If each of them is true, add --separator '|'" in out
    status, out, _ = cocge("inspect", table, *FORM)
    assert status == 0
    assert re.search(r"tone has 2 names: .* 30 images have none, and 0 several.", out)


@pytest.mark.parametrize(("cell", "hint"), [("NA", "--partial"), ("red/blue", "--separator '/'"), ("red/ish", None)])
def test_a_cell_that_is_probably_no_name_gets_a_hint(table, cell, hint):
    other = table.with_name("other.csv")
    other.write_text(table.read_text().replace("Blue | cyan", cell))
    warnings = inspect_data(other, Config.create("best", columns="image,colour,shape")).warnings
    assert [hint in line for line in warnings if "is read as" in line] == [True] * bool(hint)


def test_held_out_rows_with_a_gap_are_left_out_and_named(table, caplog):
    header, *rows = table.read_text().splitlines()
    other = table.with_name("split.csv")
    other.write_text(
        "\n".join([f"{header},split", *(f"{row},{'train' if n % 4 else 'val'}" for n, row in enumerate(rows))])
    )
    assert len(load_splits(other, Config.create("best", **SETTINGS)).val) == 51 - 8
    assert "8 held-out rows have a gap" in caplog.text


def test_a_run_resumes_refits_and_keeps_its_split(table, run, tmp_path, cocge):
    copy = shutil.copytree(run, tmp_path / "run")
    assert cocge("train", table, "--out", copy, "--resume", "--epochs", 9, "--refit")[0] == 0
    assert len(Predictor.load(copy).space.seen_ids) > len(Predictor.load(run).space.seen_ids)
    again = load_splits(table, Config.create("best", **SETTINGS, seed=5, split_from=run))
    assert again.test == RunFolder(run).own_labels().test


def test_evaluation_and_the_report_cover_every_factor_and_say_that_any_name_counts(table, run, tmp_path, cocge):
    deployed = json.loads(cocge("evaluate", run, "--json", "--data", table)[1])["deployed"]
    assert deployed["further"][0]["percent"] >= deployed["pair"]["percent"] > 0
    status, out, err = cocge("evaluate", run, "--labels", table)
    assert (status, "any of them counts as right" in out, "Left out: 30 rows with a gap" in err) == (0, True, True)
    assert "rows with gaps, which cannot be judged" in cocge("evaluate", run, "--split", "train")[2]
    assert cocge("report", run, "--out", tmp_path)[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert ("Mistakes in tone" in page, "all names right" in page) == (True, True)
    assert ("unseen combinations" in out, "seen pairs" in out) == (True, False)
    assert "The combinations that cost" in page
    assert "seen combinations</h3>" in page


def test_new_labels_may_name_the_factors_otherwise(table, run, cocge):
    other = table.with_name("renamed.csv")
    other.write_text(table.read_text().replace("image,colour,shape,tone", "file,a,b,c"))
    expected = evaluate_labels(run, table).to_dict()
    status, out, _ = cocge("evaluate", run, "--labels", other, "--columns", "file,a,b,c", "--json")
    assert (status, json.loads(out)["deployed"]) == (0, json.loads(json.dumps(expected)))


def test_new_labels_may_have_gaps_though_the_run_had_none(own_run, labels, tmp_path, cocge):
    header, first, *rows = labels.read_text().splitlines()
    image, _, *rest = first.split(",")
    rows = [",".join([image, "", *rest]), *rows]
    (tmp_path / "new.csv").write_text("\n".join([header, *(f"{labels.parent}/{row}" for row in rows)]))
    status, _, err = cocge("evaluate", own_run, "--labels", tmp_path / "new.csv")
    assert (status, "with a gap" in err) == (0, True)


def test_a_run_that_took_gaps_is_judged_on_label_folders(table, tmp_path):
    train(table, tmp_path, Config.create("best", **SETTINGS | {"factors": "colour,shape"}, epochs=1))
    splits = RunFolder(tmp_path).own_labels()
    assert evaluate_labels(tmp_path, table.parent / "photos").pair.samples == len(splits.val) + len(splits.test)


def test_predict_takes_any_known_factor_and_lists_names_above_a_threshold(run, photo, tmp_path, cocge):
    (answer,) = json.loads(cocge("predict", run, photo, "--known", "tone=Warm", "--topk", 3, "--json")[1])
    assert [choice["tone"] for choice in answer["choices"]] == ["warm"] * 3
    assert answer["factors"]["tone"] == [{"name": "warm", "probability": pytest.approx(1)}]
    good, bad = csv.DictReader(
        cocge("predict", run, photo, tmp_path / "gone.png", "--above", 0, "--csv")[1].splitlines()
    )
    assert (sorted(good["every_tone"].split("|")), bad["status"], bad["every_tone"]) == (["cold", "warm"], "error", "")
    assert "\n  tone: " in cocge("predict", run, photo, "--above", 0.2)[1]
    assert "Give each factor once" in cocge("predict", run, photo, "--known", "warm")[2]
    assert "tone=red" in cocge("predict", run, photo, "--new", "tone=red", "--known", "tone=red")[1]


@pytest.mark.parametrize("query", ["cold blue", "blue,,cold", ("blue", None, "cold")])
def test_retrieval_sums_over_the_free_factor(run, photo, query):
    predictor = Predictor.load(run)
    choices = predictor.predict(photo, topk=84)[0].choices
    expected = sum(choice.probability for choice in choices if choice.names[::2] == ("blue", "cold"))
    assert predictor.retrieve(query, photo)[0].probability == pytest.approx(expected, abs=1e-5)


def test_feasibility_is_between_any_two_factors(run, cocge):
    header, *rows = csv.reader(cocge("feasibility", run, "--between", "tone,colour", "--csv")[1].splitlines())
    assert (header[0], [row[0] for row in rows], float(rows[1][header.index("red")])) == (
        "tone / colour",
        ["cold", "warm"],
        1,
    )
    assert "--between" in cocge("feasibility", run)[1]


def test_feasibility_advises_no_setting_that_more_factors_refuse(run, cocge):
    status, out, _ = cocge("feasibility", run, "--between", "colour, shape")
    assert (status, "too few" in out, "prior" in out) == (0, True, False)


def test_compare_names_the_factors_and_says_that_their_numbers_differ(table, run, tmp_path, cocge):
    train(table, tmp_path, Config.create("best", **SETTINGS | {"factors": "colour,shape"}, epochs=8))
    status, out, err = cocge("compare", run, tmp_path)
    assert (status, "factors=colour,shape,tone" in out) == (0, True)
    assert ("different numbers of factors" in err, "split_seed" in err) == (True, False)


def test_the_audit_judges_each_factor_where_it_has_one_name(table, tmp_path, cocge):
    assert cocge("audit", table, *FORM, "--backbone", "small-cnn", "--out", tmp_path)[0] == 0
    rows = list(csv.DictReader((tmp_path / "audit.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert all(bool(row["tone"]) == bool(row["tone_probability"]) for row in rows)
    assert all(("|" in row["colour"]) != bool(row["colour_probability"]) for row in rows)


@pytest.mark.parametrize(("share", "is_listed"), [(0.02, False), (0.999, False), (0.5, True)])
def test_the_export_answers_as_predict_does(run, photo, share, is_listed, tmp_path):
    predictor = Predictor.load(run, device="cpu", unseen_share=share)
    states = predictor.space.states
    predictor = predictor.restricted(impossible=[{"colour": name} for name in states[2:]]) if is_listed else predictor
    export_onnx(predictor, tmp_path)
    tagger, known = Tagger(tmp_path), [{}, {"colour": states[0]}, {"colour": states[1], "shape": "circle"}]
    answers = tagger.predict([tagger.pixels(photo)] * 3, known)
    for found, expected in zip(answers, predictor.predict([photo] * 3, topk=5, known=known), strict=True):
        assert [(c["state"], c["object"], *c["further"]) for c in found["choices"]] == [
            c.names for c in expected.choices
        ]
        assert found["choices"][0]["labels"] == dict(zip(predictor.factors, expected.labels, strict=True))
        assert [c["probability"] for c in [*found["choices"], *found["factors"].values()]] == pytest.approx(
            [c.probability for c in [*expected.choices, *(side[0] for side in expected.by_factor)]], abs=1e-4
        )


def test_a_folder_of_labels_takes_no_factors(table, cocge):
    assert "holds no table of labels" in cocge("inspect", table.parent / "photos", *FORM)[2]


def test_an_error_names_the_right_flag_and_no_false_second_cause(table, cocge):
    assert "--columns and --factors" in cocge("inspect", table, "--factors", "color,shape,tone")[2]
    header, *rows = table.read_text().splitlines()
    other = table.with_name("lacking.csv")
    rows = [f"{row},{'train' if row.endswith(',') or ',red,' not in row else 'val'}" for row in rows]
    other.write_text("\n".join([f"{header},split", *rows]))
    assert "no training image has the colour 'red'" not in cocge("inspect", other, "--factors", "colour,shape,tone")[1]
