import json

import pytest

from cocge_pyg import CocgeError, Config
from cocge_pyg.config import read_settings


@pytest.mark.parametrize(
    ("preset", "alpha", "temperature", "batch_size", "words"),
    [
        ("mit-states", 0.4, 0.05, 128, ("word2vec", "fasttext")),
        ("ut-zappos", 1.0, 0.02, 128, ("word2vec",)),
        ("cgqa", 0.1, 0.02, 256, ("word2vec",)),
    ],
)
def test_presets_hold_the_papers_settings(preset, alpha, temperature, batch_size, words):
    config = Config.create(preset)
    assert (config.options["alpha"], config.options["temperature"]) == (alpha, temperature)
    assert (config.batch_size, config.words, config.lr, config.finetune) == (batch_size, words, 5e-5, False)
    assert Config.from_dict(json.loads(json.dumps(config.to_dict()))) == config


def test_settings_replace_the_preset_which_follows_the_world():
    assert [Config.create("cgqa", world=world).epochs for world in ("open", "closed")] == [2000, 300]
    assert Config.create("cgqa", alpha="0.3").options["alpha"] == 0.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temprature": 1}, "Did you mean 'temperature'"),
        ({"preset": "zappos"}, "Did you mean 'ut-zappos'"),
        ({"model": "resnet"}, "Unknown model"),
        ({"epochs": 0}, "whole number of at least 1"),
        ({"epochs": 2.5}, "whole number"),
        ({"lr": "nan"}, "a number above 0"),
        ({"dropout": 1}, "below 1"),
        ({"world": "flat"}, "open or closed"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(CocgeError, match=message):
        Config.create(**settings)


@pytest.mark.parametrize(
    "content",
    [
        b"lr: 1e-4\nbatch_size: 8\nworld: closed\n",
        b'{"lr": 1e-4, "batch_size": 8, "world": "closed"}',
        "LR:\t0.0001\r\n\r\nBatch-Size: 008 \r\nworld:\u00a0\u201cClosed\u201d".encode("utf-16"),
    ],
)
def test_files_read_the_same_however_they_were_saved(content, tmp_path):
    (tmp_path / "c.yaml").write_bytes(content)
    settings = {name: value for name, (value, _) in read_settings(tmp_path / "c.yaml").items()}
    assert Config.create(**settings) == Config.create(lr=1e-4, batch_size=8, world="closed")
