"""What a release stored opens in this one, and a damaged or newer file is refused clearly."""

import errno
import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
import safetensors
import safetensors.torch

from cocge_pyg import Checkpoint, CocgeError, Config, Predictor, evaluate, train, write_report
from cocge_pyg.captioning import CaptionConfig, score_survey, train_captioner
from cocge_pyg.captioning.runs import CaptionFolder
from cocge_pyg.encoders import features, tokens
from cocge_pyg.inference.serve_onnx import Tagger
from cocge_pyg.store.folder import RunFolder
from tests.release.stored import ARCHIVES, RUNS, captions, model_behaviour, photos, predictions

RESUME = "train frozen/data/labels.csv --out frozen --resume"
RESUME_CAPTIONS = "caption train captions/data/labels.csv --out captions --resume"
READERS = {
    "frozen/model.safetensors": "evaluate frozen",
    "frozen/refit/model.safetensors": "predict frozen frozen/data",
    "frozen/held-out.safetensors": "evaluate frozen --split val",
    "frozen/cross-validation.safetensors": "evaluate frozen",
    "frozen/resume.safetensors": RESUME,
    "frozen/run.json": RESUME,
    "frozen/split.json": "evaluate frozen",
    "captions/model.safetensors": "caption describe captions captions/data",
    "captions/stage-mle.safetensors": RESUME_CAPTIONS,
    "captions/run.json": RESUME_CAPTIONS,
    "captions/split.json": "caption survey captions --out other",
    "survey/key.json": "caption score-survey survey survey/answers.json",
    "survey/answers.json": "caption score-survey survey survey/answers.json",
}


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def expected(request, tmp_path, monkeypatch):
    """Works in a fresh copy of a release's files."""
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COCGE_CACHE", "cache")
    return json.loads(Path("expected.json").read_text())


def edit_record(path, change):
    if path.suffix == ".json":
        path.write_text(json.dumps(change(json.loads(path.read_text()))))
        return
    with safetensors.safe_open(path, "pt") as file:
        record = change(json.loads(file.metadata()["cocge"]))
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()), {"cocge": json.dumps(record)}))


def trained_files():
    return {path: path.read_bytes() for path in Path().glob("[fc]*/**/*.safetensors") if path.parts[0] != "cache"}


@pytest.fixture(params=RUNS)
def run(request, expected):
    if request.param not in expected:
        pytest.skip("that release had no such run")
    return request.param


def test_there_is_an_archive():
    assert ARCHIVES[0].name == "stored-0.1.0.zip"


def test_a_run_predicts_evaluates_and_reports_the_same(run, expected):
    found, stored = (
        [*itertools.chain(*itertools.chain(*rows))] for rows in (predictions(run), expected[run]["predictions"])
    )
    assert found == pytest.approx(stored, abs=1e-3)
    metrics = evaluate(run, split="val").metrics
    for name in "auc", "best_seen", "best_unseen", "bias":
        assert getattr(metrics, name) == pytest.approx(expected[run]["figures"][name], abs=1e-3)
    if run != "tuned":  # That one was stopped before its end.
        assert RunFolder(run).read_result()["epoch"] == RunFolder(run).validated().epoch
    assert "Training loss" in write_report(run).read_text(encoding="utf-8")


def test_a_run_goes_on(run, expected):
    if run == "tuned":
        pytest.skip("it has a test of its own")
    folder = RunFolder(run)
    before = [row["loss"] for row in folder.read_log()]
    history = train(f"{run}/data/labels.csv", run, folder.config().updated(epochs=9), resume=True).history
    assert [row["loss"] for row in history[:-1]] == before
    assert history[-1]["epoch"] == 9


def test_a_tuned_run_goes_on_from_its_cached_tokens(expected, monkeypatch):
    if "tuned" not in expected:
        pytest.skip("that release had no tuning")
    monkeypatch.setattr(tokens, "extract_features", lambda *_, **__: pytest.fail("extracted again"))
    history = train("tuned/data/labels.csv", "tuned", resume=True).history
    assert [row["tuned"] for row in history] == [0] * 8 + [1, 1]


def test_a_program_that_names_the_preset_resumes_with_the_runs_own_model(expected):
    started = RunFolder("frozen").config()
    settings = {
        name: getattr(started, name) for name in ("backbone", "batch_size", "lr", "image_size", "pooled_layers")
    }
    config = Config.create("best", **settings, hidden=8, embedding=8).updated(epochs=9)
    assert train("frozen/data/labels.csv", "frozen", config, resume=True).history[-1]["epoch"] == 9
    assert Checkpoint.load("frozen").config.model == started.model


