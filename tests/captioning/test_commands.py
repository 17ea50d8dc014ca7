import csv
import io
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from cocge_pyg import CocgeError
from cocge_pyg.captioning import CaptionConfig, Describer, evaluate_captions, metrics, sizing, train_captioner
from cocge_pyg.captioning.checkpoint import CaptionCheckpoint
from cocge_pyg.captioning.data import CaptionSplit
from cocge_pyg.captioning.decoding import FAULT_COST
from cocge_pyg.captioning.runs import CaptionFolder
from cocge_pyg.encoders.features import extract_features

pytest.importorskip("pycocoevalcap")

SPLIT = CaptionSplit(("a", "b"), ((("a", "dog", "runs", "on", "grass"),), (("two", "cats", "sleep", "in", "bed"),)))


@pytest.mark.slow
def test_the_demo_learns_to_name_what_tells_images_apart(cocge, tmp_path):
    assert cocge("caption", "demo", "--out", tmp_path / "disc")[0] == 0
    table = tmp_path / "disc" / "dots" / "captions.csv"
    flags = "--start-from", tmp_path / "disc", "--objective", "mle"
    assert cocge("caption", "train", table, "--out", tmp_path / "mle", *flags)[0] == 0
    disc, mle = (json.loads(cocge("caption", "evaluate", tmp_path / name, "--json")[1]) for name in ("disc", "mle"))
    # Against one look-alike each, 80 test images leave the figure to the processor's rounding.
    assert disc["second_accuracy_five"] > mle["second_accuracy_five"] + 5
    assert disc["distinct"] > mle["distinct"]


def test_the_model_file_alone_captions_photos_as_evaluation_does(cocge, caption_run, tmp_path):
    pairs, model = evaluate_captions(caption_run).pairs, shutil.copy(caption_run / "model.safetensors", tmp_path)
    (tmp_path / "bad.png").write_text("no image")
    images = [tmp_path / "bad.png", *(pair.image for pair in pairs)]
    rows = list(csv.DictReader(cocge("caption", "describe", model, *images, "--csv")[1].splitlines()))
    assert [row["caption"] for row in rows] == ["", *(pair.caption for pair in pairs)]
    assert "corrupt" in json.loads(cocge("caption", "describe", model, *images, "--json")[1])[0]["error"]
    assert cocge("caption", "describe", model, images[0])[0] == 1


def test_against_chooses_the_candidate_with_the_widest_gap(caption_run, dots):
    networks, paths = CaptionCheckpoint.load(caption_run), [dots.parent / "images" / f"{n}.png" for n in (0, 1)]
    inputs = networks.standardised(extract_features(networks.backbone, paths))
    found, scores = networks.search(inputs[:1], 20, 20)
    candidates = found[scores > -FAULT_COST]
    with torch.no_grad():
        own, other = networks.judge(inputs, candidates)
    expected = networks.vocabulary.decode(candidates)[(own - other).argmax()]
    assert Describer.load(caption_run).describe(paths[0], against=paths[1])[0].caption == " ".join(expected)
    describer = Describer.load(caption_run)
    assert describer.describe(paths, against=paths[1])[1] == describer.describe(paths[1], beam=20)[0]


def test_accuracy_counts_the_pairs_that_the_judge_gets_right(caption_run):
    result, networks = evaluate_captions(caption_run, split="train"), CaptionCheckpoint.load(caption_run)
    wins = []
    for pair in result.pairs:
        inputs = networks.standardised(extract_features(networks.backbone, [pair.image, pair.distractor]))
        own, other = networks.second_judge(inputs, networks.vocabulary.encode([tuple(pair.caption.split())]))
        wins.append((bool(own > other), pair.hard))
    assert result.figures["second_accuracy"] == pytest.approx(100 * sum(win for win, _ in wins) / 48)
    assert result.figures["second_accuracy_hard"] == pytest.approx(100 * sum(map(all, wins)) / 10)


def test_each_image_is_also_judged_against_its_five_nearest(caption_run):
    result, networks = evaluate_captions(caption_run, split="train"), CaptionCheckpoint.load(caption_run)
    features = networks.backbone.cached_features([pair.image for pair in result.pairs], False)
    tokens = networks.vocabulary.encode([tuple(pair.caption.split()) for pair in result.pairs])
    fits, expected = networks.second_judge(networks.standardised(features), tokens), []
    for row, whole in enumerate(features[:, 0]):
        nearest = (features[:, 0] - whole).norm(dim=1).argsort()[1:6]
        expected.append(float((fits[row, row] > fits[nearest, row]).double().mean()))
    assert result.by_image["second_accuracy_five"] == pytest.approx(expected)
    assert result.figures["second_accuracy_five"] == pytest.approx(100 * sum(expected) / 48)


