import shutil

import pytest
import torch

from cocge_pyg import CocgeError
from cocge_pyg.captioning import stages, train_captioner, training
from cocge_pyg.captioning.checkpoint import CaptionCheckpoint
from cocge_pyg.captioning.data import read_captions
from cocge_pyg.captioning.regions import RegionBackbone
from cocge_pyg.encoders import load_backbone


def same(first, second):
    first, second = first.state_dict(), second.state_dict()
    return all(torch.equal(value, second[name]) for name, value in first.items())


@pytest.mark.parametrize("saves", [1, 5, 8])
def test_a_run_killed_in_any_stage_resumes_to_the_same_model(saves, dots, tiny, caption_run, tmp_path, monkeypatch):
    write, count = stages.write_atomically, iter(range(100))

    def dying(path, content):
        if next(count) == saves:
            raise KeyboardInterrupt
        write(path, content)

    monkeypatch.setattr(stages, "write_atomically", dying)
    with pytest.raises(KeyboardInterrupt):
        train_captioner(dots, tmp_path, tiny)
    train_captioner(dots, tmp_path, resume=True)
    assert same(CaptionCheckpoint.load(tmp_path), CaptionCheckpoint.load(caption_run))


@pytest.mark.parametrize("captioner", ["fc", "attention"])
@pytest.mark.parametrize("objective", ["mle", "mle+disc", "cider", "cider+disc"])
def test_variants_start_from_the_same_stages(captioner, objective, dots, tiny, caption_run, tmp_path, caplog):
    caplog.set_level("INFO")
    train_captioner(dots, tmp_path, tiny.updated(captioner=captioner, objective=objective), start_from=caption_run)
    new, old = CaptionCheckpoint.load(tmp_path), CaptionCheckpoint.load(caption_run)
    assert same(new.judge, old.judge)
    assert not same(new.judge, new.second_judge)
    assert "judge 1/2" not in caplog.text
    assert ("mle 1/3" in caplog.text) == (captioner == "fc")
    assert same(new.captioner, new.mle) == (objective == "mle")
    if captioner == "attention":
        assert same(new.captioner, old.captioner) == (objective == "cider+disc")


@pytest.mark.parametrize("change", [{"judge_loss": "softmax"}, {"look_alikes": 4}])
def test_another_reward_leaves_the_measuring_judge_as_it_was(change, dots, tiny, caption_run, tmp_path):
    train_captioner(dots, tmp_path, tiny.updated(**change), start_from=caption_run)
    new, old = CaptionCheckpoint.load(tmp_path), CaptionCheckpoint.load(caption_run)
    assert same(new.second_judge, old.second_judge)
    assert same(new.mle, old.mle)
    assert same(new.judge, old.judge) == ("judge_loss" not in change)
    assert not same(new.captioner, old.captioner)


def test_test_captions_do_not_reach_training(dots, tiny, caption_run, tmp_path):
    held_out, copy = read_captions(dots).split("test").images, shutil.copytree(dots.parent, tmp_path / "data")
    rows = [line.split(",") for line in dots.read_text().splitlines()]
    (copy / dots.name).write_text("\n".join(f"{a},{'zebra' if a in held_out else b}" for a, b in rows))
    train_captioner(copy / dots.name, tmp_path / "run", tiny)
    assert same(CaptionCheckpoint.load(tmp_path / "run"), CaptionCheckpoint.load(caption_run))


def test_a_run_is_not_replaced_or_changed_by_mistake(dots, tiny, caption_run, finished, tmp_path):
    run = shutil.copytree(caption_run, tmp_path / "run")
    before = {path: path.read_bytes() for path in run.iterdir()}
    for settings, resume, message in [
        ({}, False, "holds a finished run"),
        ({"width": 8}, True, "width=16, not 8"),
        ({"mle_epochs": 9}, True, "mle_epochs=3, not 9"),
        ({"objective": "mle"}, True, "has been fine-tuned"),
    ]:
        with pytest.raises(CocgeError, match=message):
            train_captioner(dots, run, tiny.updated(**settings), resume=resume)
    with pytest.raises(CocgeError, match="Unknown backbone"):
        train_captioner(dots, run, tiny.updated(backbone="nothing"), overwrite=True)
    assert {path: path.read_bytes() for path in run.iterdir()} == before
    with pytest.raises(CocgeError, match="is a cocge run file, not a cocge caption run file"):
        train_captioner(dots, shutil.copytree(finished.folder, tmp_path / "other"), tiny, resume=True)


def test_regions_are_the_cells_of_the_map_whose_mean_is_the_feature():
    plain, pixels = load_backbone("small-cnn"), torch.randint(255, (2, 32, 32, 3))
    backbone = RegionBackbone(plain, 2)
    rows = backbone(pixels).unflatten(1, backbone.shape)
    torch.testing.assert_close([rows[:, 0], rows[:, 1:].mean(dim=1)], [plain(pixels)] * 2)
    assert len({plain.fingerprint(), backbone.fingerprint(), RegionBackbone(plain, 3).fingerprint()}) == 3


@pytest.mark.parametrize("start", [{"resume": True}, {"overwrite": True}])
def test_a_kill_loses_no_stage_and_only_overwrite_drops_the_model(
    start, dots, tiny, caption_run, tmp_path, monkeypatch
):
    run = shutil.copytree(caption_run, tmp_path / "run")
    monkeypatch.setattr(training, "train_stage", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train_captioner(dots, run, tiny.updated(tune_epochs=9), start_from=run, **start)
    assert (
        sorted(path.stem[:5] for path in run.glob("*.safetensors")) == ["model"] * ("resume" in start) + ["stage"] * 4
    )


def test_resuming_remembers_the_images_and_a_bad_test_image_shows_at_once(dots, tiny, tmp_path):
    table, folder = shutil.copy(dots, tmp_path), shutil.copytree(dots.parent, tmp_path / "elsewhere")
    history = train_captioner(table, tmp_path / "run", tiny, images=folder)
    assert train_captioner(table, tmp_path / "run", resume=True) == history
    read_captions(table, folder).paths("test")[0].write_text("no image")
    with pytest.raises(CocgeError, match="corrupt"):
        train_captioner(table, tmp_path / "other", tiny, images=folder)
