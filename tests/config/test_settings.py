import enum
import json
import math
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import Field

from cocge_pyg import Checkpoint, CocgeError, Config, train
from cocge_pyg.config.settings import for_own_labels
from cocge_pyg.config.text import parse_assignments, read_settings
from cocge_pyg.models import register_model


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


@pytest.mark.parametrize(
    ("preset", "world", "form"),
    [("ut-zappos", "open", "prefer-nodes"), ("ut-zappos", "closed", "primitives"), ("cgqa", "open", "primitives")],
)
def test_only_the_small_open_world_prefers_the_papers_dropout(preset, world, form):
    assert Config.create(preset, world=world).options["dropout_on"] == form


def test_settings_replace_the_preset_which_follows_the_world():
    assert [Config.create("cgqa", world=world).epochs for world in ("open", "closed")] == [2000, 300]
    assert Config.create("cgqa", alpha="0.3").options["alpha"] == 0.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temprature": 1}, "Did you mean 'temperature'"),
        ({"preset": "zappos"}, "Did you mean 'ut-zappos'"),
        ({"model": "resnet"}, "Unknown model"),
        ({"model": "COCGE"}, "Did you mean 'cocge'"),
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


def test_own_labels_keep_every_value_that_was_written():
    assert for_own_labels(Config(model="cocge")).model == "cocge"
    config = for_own_labels(Config(backbone="resnet18.a1_in1k").updated(epochs=60))
    assert (config.model, config.backbone, config.epochs) == ("cocge-prior", "resnet18.a1_in1k", 60)


def test_a_preset_is_never_just_a_label():
    with pytest.raises(CocgeError, match="Config.create"):
        Config().updated(preset="cgqa")
    with pytest.raises(CocgeError, match="Unknown setting 'preset'"):
        Config(preset="cgqa")
    assert Config.create("cgqa").updated(seed=1).preset == "cgqa"


def test_a_models_option_may_have_a_general_settings_name(own_registry):
    @register_model("mine")
    def build(space, states, objects, width, finetune, *, tile: int = 7): ...

    config = Config.from_record(Config.create(model="mine", tile=9).to_record())
    assert (config.tile, config.options) == (None, {"tile": 9})


class Pooling(enum.Enum):
    MEAN = "mean"
    MAX = "max"


@pytest.fixture
def annotated(own_registry):
    @register_model("mine", lr=0.02)
    def build(
        space,
        states,
        objects,
        width,
        finetune,
        *,
        norm: Literal["L1", "L2"] = "L2",
        power: Literal[1, 2] = 1,
        scale: int | float = 0.5,
        heads: Annotated[int, Field(gt=0)] = 2,
        noted: Annotated[float, "a remark"] = 1.0,
        widths: list[int] = [8, 4],  # noqa: B006
        size: int | Literal["auto"] | None = "auto",
        shape: tuple[int, float] = (1, 2.0),
        pooling: Pooling = Pooling.MEAN,
        file: Path | None = None,
        limit: float = math.inf,
        suffix: str = "",
        bare=3,
        switch=True,
    ): ...


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("norm=L1", "L1"),
        ("norm=l1", "L1"),
        ("power=2", 2),
        ("scale=3", 3),
        ("scale=2.5", 2.5),
        ("heads=4", 4),
        ("noted=2", 2.0),
        ("widths=1,2", [1, 2]),
        ("widths=[5]", [5]),
        ("size=7", 7),
        ("size=none", None),
        ("shape=[3, 4]", (3, 4.0)),
        ("pooling=Max", Pooling.MAX),
        ("file=a/b", Path("a/b")),
        ("limit=3", 3.0),
        ("bare=0.5", 0.5),
        ("switch=no", False),
    ],
)
def test_a_models_annotations_read_text_and_survive_storing(assignment, value, annotated):
    config = Config.create(model="mine", **parse_assignments([assignment]))
    assert repr(config.options[assignment.partition("=")[0]]) == repr(value)
    stored = Config.from_record(json.loads(json.dumps(config.to_record(), allow_nan=False)))
    assert repr(stored) == repr(config)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"norm": "L3"}, "The setting norm cannot be 'L3'. Give L1 or L2."),
        ({"scale": True}, "The setting scale cannot be True. Give a whole number, or a number."),
        ({"heads": 0}, "The setting heads cannot be 0. Give a whole number (input should be greater than 0)."),
        ({"widths": ["1", "x"]}, "The setting widths cannot hold 'x'. Give a whole number, or a list of them."),
        ({"pooling": "sum"}, "The setting pooling cannot be 'sum'. Give mean or max."),
        ({"patience": "0"}, "The setting patience cannot be '0'. Give a whole number of at least 1, or none."),
    ],
)
def test_a_models_annotations_explain_a_bad_value(settings, message, annotated):
    with pytest.raises(CocgeError) as caught:
        Config.create(model="mine", **settings)
    assert str(caught.value) == message


@pytest.mark.parametrize("preset", [None, "best", "demo", "cgqa"])
def test_a_preset_keeps_a_models_registered_rate(preset, annotated):
    assert Config.create(preset, model="mine").lr == 0.02
    assert Config.create(preset, model="mine", lr=0.5).lr == 0.5


def test_a_presets_values_for_one_model_replace_its_registered_ones():
    assert [Config.create(preset, model="aop").batch_size for preset in ("best", "cgqa")] == [512, 128]


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ("[[women’s, men’s]]", ("women’s", "men’s")),
        ("[[“women’s”, ‘men’s’]]", ("women’s", "men’s")),
        ("\n  - - 15” screen\n    - ’90s", ("15” screen", "’90s")),
        ("""[['a, “b”, c', "d: ‘e’, f"]]""", ("a, “b”, c", "d: ‘e’, f")),
        ("[[cafe\u0301, light\u00a0blue]]", ("caf\u00e9", "light blue")),
        ("[[the “new” look, kids’]]", ("the “new” look", "kids’")),
    ],
)
def test_curly_quotes_inside_labels_stay(written, labels, tmp_path):
    (tmp_path / "c.yaml").write_text(f"impossible: {written}\n", encoding="utf-8")
    assert Config.create(impossible=read_settings(tmp_path / "c.yaml")["impossible"][0]).impossible == (labels,)


def test_a_name_twice_in_a_mapping_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("prior:\n  red: {hat: 1}\n  red: {bag: 0}\n")
    with pytest.raises(CocgeError, match="line 3: .*red is given twice"):
        read_settings(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("chosen", "model"),
    [({}, "cocge-prior"), ({"preset": "none"}, "cocge"), ({"model": "cge"}, "cge"), ({"hidden": 8}, "cocge")],
)
def test_settings_that_choose_no_model_train_what_the_command_line_does(chosen, model, labels, tmp_path):
    config = Config.create(columns="file,colour,shape", backbone="small-cnn", epochs=1, refit=False, **chosen)
    train(labels, tmp_path, config)
    assert len(train(labels, tmp_path, config.updated(epochs=2), resume=True).history) == 2
    assert Checkpoint.load(tmp_path).config.model == model


def test_a_bare_bar_is_not_read_as_no_separator(tmp_path):
    (tmp_path / "c.yaml").write_text("epochs: 2\nseparator: |\npartial: yes\n")
    with pytest.raises(CocgeError, match=r"line 2: .*Write separator: '\|'"):
        read_settings(tmp_path / "c.yaml")
