"""Models and encoders from outside the package."""

import argparse
import json
import shutil
from pathlib import Path

import pytest

from cocge_pyg import CocgeError, Config, cli, import_plugin
from cocge_pyg.models import list_models

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_method.py"
QUICK = ["--backbone", "small-cnn", "--epochs", 1, "--device", "cpu"]


@pytest.fixture
def mine(tmp_path, own_registry):
    return Path(shutil.copy(EXAMPLE, tmp_path / "mine.py"))


@pytest.fixture
def run(mine, shapes, tmp_path, cocge, own_registry):
    flags = ["--import", mine, "--model", "translation", "--preset", "best", "--set", "norm=L1", *QUICK]
    status, out, err = cocge("train", shapes, "--out", tmp_path / "run", *flags)
    assert status == 0, err
    assert f"--import {mine}" in out
    own_registry()
    return tmp_path / "run"


def test_a_run_holds_the_models_settings_and_names_no_code(run):
    stored = (run / "run.json").read_text()
    assert json.loads(stored)["config"]["lr"] == 3e-3
    assert json.loads(stored)["config"]["options"] == {"embedding": 64, "norm": "L1"}
    assert "mine" not in stored


def test_a_run_loads_only_with_its_code(run, mine, shapes, cocge, own_registry):
    photos = next((shapes / "images").iterdir())
    for command in ["evaluate", run], ["predict", run, photos], ["feasibility", run], ["report", run]:
        status, _, err = cocge(*command)
        assert status == 1
        assert all(
            part in err for part in ("Unknown model 'translation'", "--import", "entry point in cocge_pyg.models")
        )
        assert cocge(*command, "--import", mine)[0] == 0
        own_registry()


def test_every_command_that_loads_a_run_can_import():
    (commands,) = (action for action in cli._parser()._actions if isinstance(action, argparse._SubParsersAction))
    loading = [parser for parser in commands.choices.values() if any(a.metavar == "RUN" for a in parser._actions)]
    assert len(loading) > 6
    assert [parser.prog for parser in loading if "--import" not in parser._option_string_actions] == []


def test_a_bug_in_a_constructor_is_not_a_damaged_file(run, mine, cocge):
    lines = mine.read_text().splitlines()
    line = lines.index("        super().__init__(space)") + 2
    mine.write_text("\n".join([*lines[: line - 1], "        space.colours", *lines[line - 1 :]]))
    status, _, err = cocge("evaluate", run, "--import", mine)
    assert status == 1
    assert f"The constructor of the model 'translation' raised AttributeError at {mine}, line {line}" in err
    assert "Restore" not in err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("norm", "metric", "the setting 'norm', which the model 'translation' now lacks"),
        ("head", "top", "head.0.weight"),
    ],
)
def test_changed_code_is_not_a_damaged_file(old, new, cause, run, mine, cocge):
    mine.write_text(mine.read_text().replace(old, new))
    status, _, err = cocge("evaluate", run, "--import", mine)
    assert status == 1
    assert cause in err
    assert "Import the code that it was trained with" in err


@pytest.mark.parametrize(
    ("code", "message"),
    [("x = 1\n1 / 0\n", "ZeroDivisionError at .*mine.py, line 2"), ("def (", "SyntaxError at .*line 1")],
)
def test_a_file_that_fails_to_import_names_its_line(code, message, mine):
    mine.write_text(code)
    with pytest.raises(CocgeError, match=message):
        import_plugin(mine)


@pytest.mark.parametrize(("source", "message"), [("absent.py", "not a Python file"), ("absent_module", "no module")])
def test_missing_code_is_named(source, message, own_registry):
    with pytest.raises(CocgeError, match=message):
        import_plugin(source)


def test_a_file_is_imported_once_and_takes_no_other_modules_name(mine):
    named = mine.rename(mine.with_name("json.py"))
    assert import_plugin(named) is import_plugin(named)
    assert __import__("json") is json


def test_an_installed_package_is_imported_only_when_it_is_asked_for(mine, tmp_path, shapes, monkeypatch, cocge):
    (tmp_path / "layers.py").write_text(
        "from cocge_pyg import GCNEncoder\ndef build(a, b, c, rate):\n    return GCNEncoder(a, b, c, normalize=False)\n"
    )
    (metadata := tmp_path / "mine-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[cocge_pyg.models]\ntranslation = mine:Translation\nbroken = absent_module:Model\n"
        "[cocge_pyg.encoders]\nlayers = layers:build\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert {"translation", "broken"} <= set(list_models())
    assert Config.create(model="translation").lr == 3e-3
    with pytest.raises(CocgeError, match="the entry point 'broken'.*absent_module"):
        Config.create(model="broken")
    assert cocge("train", shapes, "--out", tmp_path / "run", "--set=encoder=layers", "--set=hidden=8", *QUICK)[0] == 0
