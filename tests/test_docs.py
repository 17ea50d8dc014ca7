import json
import os
import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import pytest
from PIL import Image

from cocge_pyg import Config, train
from cocge_pyg.captioning import CaptionConfig
from cocge_pyg.config.text import read_settings
from cocge_pyg.models import list_models, model_options, registry
from tests.encoders.test_transformers import saved

ROOT = Path(__file__).parents[1]
PAGES = [
    os.path.relpath(path, ROOT / "docs")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if re.search(r"^(cocge |```python|\.venv/bin/cocge )", path.read_text(encoding="utf-8"), re.MULTILINE)
]
ONE_EPOCH_A_STAGE = "--set judge_epochs=1 --set mle_epochs=1 --set tune_epochs=1"
QUICK = {
    "demo": "--epochs 1",
    "train": "--backbone small-cnn --epochs 1",
    "audit": "--backbone small-cnn",
    "caption demo": ONE_EPOCH_A_STAGE,
    "caption train": f"--backbone small-cnn --set width=8 --set judge_width=8 {ONE_EPOCH_A_STAGE}",
}


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def command_lines(name):
    lines = (part for block in blocks(name, "sh") for part in re.split(r"&&|\n", block))
    found = (shlex.split(line, comments=True) for line in lines if re.match(r"\s*(\.venv/bin/)?cocge ", line))
    return [words[1:] for words in found]


@pytest.fixture
def reader(shapes, tmp_path, monkeypatch):
    """A folder with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_BUILDERS", dict(registry._BUILDERS))
    paths = sorted(
        path.relative_to(tmp_path) for path in shutil.copytree(shapes / "images", tmp_path / "all").glob("*/*")
    )
    rows = [",".join([path.as_posix(), *path.parent.name.split("_")]) for path in paths]
    Path("labels.csv").write_text("\n".join(["image,state,object", *rows]))
    rows = [f"{path.as_posix()},a {path.parent.name.replace('_', ' ')}" for path in paths]
    Path("captions.csv").write_text("\n".join(["image,caption", *rows]))
    shutil.copy(shapes / "words.txt", ".")
    for folder in "photos", "new-photos":
        shutil.copytree(paths[0].parent, folder)
    for file, path in ("left.jpg", paths[0]), ("right.jpg", paths[-1]):
        shutil.copy(path, file)


@pytest.mark.parametrize("name", PAGES)
def test_the_examples_run(name, reader, cocge, monkeypatch):
    """With an untrained backbone and an epoch a stage. A synopsis, which has names in capitals, cannot run."""
    quickly = Config.create("best", backbone="small-cnn", epochs=1)
    monkeypatch.setattr("cocge_pyg.train", lambda data, out, config=quickly, **more: train(data, out, config, **more))
    for words in command_lines(name):
        if not any(re.match(r"[A-Z]{3}", word) for word in words):
            if "answers-*.json" in words:
                key = json.loads(Path("survey/key.json").read_text())
                answers = key | {"format": "cocge survey answers", "choices": key["right"]}
                Path(words[-1].replace("*", "1")).write_text(json.dumps(answers))
                words[-1] = words[-1].replace("*", "1")
            quick = QUICK.get(" ".join(words[: 1 + (words[0] == "caption")]), "")
            if "--tune-blocks" in words:  # Only a transformer has blocks to tune.
                saved("Dinov2", Path("vit"))
                quick += " --backbone vit --tune-blocks 1"
            if "suggest" in words:  # The reader's new photos are all labelled ones.
                Image.effect_noise((32, 32), 99).save("new-photos/new.png")
            status, _, err = cocge(*words, *quick.split())
            assert status == 0, (words, err)
    exec("\n".join(blocks(name, "python")), {})
    for block in blocks(name, "yaml"):
        Path("settings.yaml").write_text(block)
        Config.create(**{key: value for key, (value, _) in read_settings(Path("settings.yaml")).items()})


@pytest.mark.parametrize("name", PAGES)
def test_a_commands_flags_exist(name, cocge):
    for words in command_lines(name):
        status, usage, _ = cocge(*words[: 1 + (words[0] == "caption")], "--help")
        assert status == 0
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= set(re.findall(r"--[\w-]+", usage))


def test_every_setting_and_model_is_documented():
    assert [name for name in Config.model_fields if f"`{name}`" not in page("settings.md")] == ["options"]
    names = {name for model in list_models() for name in (model, *model_options(model))}
    assert [name for name in names if f"`{name}`" not in page("methods.md")] == []


def test_every_captioning_setting_is_documented():
    assert [item.name for item in fields(CaptionConfig) if f"`{item.name}`" not in page("captioning.md")] == []


def test_links_lead_somewhere():
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "experiments" / "README.md"]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", path.read_text(encoding="utf-8")):
            assert (path.parent / target).exists(), (path.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", (path.parent / target).read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], (
                    path.name,
                    anchor,
                )
