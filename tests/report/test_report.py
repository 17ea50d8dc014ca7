import re
import shutil

import pytest

from cocge_pyg import Checkpoint, Predictor, evaluate, write_report


@pytest.fixture(scope="module")
def page(own_run, tmp_path_factory):
    return write_report(shutil.copytree(own_run, tmp_path_factory.mktemp("report") / "run"))


def test_the_page_is_self_contained_and_has_the_runs_figures(page, own_run):
    text = page.read_text(encoding="utf-8")
    assert page.parts[-2:] == ("run", "report.html")
    assert set(re.findall(r'(?:src|href)="(.{5})', text)) == {"data:"}
    assert f"<b>{evaluate(own_run).metrics.auc:.1f}%</b>AUC" in text
    assert "<span>&lt;b&gt;</span>" in text


def test_it_goes_elsewhere_if_asked_but_never_over_another_kind_of_file(finished, tmp_path, cocge):
    assert cocge("report", finished.folder, "--split", "val", "--out", tmp_path / "a" / "b.html")[0] == 0
    assert "on the val split" in (tmp_path / "a" / "b.html").read_text(encoding="utf-8")
    assert "End it with .html" in cocge("report", finished.folder, "--out", finished.folder / "log.csv")[2]


def test_in_a_browser_labels_stay_text_and_the_controls_work(browser, page, own_run):
    browser.get(page.as_uri())
    predictor = Predictor.load(own_run)
    pair = int((~predictor.space.seen_mask).nonzero()[-1])
    for field, name in zip(("find-state", "find-object"), predictor.space.decode([pair])[0], strict=True):
        browser.find_element("id", field).send_keys(name)
    names, _, value = browser.find_element("id", "readout").text.rpartition(": ")
    assert names == " ".join(predictor.space.decode([pair])[0])
    assert float(value) == pytest.approx(float(predictor.feasibility.flatten()[pair]), abs=0.011)
    browser.find_element("id", "filter").send_keys("<b>")
    shown = [row.text for row in browser.find_elements("css selector", "#pairs tr") if row.is_displayed()]
    assert shown
    assert all(text.startswith("<b> ") for text in shown)
    assert browser.execute_script("return [...document.images].every((image) => image.naturalWidth > 0)")
    assert browser.get_log("browser") == []


def test_the_deployed_accuracy_leads_and_follows_the_unseen_share(own_run, tmp_path, cocge):
    assert cocge("report", own_run, "--out", tmp_path, "--unseen-share", 0.999)[0] == 0
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    pair = evaluate(own_run, unseen_share=0.999).deployed.pair
    assert pair != evaluate(own_run).deployed.pair
    assert re.findall(r"<b>(.*?)%</b>(.*?)<", text)[0] == (f"{pair.percent:.1f}", "both names right")


def test_a_feasibility_that_says_nothing_is_not_drawn(own_run, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "feasibility", lambda self, *_: self.space.seen_mask.view(self.space.shape).float())
    text = write_report(own_run, tmp_path).read_text(encoding="utf-8")
    assert "too few to judge" in text
    assert 'byId("map")' not in text
