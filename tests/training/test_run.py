import itertools
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg import Checkpoint, CocgeError, CompositionSpace, evaluate, train
from cocge_pyg.data.benchmark import METADATA, PAIR_FOLDER
from cocge_pyg.nn.memory import check_memory
from cocge_pyg.store.folder import RunFolder
from cocge_pyg.utils import progress
from tests.helpers import QUICK_FLAGS, figures, make_model, make_space, quick_config

SETTINGS = [{}, {"world": "closed"}, {"finetune": True}, {"negatives": 4, "hard_mask": True}, {"dropout_on": "nodes"}]


def assert_same_model(first, second):
    weights = [Checkpoint.load(run).model.state_dict() for run in (first, second)]
    assert_close(*weights, rtol=0, atol=0)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def test_the_seed_decides_the_result_and_the_callers_generator_is_left_alone(shapes, finished, tmp_path):
    before = torch.get_rng_state()
    assert figures(train(shapes, tmp_path / "a", quick_config()).history) == figures(finished.history)
    assert figures(train(shapes, tmp_path / "b", quick_config(seed=1)).history) != figures(finished.history)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_resumed_run_equals_an_unbroken_one_and_evaluates_as_logged(settings, shapes, tmp_path):
    whole = train(shapes, tmp_path / "whole", quick_config(**settings))
    train(shapes, tmp_path / "parts", quick_config(**settings, epochs=1))
    assert figures(train(shapes, tmp_path / "parts", quick_config(**settings), resume=True).history) == figures(
        whole.history
    )
    assert_same_model(tmp_path / "whole", tmp_path / "parts")
    result = evaluate(whole.folder, split="val", device="cpu")
    assert result.metrics.auc == max(row["auc"] for row in whole.history)
    assert (result.epoch, result.metrics.bias) == (whole.best["epoch"], whole.best["bias"])


def test_a_resumed_run_keeps_its_dropout_when_its_preset_now_has_another(shapes, tmp_path):
    settings = {"preset": "ut-zappos", "words": "words", "aliases": {}, "epochs": 2}
    train(shapes, tmp_path, quick_config(**settings | {"dropout_on": "primitives", "epochs": 1}))
    with pytest.raises(CocgeError, match="dropout_on"):
        train(shapes, tmp_path, quick_config(**settings, dropout_on="nodes"), resume=True)
    assert len(train(shapes, tmp_path, quick_config(**settings), resume=True).history) == 2
    assert RunFolder(tmp_path).config().options["dropout_on"] == "primitives"


def test_a_run_with_the_presets_dropout_resumes_on_the_factored_path_and_reports_the_form(shapes, tmp_path):
    settings = {"preset": "ut-zappos", "words": "words", "aliases": {}}
    for folder, path, form in ("plain", "auto", "nodes"), ("fast", "factored", "primitives"):
        train(shapes, tmp_path / folder, quick_config(**settings, epochs=1, path=path))
        assert evaluate(tmp_path / folder, split="val", device="cpu").dropout_on == form
    config = RunFolder(tmp_path / "plain").config().updated(path="factored", epochs=2)
    assert len(train(shapes, tmp_path / "plain", config, resume=True).history) == 2


def test_a_form_of_dropout_that_no_preset_had_is_not_taken_over_on_resuming(shapes, tmp_path):
    train(shapes, tmp_path, quick_config(epochs=1, dropout_on="nodes"))
    with pytest.raises(CocgeError, match="dropout_on=nodes, not primitives"):
        train(shapes, tmp_path, quick_config(), resume=True)


def test_a_stop_before_any_write_resumes_to_the_same_result(shapes, finished, tmp_path):
    replace = Path.replace
    for allowed in itertools.count():
        out, writes = tmp_path / str(allowed), itertools.count()

        def dying(source, target, allowed=allowed, writes=writes):
            if next(writes) == allowed:
                raise KeyboardInterrupt
            return replace(source, target)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            try:
                train(shapes, out, quick_config())
                break
            except KeyboardInterrupt:
                pass
        assert figures(train(shapes, out, quick_config(), resume=True).history) == figures(finished.history)
        assert_same_model(out, finished.folder)
        assert len(RunFolder(out).log.read_text().splitlines()) == 4
    assert allowed >= 10


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_result(shapes, tmp_path, cocge):
    killed, whole = RunFolder(tmp_path / "killed"), RunFolder(tmp_path / "whole")
    command = ["train", str(shapes), *QUICK_FLAGS, "--epochs", "12", "--out"]
    with subprocess.Popen([sys.executable, "-m", "cocge_pyg", *command, killed.path]) as process:
        while not killed.log.exists() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert not killed.result.exists()
    assert cocge("train", shapes, "--out", killed.path, "--resume")[0] == cocge(*command, whole.path)[0] == 0
    assert figures([killed.read_result()]) == figures([whole.read_result()])
    assert_same_model(killed.path, whole.path)