def test_an_export_is_served_the_same(expected):
    if "factors" not in expected:
        pytest.skip("that release had no export")
    tagger = Tagger(Path("export"))
    (best, _) = tagger.predict([tagger.pixels(photos("factors")[0].read_bytes())])[0]["choices"]
    found = [best["state"], best["object"], *best["further"], best["probability"]]
    assert found == pytest.approx(expected["factors"]["predictions"][0][0], abs=1e-3)


def test_a_captioning_run_describes_the_same_and_goes_on(expected):
    assert captions("captions") == expected["captions"]
    config = CaptionFolder("captions").config().updated(tune_epochs=2)
    history = train_captioner("captions/data/labels.csv", "captions", config, resume=True).history
    assert [row["epoch"] for row in history[-3:]] == [30, 1, 2]
    assert bool(CaptionFolder("captions").config().block_loops) == ("tuned" in expected)  # Off in 0.1.0.
    assert score_survey("survey", "survey/answers.json").accuracy == 75


def test_a_stage_that_is_older_than_a_setting_goes_on(expected):
    def without_samples(record):
        del record["recipe"]["samples"]
        return record

    edit_record(Path("captions/stage-tune.safetensors"), without_samples)
    assert train_captioner("captions/data/labels.csv", "captions", resume=True).history[-1]["stage"] == "tune"


def test_the_feature_cache_still_hits(expected, monkeypatch):
    monkeypatch.setattr(features, "extract_features", lambda *_, **__: pytest.fail("extracted again"))
    assert len(Predictor.load("frozen").retrieve("red", photos("frozen"), topk=3)) == 3


def test_every_model_has_the_same_tensors_and_scores(expected):
    for name, world, options, stored in expected["models"]:
        found = model_behaviour(name, world, options)
        assert found["shapes"] == stored["shapes"], name
        assert found["scores"] == pytest.approx(stored["scores"], rel=1e-6, abs=1e-12), name


@pytest.mark.parametrize("file", READERS)
def test_a_newer_or_truncated_file_is_named_and_nothing_is_lost(file, expected, cocge):
    if not (path := Path(file)).exists():
        pytest.skip("that release had no such file")
    whole = path.read_bytes()
    edit_record(path, lambda record: record | {"version": 99})
    for content, cure in [(path.read_bytes(), "Upgrade"), *((whole[:size], "Restore") for size in (0, 9, -9))]:
        path.write_bytes(content)
        before = trained_files()
        status, _, err = cocge(*READERS[file].split())
        assert (status, str(path) in err, cure in err) == (1, True, True), err
        assert trained_files() == before


@pytest.mark.parametrize("file", ["frozen/model.safetensors", "frozen/run.json", "captions/model.safetensors"])
def test_a_later_releases_setting_asks_for_an_upgrade(file, expected, cocge):
    edit_record(Path(file), lambda record: record | {"config": record["config"] | {"novelty": 1}})
    assert "'novelty', which this release lacks. Upgrade" in cocge(*READERS[file].split())[2]


def test_resuming_notices_that_the_best_epoch_is_lost(expected):
    def first_is_best(record):
        record["history"][0]["criterion"] = 101
        return record

    edit_record(Path("frozen/resume.safetensors"), first_is_best)
    Path("frozen/model.safetensors").unlink()
    with pytest.raises(CocgeError, match="does not hold the best epoch, 1"):
        train("frozen/data/labels.csv", "frozen", resume=True)


def test_the_report_does_without_the_log(expected):
    Path("frozen/log.csv").unlink()
    assert "Training loss" not in write_report("frozen").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("run", ["frozen", "captions"])
def test_a_full_disk_at_any_write_leaves_a_model_and_a_run_that_goes_on(run, expected):
    def longer():
        table, config = f"{run}/data/labels.csv", (RunFolder if run == "frozen" else CaptionFolder)(run).config()
        if isinstance(config, CaptionConfig):
            result = train_captioner(table, run, config.updated(tune_epochs=2), resume=True)
        else:
            result = train(table, run, config.updated(epochs=9, refit=False), resume=True)
        return [row["loss"] for row in result.history]

    shutil.copytree(run, "start")
    uninterrupted = longer()
    for allowed in itertools.count():
        shutil.rmtree(run)
        shutil.copytree("start", run)
        writes = itertools.count()

        def fsync(_, allowed=allowed, writes=writes):
            if next(writes) >= allowed:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                longer()
                break
            except CocgeError as error:
                message = str(error)
        assert "Free some space" in message
        assert len((predictions if run == "frozen" else captions)(run)) == 16
        assert not list(Path(run).glob(".*.partial"))
        assert longer() == uninterrupted
    assert allowed >= 5