def test_loops_are_counted_and_blocked(dots, tiny, tmp_path):
    untrained = tiny.updated(objective="mle", mle_epochs=1, lr=1e-6)
    faults = []
    for block in False, True:
        train_captioner(dots, tmp_path, untrained.updated(block_loops=block), resume=True)
        figures = evaluate_captions(tmp_path).figures
        faults.append(figures["repeats"] + figures["open_endings"])
    assert faults[0] > faults[1] == 0


def test_few_photos_get_a_warning_and_the_short_schedule(cocge, dots, tmp_path):
    quick = [f"--set={name}=1" for name in ("judge_epochs", "mle_epochs", "tune_epochs")]
    status, _, log = cocge("caption", "train", dots, "--out", tmp_path, "--backbone", "small-cnn", *quick)
    assert (status, "Expect poor captions" in log, "your 48 training photos" in log) == (0, True, True)
    config = CaptionFolder(tmp_path).config()
    assert (config.samples, config.width, config.mle_epochs, config.image_size) == (3, 256, 1, None)
    assert sizing.default_config(113_000, config.backbone) == CaptionConfig()


def test_copies_of_the_references_score_the_most():
    figures = metrics.caption_metrics(SPLIT.all_captions, SPLIT)
    assert figures == pytest.approx({"bleu4": 1, "rouge_l": 1, "cider": 10, "distinct": 2, "length": 5})


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
@pytest.mark.slow
def test_meteor_runs_through_java():
    assert metrics.caption_metrics(SPLIT.all_captions, SPLIT, meteor=True)["meteor"] == pytest.approx(1)


def test_missing_tools_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "which", lambda _: "java")
    monkeypatch.setattr(metrics._tool("spice"), "__file__", str(tmp_path / "spice.py"))
    with pytest.raises(CocgeError, match="get_stanford_models"):
        metrics.check_tools(spice=True)
    monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.raises(CocgeError, match="need Java"):
        metrics.check_tools(meteor=True)
    monkeypatch.setattr(metrics, "find_spec", lambda _: None)
    with pytest.raises(CocgeError, match=r"cocge_pyg\[captioning\]"):
        metrics.check_tools()


def test_a_spice_subclass_averages_the_images_that_have_it(monkeypatch):
    kinds = "Color", "Attribute", "Cardinality", "Object", "Relation", "Size"
    images = [{kind: {"f": float("nan")} for kind in kinds} | {"Color": {"f": f}} for f in (0.2, float("nan"), 0.4)]
    tool = type("Spice", (), {"compute_score": lambda *_: (0.1, images)})
    monkeypatch.setattr(metrics._tool("spice"), "Spice", tool)
    assert metrics._spice({}, {}) == pytest.approx({"spice": 0.1, "spice_color": 0.3})


def test_what_spices_process_prints_stays_out_of_the_results(monkeypatch, capfd):
    def compute_score(*_):
        subprocess.check_call([sys.executable, "-S", "-c", "print('SPICE evaluation took: 2 s')"])
        return 0.1, []

    monkeypatch.setattr(metrics._tool("spice"), "Spice", type("Spice", (), {"compute_score": compute_score}))
    metrics._spice({}, {})
    os.write(1, b"{}")
    assert capfd.readouterr() == ("{}", "SPICE evaluation took: 2 s\n")


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such file name")
def test_a_files_name_stays_text_in_descriptions(cocge, caption_run, dots, tmp_path):
    photo = shutil.copy(next(dots.parent.rglob("*.png")), tmp_path / "a\x1b[31m\r=1+1\n.png")
    out = cocge("caption", "describe", caption_run, photo)[1]
    assert (r"a\x1b[31m\r=1+1\n.png: " in out, out.count("\n")) == (True, 1)
    out = cocge("caption", "describe", caption_run, photo, "--csv")[1]
    assert [row[0] for row in csv.reader(io.StringIO(out, newline=""))] == ["image", str(photo)]


def test_a_bad_setting_names_its_line(cocge, dots, tmp_path):
    (tmp_path / "a.yaml").write_text("width: 8\nbeem: 3")
    error = cocge("caption", "train", dots, "--out", tmp_path / "run", "--config", tmp_path / "a.yaml")[2]
    assert "a.yaml, line 2: Unknown setting 'beem'. Did you mean 'beam'?" in error


@pytest.mark.slow
def test_the_experiment_writes_every_row(dots, tiny, tmp_path, monkeypatch):
    script = Path(__file__).parents[2] / "experiments" / "captions.py"
    settings = [f"--set={name}={value}" for name, value in tiny.to_dict().items() if name != "columns"]
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", ["", f"--data={dots}", f"--runs={tmp_path}", f"--out={tmp_path}", *settings])
    runpy.run_path(str(script), run_name="__main__")
    rows = list(csv.DictReader((tmp_path / "captions.csv").read_text().splitlines()))
    assert [0 <= float(row["second_accuracy"]) <= 100 for row in rows] == [True] * 11
