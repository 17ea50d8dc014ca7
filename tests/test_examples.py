import ast
import re
import runpy
import sys
from pathlib import Path

import pytest

from tests.release.reference import exports

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[1] / "examples"


def test_verbs_and_objects_recognises_the_new_pairs(capsys):
    runpy.run_path(str(FOLDER / "verbs_and_objects.py"))
    assert len(re.findall(r"^(\w+ \w+) -> \1 .*seen: False", capsys.readouterr().out, re.MULTILINE)) == 3


def test_the_plain_loop_generalises():
    assert runpy.run_path(str(FOLDER / "plain_pyg_loop.py"))["result"].auc > 80


def test_the_lightning_loop_learns(monkeypatch, capsys):
    pytest.importorskip("lightning")
    monkeypatch.setattr(sys, "argv", ["lightning_loop", "--epochs", "8"])
    trained = runpy.run_path(str(FOLDER / "lightning_loop.py"), run_name="__main__")["trained"]
    assert int(trained.model.margins.epoch) == 8
    assert float(re.search(r"Validation AUC (\S+)", capsys.readouterr().out)[1]) > 5


def private_uses(source):
    """Imports from the package that are not in the API reference, and others' attributes with an underscore."""
    public = dict(exports())
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("cocge_pyg"))
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("cocge_pyg"):
            yield from (alias.name for alias in node.names if alias.name not in public.get(node.module, ()))
        elif isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr) and ast.unparse(node.value) != "self":
            yield node.attr


def test_experiments_and_examples_use_public_names_only():
    assert [*private_uses("from cocge_pyg.store.folder import RunFolder; run._read()")] == ["RunFolder", "_read"]
    scripts = [*FOLDER.glob("*.py"), *FOLDER.with_name("experiments").glob("*.py")]
    assert len(scripts) > 20
    assert [(path.name, name) for path in scripts for name in private_uses(path.read_bytes())] == []