def test_no_test_label_reaches_an_open_world_run(data, finished, tmp_path):
    records = torch.load(data / METADATA, weights_only=True)
    wrong = {"attr": "blue", "obj": "circle"}
    torch.save([record | wrong if record["set"] == "test" else record for record in records], data / METADATA)
    (data / PAIR_FOLDER / "test_pairs.txt").write_text("blue circle\n")
    assert figures(train(data, tmp_path / "run", quick_config()).history) == figures(finished.history)
    assert_same_model(tmp_path / "run", finished.folder)
    assert evaluate(tmp_path / "run").metrics != evaluate(finished.folder).metrics


def test_patience_counts_from_the_best_epoch(shapes, tmp_path):
    result = train(shapes, tmp_path, quick_config(epochs=99, patience=2))
    assert len(result.history) == result.best["epoch"] + 2


def test_fine_tuning_changes_the_backbone_and_a_frozen_run_does_not(shapes, finished, tmp_path):
    train(shapes, tmp_path, quick_config(finetune=True, epochs=1))
    frozen, tuned = (next(Checkpoint.load(run).backbone.parameters()) for run in (finished.folder, tmp_path))
    assert 0 < (frozen - tuned).abs().max() < 10 * quick_config().backbone_lr


def test_a_run_is_never_replaced_unasked_nor_by_one_that_cannot_start(shapes, finished, tmp_path):
    out = shutil.copytree(finished.folder, tmp_path / "run")
    for config, flags, message in [
        (quick_config(), {}, "holds a finished run"),
        (quick_config(lr=0.1), {"resume": True}, "was trained with lr=0.001"),
        (quick_config(words="absent.txt"), {"overwrite": True}, "no such file"),
    ]:
        with pytest.raises(CocgeError, match=message):
            train(shapes, out, config, **flags)
        assert contents(out) == contents(finished.folder)
    assert len(train(shapes, out, quick_config(epochs=1), overwrite=True).history) == 1


def test_two_runs_cannot_share_a_folder(shapes, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(CocgeError, match="Another process"):
        train(shapes, tmp_path, quick_config())


def test_resuming_on_other_words_is_refused(data, finished, tmp_path):
    (data / "words.txt").write_text((data / "words.txt").read_text().replace("-1", "-2"))
    with pytest.raises(CocgeError, match="have changed since"):
        train(data, shutil.copytree(finished.folder, tmp_path / "run"), resume=True)


def test_a_closed_run_says_which_pairs_its_graph_lacks(data, tmp_path):
    (data / PAIR_FOLDER / "test_pairs.txt").write_text("")
    train(data, tmp_path / "run", quick_config(world="closed", epochs=1))
    result = evaluate(tmp_path / "run", split="val", world="open")
    assert (result.candidates, result.outside_graph) == (42, 8)
    assert evaluate(tmp_path / "run").metrics.auc is None


def test_a_feature_file_needs_no_images(data, tmp_path):
    files = [record["image"] for record in torch.load(data / METADATA, weights_only=True)]
    torch.save({"features": torch.randn(len(files), 11), "files": files}, data / "net_featurers.t7")
    shutil.rmtree(data / "images")
    with pytest.raises(CocgeError, match="give --features .*net_featurers.t7"):
        train(data, tmp_path / "run", quick_config())
    result = train(data, tmp_path / "run", quick_config(features=data / "net_featurers.t7"))
    assert evaluate(tmp_path / "run", split="val").metrics.auc == result.best["auc"]


def test_what_cannot_fit_is_refused_with_its_size_and_the_cure(monkeypatch):
    monkeypatch.setattr("cocge_pyg.nn.memory.device_memory", lambda device: 2**30)
    names, cpu = [str(n) for n in range(5000)], torch.device("cpu")
    with pytest.raises(CocgeError, match=r"5,000 objects would need about 2.8 GiB.*fewer states"):
        check_memory(CompositionSpace(names, names, torch.tensor([0])), cpu)
    space = make_space(413, 674)
    check_memory(space, cpu, make_model(space, dropout=0.5, negatives=0).step_bytes(256))
    with pytest.raises(CocgeError, match="no extra edges or node dropout"):
        check_memory(space, cpu, make_model(space, dropout=0.5, negatives=0, dropout_on="nodes").step_bytes(256))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-100], "damaged"),
        (lambda content: re.sub(rb'version\\": \d', rb'version\\": 9', content, count=1), "Upgrade cocge_pyg"),
    ],
)
def test_a_truncated_or_newer_checkpoint_is_explained(damage, message, finished, tmp_path):
    RunFolder(tmp_path).model.write_bytes(damage(RunFolder(finished.folder).model.read_bytes()))
    with pytest.raises(CocgeError, match=message):
        Checkpoint.load(tmp_path)


def test_a_long_epoch_shows_its_progress_in_the_log(shapes, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "cocge_pyg")
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    train(shapes, tmp_path, quick_config(epochs=1))
    assert "epoch 1: 1 of " in caplog.text
