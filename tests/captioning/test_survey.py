import json
import re
import time

import pytest

from cocge_pyg import CocgeError
from cocge_pyg.captioning import evaluate_captions, score_survey, write_survey
from cocge_pyg.captioning.tokens import Vocabulary
from cocge_pyg.data.images import thumbnail

pytest.importorskip("pycocoevalcap")


@pytest.fixture
def survey(caption_run, tmp_path):
    folder = write_survey(caption_run, tmp_path / "survey", pairs=4).parent
    return folder, json.loads((folder / "key.json").read_text())


def answer(folder, key, rater, wrong=(), **changes):
    choices = [side ^ (index in wrong) for index, side in enumerate(key["right"])]
    record = {"format": "cocge survey answers", "version": 1, "survey": key["survey"], "rater": rater}
    (folder / f"{rater}.json").write_text(json.dumps(record | {"choices": choices} | changes))
    return folder / f"{rater}.json"


def test_the_key_points_at_the_captioned_image(survey, caption_run):
    folder, key = survey
    questions = json.loads(re.search(r"questions = (.*);", (folder / "survey.html").read_text())[1])
    pairs = {(p.caption, thumbnail(p.image), thumbnail(p.distractor)) for p in evaluate_captions(caption_run).pairs}
    sides = zip(questions, key["right"], strict=True)
    assert {(q["caption"], q["images"][side], q["images"][1 - side]) for q, side in sides} <= pairs
    assert sorted(key["right"]) == [0, 0, 1, 1]
    with pytest.raises(CocgeError, match="holds a survey"):
        write_survey(caption_run, folder)


def test_five_raters_are_scored_beside_chance(survey, cocge):
    files = [answer(*survey, rater, wrong) for rater, wrong in enumerate([(1, 2, 3), (2, 3), (3,), (), ()])]
    score = score_survey(survey[0], files)
    assert (score.accuracy, score.at_least) == (70, {3: 75, 4: 50, 5: 25})
    assert score.chance == {3: 50, 4: 18.75, 5: 3.125}
    assert "70.0% of the answers" in cocge("caption", "score-survey", survey[0], *files)[1]


@pytest.mark.parametrize(
    ("changes", "message"), [({"survey": "x"}, "another survey"), ({"choices": [0]}, "all 4 pairs"), ({}, "same rater")]
)
def test_answers_that_do_not_count_are_refused(survey, changes, message):
    with pytest.raises(CocgeError, match=message):
        score_survey(survey[0], [answer(*survey, "a", **changes)] * 2)


def test_in_a_browser_answers_outlast_a_reload_and_are_saved(browser, caption_run, tmp_path, monkeypatch):
    monkeypatch.setattr(Vocabulary, "decode", lambda _, tokens: [("</script><b>",)] * len(tokens))
    page = write_survey(caption_run, tmp_path / "survey", pairs=4)
    browser.get(page.as_uri())
    assert browser.find_element("id", "caption").text == "</script><b>"
    for button in "side-1", "back":
        browser.find_element("id", button).click()
    for side in json.loads((page.parent / "key.json").read_text())["right"]:
        browser.find_element("id", f"side-{side}").click()
        browser.refresh()
    browser.execute_script("history.replaceState(blank(), '')")  # As in a tab that another one has overtaken.
    browser.refresh()
    browser.execute_script("localStorage.clear()")  # As Chromium does now and then, for one visit.
    browser.refresh()
    browser.find_element("id", "save").click()
    deadline = time.monotonic() + 20
    while not list(tmp_path.glob("answers-*.json")) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert score_survey(page.parent, list(tmp_path.glob("answers-*.json"))).accuracy == 100
    assert browser.get_log("browser") == []
