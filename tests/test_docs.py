import re
from dataclasses import fields
from pathlib import Path

import pytest

from cocge_pyg import Config
from cocge_pyg.captioning import CaptionConfig
from cocge_pyg.models import list_models, model_options, registry

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


@pytest.mark.parametrize(("name", "result"), [("graph-api.md", "metric"), ("methods.md", "config")])
def test_the_examples_run(name, result, monkeypatch):
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))
    scope = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page(name), re.DOTALL)), scope)
    assert result in scope


def test_every_setting_and_model_is_documented():
    assert [item.name for item in fields(Config) if f"`{item.name}`" not in page("training.md")] == ["options"]
    names = {name for model in list_models() for name in (model, *model_options(model))}
    assert [name for name in names if f"`{name}`" not in page("methods.md")] == []


def test_every_captioning_setting_is_documented():
    assert [item.name for item in fields(CaptionConfig) if f"`{item.name}`" not in page("captioning.md")] == []


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", path.read_text(encoding="utf-8")):
            assert (path.parent / target).exists(), (path.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (path.parent / target).read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (path.name, anchor)
