"""Runs whose backbone's last block learns after the model."""

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg import Checkpoint, CocgeError, Config, Predictor, evaluate, export_onnx, train
from cocge_pyg.datasets import FeatureDataset
from cocge_pyg.encoders import load_backbone
from cocge_pyg.encoders.features import extract_features
from cocge_pyg.inference.serve_onnx import Tagger
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.training.schedule import Schedule
from tests.encoders.test_transformers import saved
from tests.helpers import figures


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    torch.manual_seed(0)
    saved("Dinov2", folder := tmp_path_factory.mktemp("vit"))
    small = {"backbone": str(folder), "pooled_layers": [1, 2], "width": 16, "device": "cpu"}
    return Config.create("accurate", **small, epochs=2, tune_blocks=1, tune_epochs=2, tune_lr=1e-3)


@pytest.fixture(scope="module")
def tuned(config, shapes, tmp_path_factory):
    return train(shapes, tmp_path_factory.mktemp("tuned"), config)


def test_only_the_last_block_learns_and_only_after_the_model(tuned, config):
    assert [row["tuned"] for row in RunFolder(tuned.folder).read_log()] == [0, 0, 1, 1]
    assert tuned.best["epoch"] > 2
    old, new = load_backbone(config.backbone).weights(), Checkpoint.load(tuned.folder).backbone.weights()
    changed = {name for name in old if not torch.equal(old[name], new[name])}
    assert changed == {name for name in old if name.startswith(("encoder.layer.1.", "layernorm."))}


def test_evaluation_from_tokens_equals_prediction_from_pixels(tuned):
    data, checkpoint = FeatureDataset.of_run(tuned.folder, "val"), Checkpoint.load(tuned.folder)
    assert_close(data.features, extract_features(checkpoint.backbone, data.paths), atol=5e-3, rtol=0)
    assert evaluate(tuned.folder, split="val").metrics.auc == pytest.approx(tuned.best["auc"])
    assert checkpoint.off_topic(data.features).float().mean() < 0.1


def test_the_export_has_the_tuned_blocks(tuned, shapes, tmp_path):
    export_onnx(Predictor.load(tuned.folder), tmp_path)
    tagger = Tagger(tmp_path)
    photo = next(shapes.glob("images/*/*.png"))
    (answer,), (expected,) = (
        tagger.predict([tagger.pixels(photo.read_bytes())]),
        Predictor.load(tuned.folder).predict([photo]),
    )
    assert answer["choices"][0]["probability"] == pytest.approx(expected.choices[0].probability, abs=1e-4)


@pytest.mark.parametrize("last_epoch", [1, 2, 3])
def test_a_run_that_is_stopped_in_either_stage_resumes_to_the_same_end(last_epoch, tuned, config, shapes, tmp_path):
    def stop(report):
        if report.epoch == last_epoch:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(shapes, tmp_path, config, callbacks=[stop])
    assert figures(train(shapes, tmp_path, resume=True).history) == figures(tuned.history)
    assert RunFolder(tmp_path).model.read_bytes() == RunFolder(tuned.folder).model.read_bytes()


def test_a_finished_frozen_run_can_be_tuned_but_not_twice(tuned, config, shapes, tmp_path, cocge):
    train(shapes, tmp_path, config.updated(tune_blocks=0))
    status, _, log = cocge("train", shapes, "--out", tmp_path, "--resume", "--tune-blocks", 1)
    assert (status, "epoch 4, tuning 2/2" in log) == (0, True)
    assert figures(RunFolder(tmp_path).read_log()) == figures(tuned.history)
    for change in {"tune_epochs": 3}, {"epochs": 9}, {"tune_blocks": 0}:
        with pytest.raises(CocgeError, match=f"was trained with {next(iter(change))}="):
            train(shapes, tmp_path, config.updated(**change), resume=True)


def test_a_refit_goes_through_both_stages(config, shapes, tmp_path):
    kept = train(shapes, tmp_path, config.updated(refit=True)).best["epoch"]
    assert [row["tuned"] for row in RunFolder(tmp_path).refit.read_log()] == [0, 0, 1, 1][:kept]


def test_a_run_that_has_no_time_to_tune_says_so(config, shapes, tmp_path, caplog):
    train(shapes, tmp_path, config.updated(max_minutes=1e-6))
    assert "before any block was tuned" in caplog.text


def test_patience_ends_the_first_stage_and_a_better_frozen_epoch_stays(config):
    schedule, stages = Schedule(config.updated(epochs=9, patience=2)), []
    for auc in 1, 9, 2, 3, 5, 4:
        assert not schedule.is_done()
        stages.append(schedule.tunes_next())
        schedule.history.append(
            {"epoch": len(stages), "criterion": auc, "seen_only": 0, "seconds": 1, "tuned": stages[-1]}
        )
    assert (stages, schedule.is_done(), schedule.best()["epoch"]) == ([False] * 4 + [True] * 2, True, 2)
    assert schedule.for_refit(images=10**6).tune_blocks == 0
    schedule.history[4]["criterion"] = 10
    assert (schedule.best()["epoch"], schedule.for_refit(images=10**6).tune_epochs) == (5, 1)


@pytest.mark.parametrize("setting", [{"finetune": True}, {"extraction": "int8"}, {"features": "x_featurers.t7"}])
def test_settings_that_leave_nothing_to_tune_are_refused(setting):
    with pytest.raises(CocgeError, match="does not go with .*--tune-blocks 0|cannot learn in int8"):
        Config.create("accurate", backbone="facebook/dinov2-small", **setting)


@pytest.mark.parametrize(
    ("settings", "added"),
    [({}, {"extra_backbone", "whiten"}), ({"backbone": "facebook/dinov2-small"}, {"tune_blocks"})],
)
def test_accurate_is_best_with_a_second_backbone_or_with_tuning(settings, added):
    best, accurate = (Config.create(name, **settings).to_dict() for name in ("best", "accurate"))
    assert {name for name in best if best[name] != accurate[name]} == {"preset", *added}
