import os
import shutil
import sys

import pytest
import torch
from huggingface_hub import constants
from hypothesis import settings

from cocge_pyg import train
from cocge_pyg.cli import main
from cocge_pyg.data.demo import draw_demo
from cocge_pyg.models import registry
from cocge_pyg.nn import encoders
from tests.helpers import quick_config

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

os.environ["HF_HUB_OFFLINE"], constants.HF_HUB_OFFLINE = "1", True  # The client has read its variable already.
if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has a core.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _private_and_offline(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COCGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        hub = str(tmp_path_factory.mktemp("hub"))  # A model that this machine has downloaded must not pass a test.
        patch.setenv("HF_HUB_CACHE", hub)
        patch.setattr(constants, "HF_HUB_CACHE", hub)
        yield


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A tiny drawn data set. Tests that change it take ``data``."""
    return draw_demo(tmp_path_factory.mktemp("shapes"), images_per_pair=4)


@pytest.fixture
def data(shapes, tmp_path):
    return shutil.copytree(shapes, tmp_path / "data")


@pytest.fixture(scope="session")
def finished(shapes, tmp_path_factory):
    """A finished open-world run, to be read only."""
    return train(shapes, tmp_path_factory.mktemp("finished"), quick_config())


@pytest.fixture
def own_registry(monkeypatch, tmp_path_factory):
    """What a test registers, or imports from a temporary folder, is gone afterwards. Calling it forgets at once."""
    known, temporary = [dict(module._BUILDERS) for module in (registry, encoders)], tmp_path_factory.getbasetemp()
    monkeypatch.setattr(sys, "path", [*sys.path])

    def forget():
        registry._BUILDERS, encoders._BUILDERS = map(dict, known)
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(temporary)):
                del sys.modules[name]

    yield forget
    forget()


@pytest.fixture
def cocge(capsys):
    """Run the command in this process: ``(status, stdout, stderr)``."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def labels(shapes, tmp_path_factory):
    """The drawn set as a table of one's own, with names that HTML and spreadsheets would take for code."""
    root = shutil.copytree(shapes / "images", tmp_path_factory.mktemp("own") / "photos").parent
    renamed = {"red": "<b>", "star": "=1+1", "cyan": "light blue"}
    rows = [
        ",".join(
            [path.relative_to(root).as_posix(), *(renamed.get(name, name) for name in path.parent.name.split("_"))]
        )
        for path in sorted(root.glob("photos/*/*.png"))
    ]
    (root / "labels.csv").write_text("\n".join(["file,colour,shape", *rows]))
    vectors = [line.partition(" ") for line in (shapes / "words.txt").read_text().splitlines()[1:]]
    vectors.append(("navy", " ", vectors[0][2]))
    (root / "words.txt").write_text("".join(f"{renamed.get(name, name)} {values}\n" for name, _, values in vectors))
    return root / "labels.csv"


@pytest.fixture(scope="session")
def own_run(labels, tmp_path_factory):
    """A finished run on ``labels``, to be read only."""
    return train(
        labels, tmp_path_factory.mktemp("own_run"), quick_config(columns="file,colour,shape", epochs=12)
    ).folder


@pytest.fixture
def browser(tmp_path):
    webdriver = pytest.importorskip("selenium.webdriver")
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = [
        "headless",
        "disable-gpu",
        "disable-background-networking",
        "disable-component-update",
        "window-size=1300,2000",
    ]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path)})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver
