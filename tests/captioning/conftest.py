import pytest

from cocge_pyg.captioning import train_captioner
from cocge_pyg.captioning.demo import DEMO_CONFIG, draw_captioned_demo


@pytest.fixture(scope="session")
def tiny():
    return DEMO_CONFIG.updated(
        width=16, judge_width=8, judge_epochs=2, judge_warmup=1, mle_epochs=3, tune_epochs=2, own_words_every=1
    )


@pytest.fixture(scope="session")
def dots(tmp_path_factory):
    return draw_captioned_demo(tmp_path_factory.mktemp("dots"), images=60)


@pytest.fixture(scope="session")
def caption_run(dots, tiny, tmp_path_factory):
    """A finished run, to be read only."""
    folder = tmp_path_factory.mktemp("caption_run")
    train_captioner(dots, folder, tiny)
    return folder
