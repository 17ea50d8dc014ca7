import json

import pytest

from cocge_pyg import CocgeError, Config
from cocge_pyg.config.text import parse_assignments, read_settings
from cocge_pyg.models import registry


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
    assert Config.from_record(json.loads(json.dumps(config.to_record()))) == config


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


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("pooled_layers=3,6", (3, 6)),
        ("pooled_layers=[3, 6]", (3, 6)),
        ("pooled_layers=", ()),
        ("words=[a.txt, b.txt]", ("a.txt", "b.txt")),
        ("words=a,b.txt", ("a,b.txt",)),
        ("aliases={no: 007}", {"no": "007"}),
    ],
)
def test_set_takes_lists_and_mappings(assignment, value):
    assert getattr(Config.create(**parse_assignments([assignment])), assignment.partition("=")[0]) == value


def test_a_preset_is_never_just_a_label():
    with pytest.raises(CocgeError, match="Config.create"):
        Config().updated(preset="cgqa")
    with pytest.raises(TypeError):
        Config(preset="cgqa")
    assert Config.create("cgqa").updated(seed=1).preset == "cgqa"


def test_a_models_option_may_have_a_general_settings_name(monkeypatch):
    def build(space, states, objects, width, finetune, *, tile: int = 7):
        raise NotImplementedError

    monkeypatch.setitem(registry._BUILDERS, "mine", build)
    monkeypatch.setitem(registry._TRAINING_DEFAULTS, "mine", {})
    config = Config.from_record(Config.create(model="mine", tile=9).to_record())
    assert (config.tile, config.options) == (None, {"tile": 9})
