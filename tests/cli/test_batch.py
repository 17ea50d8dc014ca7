"""Many answers into a file, from folders and from listings; thresholds, rules and frames."""

import json
import shutil

import pandas
import pytest
import torch

from cocge_pyg import CocgeError, Predictor
from cocge_pyg.encoders import features
from cocge_pyg.inference.reliability import thresholds_for


@pytest.fixture(scope="module")
def predictor(own_run):
    return Predictor.load(own_run)


@pytest.fixture(scope="module")
def photos(labels):
    return sorted(labels.parent.glob("photos/*/*.png"))[::17]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_job_that_was_stopped_goes_on_and_has_each_row_once(
    suffix, own_run, predictor, labels, tmp_path, cocge, monkeypatch
):
    def extract(backbone, paths, **options):
        if len(extracted) == 100:
            raise KeyboardInterrupt
        extracted.extend(paths)
        return plain(backbone, paths, **options)

    folder, out, plain, extracted = labels.with_name("photos"), tmp_path / f"a.{suffix}", features.extract_features, []
    expected = predictor.predict(folder).to_frame()
    monkeypatch.setenv("COCGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("cocge_pyg.inference.predictor._IMAGES_AT_ONCE", 50)
    monkeypatch.setattr(features, "extract_features", extract)
    assert (cocge("predict", own_run, folder, "--out", out)[0], out.exists()) == (130, False)
    extracted.append(None)
    assert (cocge("predict", own_run, folder, "--out", out)[0], len(extracted)) == (0, 205)
    found = pandas.read_json(out, lines=True) if suffix == "jsonl" else getattr(pandas, f"read_{suffix}")(out)
    assert (list(found), list(found.image), list(found.colour)) == (
        list(expected),
        list(expected.image),
        list(expected.colour),
    )
    assert list(found.best_shape_probability) == pytest.approx(list(expected.best_shape_probability), abs=1e-4)
    assert "exists" in cocge("predict", own_run, folder, "--out", out)[2]


def test_a_listing_keeps_its_columns_and_its_labels_are_known(own_run, predictor, photos, tmp_path, cocge):
    for number, photo in enumerate(photos[:2]):
        shutil.copy(photo, tmp_path / f"{number}.png")
    lines = [
        "SKU;file;Colour;status",
        "007;0.png;GREEN;new",
        "8;1.png;;=1",
        ";;;",
        "9;1.png;mauve;",
        "10;2.png;;",
        "11;0.png,1.png;;",
    ]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    assert "3 error" in cocge("predict", own_run, tmp_path / "t.csv", "--out", tmp_path / "a.jsonl")[1]
    rows = list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines()))
    first, second = predictor.predict(photos[:2], known=[{"colour": "green"}, None])
    assert [(row["SKU"], row["status"], row["Colour"], row["shape"]) for row in rows] == [
        ("007", "new", "GREEN", first.labels[1]),
        ("8", "=1", *second.labels),
        ("9", "", "mauve", None),
        ("10", "", None, None),
        ("11", "", None, None),
    ]
    assert (rows[0]["best_colour"], rows[0]["probability"]) == (
        "green",
        pytest.approx(first.choices[0].probability, abs=1e-5),
    )
    causes = ["line 5: Unknown colour 'mauve'", "line 6: there is no file", "line 7: it has several photos"]
    assert all(
        cause in row["error"] and row["answer_status"] == "error" for cause, row in zip(causes, rows[2:], strict=True)
    )


def test_a_list_of_known_labels_must_fit(predictor, photos):
    with pytest.raises(CocgeError, match="known has 1 entries, for 12 samples"):
        predictor.predict(photos, known=[{}])


def test_a_threshold_leaves_room_for_chance():
    sure = torch.linspace(1, 0, 1000)
    held_out = torch.stack([torch.stack([sure, right.float()], dim=1) for right in (sure > 0.5, sure > 0.995)], dim=1)
    half, hardly = thresholds_for(held_out, 0.9)
    assert (0.54 < half.share < 500 / 0.9 / 1000, half.probability) == (True, pytest.approx(1 - half.share, abs=0.002))
    assert (hardly.share, hardly.probability) == (0, float("inf"))


def test_only_the_labels_that_are_sure_enough_are_answered(own_run, predictor, labels, tmp_path, cocge):
    accuracy = next(p / 100 for p in range(20, 100) if 0 < predictor.thresholds(p / 100)["colour"].share < 0.8)
    status, out, log = cocge(
        "predict", own_run, labels.with_name("photos"), "--min-accuracy", accuracy, "--out", tmp_path / "a.csv"
    )
    found, least = pandas.read_csv(tmp_path / "a.csv"), predictor.thresholds(accuracy)["colour"]
    is_sure = found.best_colour_probability >= least.probability
    assert (status, set(is_sure), list(found.colour.notna())) == (0, {True, False}, list(is_sure))
    assert (set(found.status[~is_sure]) <= {"unsure", "off_topic"}, f"for {least.share:.0%} of" in log) == (True, True)
    assert f"{is_sure.sum()} of 204 have an answer for colour" in out


def test_rules_need_no_training_and_last(own_run, predictor, photos, tmp_path, cocge):
    (tmp_path / "no.csv").write_text("colour,shape\nBlue,\ngreen,square")
    tree = [
        {"shape": "circle", "colour": "green"},
        {"shape": "=1+1", "colour": "<b>"},
        {"shape": "egg", "colour": "<b>"},
    ]
    predictor.restricted(impossible=tmp_path / "no.csv", hierarchy=tree).save(tmp_path / "model")
    everything = set(predictor.space.decode(predictor.space.pair_ids))
    (prediction,) = Predictor.load(tmp_path / "model").predict(photos[0], topk=99)
    gone = {pair for pair in everything if pair[0] == "blue"} | {
        ("green", "square"),
        ("green", "=1+1"),
        ("<b>", "circle"),
    }
    assert {choice.names for choice in prediction.choices} == everything - gone
    assert sum(choice.probability for choice in prediction.choices) == pytest.approx(1)
    (tmp_path / "no.csv").write_text("colour\nbleu")
    assert "line 2: Unknown colour 'bleu'" in cocge("predict", own_run, *photos, "--impossible", tmp_path / "no.csv")[2]


def test_a_notebook_shows_names_as_text(predictor, photos):
    page = predictor.predict(photos, known={"colour": "<b>"})._repr_html_()
    assert ("&lt;b&gt;" in page, "<b>" in page) == (True, False)
    assert f"{predictor.checkpoint.accuracy['percent']:.0f}% right" in repr(predictor)
