"""From suggested photos, through the page in a real browser, back to training."""

import shutil
import time

import pandas
import pytest
import torch
from PIL import Image

from cocge_pyg import Checkpoint, suggest, train
from cocge_pyg.data.sources import load_labels
from cocge_pyg.evaluation.suggestion import covering
from cocge_pyg.report.labelling import Card, write_label_page
from tests.helpers import quick_config

ENTER, ESCAPE, TAB, DELETE, DOWN, CONTROL = "\ue007", "\ue00c", "\ue004", "\ue017", "\ue015", "\ue009"
COLUMNS = ["file", "colour", "shape"]


@pytest.fixture(scope="module")
def started(labels, tmp_path_factory):
    """A table with a third of the photos, and its run."""
    root = shutil.copytree(labels.parent, tmp_path_factory.mktemp("started") / "shop")
    pandas.read_csv(labels)[::3].to_csv(root / "labels.csv", index=False)
    return root / "labels.csv", train(root / "labels.csv", root / "run", quick_config(columns=COLUMNS, epochs=2)).folder


def press(browser, *keys):
    for key in keys:
        browser.switch_to.active_element.send_keys(key)


def saved(browser, folder):
    press(browser, CONTROL + "s")
    for _ in range(300):
        for file in folder.glob("labels-*.csv"):
            return file
        time.sleep(0.1)
    pytest.fail("The page saved no table.")


def test_no_labelled_photo_is_suggested_nor_any_copy(started, tmp_path):
    table, run = started
    labelled, new = load_labels(table, COLUMNS).paths, sorted(table.parent.glob("photos/*/*"))[1]
    for number, photo in enumerate([labelled[0], new]):
        Image.open(photo).resize((96, 96), Image.Resampling.NEAREST).save(tmp_path / f"{number}.png")
    picked = [p.image for p in suggest(run, [table.with_name("photos"), tmp_path], count=999).predictions]
    assert (len(picked), len(set(picked)), set(picked) & {*labelled, tmp_path / "0.png"}) == (136, 136, set())


def test_each_kind_of_doubtful_photo_gets_one_label_first():
    looks, doubt = torch.eye(4)[[0, 0, 0, 1, 1, 2, 3, 3, 3]], torch.tensor([1, 1, 1, 0.5, 0.5, 0.9, 1, 1, 1])
    assert covering(looks, doubt, looks[-1:], 3) == [0, 3, 5]


def test_the_whole_loop(started, browser, tmp_path, cocge):
    (table, run), out = started, tmp_path / "round"
    command = "suggest", run, table.with_name("photos"), "--out", out, "--count", 6
    assert (cocge(*command)[0], "exists" in cocge(*command)[2]) == (0, True)
    guesses = pandas.read_csv(out / "guesses.csv").replace("'=1+1", "=1+1")
    assert len(load_labels(out / "guesses.csv", COLUMNS).entries) == 6
    assert str(tmp_path.parent) not in (out / "label.html").read_text()
    browser.get((out / "label.html").as_uri())
    press(browser, ENTER, "LIG", TAB, "=", ENTER, ESCAPE, "<", ENTER, CONTROL + "z")
    browser.execute_script("localStorage.clear()")  # As Chromium does now and then, for one visit.
    for _ in range(40):  # A page that reads its storage too early loses it in one reload of twenty.
        browser.refresh()
        assert browser.find_element("id", "progress").text == "2 accepted, 1 skipped, 3 left."
    press(browser, "navy", TAB, "cir", ENTER, "na", TAB, "circle", ENTER, "gre", DELETE)
    assert "a new name" in browser.find_element("id", "fields").text
    later = saved(browser, tmp_path)
    expected = [tuple(guesses.iloc[0, 1:]), ("light blue", "=1+1"), ("navy", "circle"), ("navy", "circle")]
    both = load_labels([table, later], COLUMNS)
    found = {path: entry.pair for path, entry in zip(both.paths, both.entries, strict=True)}
    assert [found[(out / guesses.file[row]).resolve()] for row in (0, 1, 3, 4)] == expected
    assert len(found) == 72
    again = train([table, later], tmp_path / "run", quick_config(columns=COLUMNS, epochs=1)).folder
    assert "navy" in Checkpoint.load(again).space.states


@pytest.mark.slow
def test_a_thousand_photos_can_be_corrected(labels, browser, tmp_path):
    card = Card.of(next(labels.parent.glob("photos/*/*")), tmp_path, "", [["<b>"], ["hat"]], ("</script>", "hat"))
    cards = [Card(f"{number}.png", card.caption, card.picture, card.guesses, card.label) for number in range(1000)]
    text = dict.fromkeys(["command", "title", "introduction", "digest"], "<b>")
    write_label_page(tmp_path / "a.html", cards, COLUMNS, [[], []], separator=None, partial=False, **text)
    browser.get((tmp_path / "a.html").as_uri())
    press(browser, DOWN, ENTER * 20)
    browser.find_elements("class name", "card")[-1].click()
    press(browser, 'a "b", c', ENTER)
    found = pandas.read_csv(saved(browser, tmp_path))
    assert list(found.colour) == ["</script>", *["<b>"] * 19, 'a "b", c']
    assert (found.file.iloc[-1], browser.find_elements("tag name", "b")) == ("999.png", [])
