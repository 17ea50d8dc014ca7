import csv
import json
import re

import pytest
import torch

from cocge_pyg.cli import main
from cocge_pyg.evaluation.audit import weigh_evidence
from cocge_pyg.evaluation.out_of_fold import components, deal_folds

FLAGS = ["--columns", "file,colour,shape", "--backbone", "small-cnn"]


def clusters(rows, width):
    classes = torch.arange(rows) % 4
    return components(torch.randn(4, width)[classes] + torch.randn(rows, width)), ["abcd"[c] for c in classes]


def test_changed_and_misspelt_labels_lead_where_a_classifier_could_learn_them_by_heart():
    inputs, names = clusters(120, 400)
    names[0], names[5], names[10] = "b", "c", "typo"
    found = weigh_evidence(inputs, names, deal_folds(range(120), 5, seed=0))
    assert set(found.doubt.topk(3).indices.tolist()) == {0, 5, 10}
    assert [found.suggestions[row] for row in (0, 5, 10)] == ["a", "b", "c"]


def test_a_rare_name_that_is_right_comes_after_common_ones_that_are_wrong():
    classes = torch.cat([torch.arange(400) % 4, torch.arange(4, 34).repeat_interleave(2)])
    inputs, names = components(torch.randn(34, 200)[classes] + torch.randn(460, 200)), list(map(str, classes.tolist()))
    names[:3] = "123"
    doubt = weigh_evidence(inputs, names, deal_folds(range(460), 5, seed=0)).doubt
    assert set(doubt.topk(3).indices.tolist()) == {0, 1, 2}


def test_a_rows_own_label_has_no_say_in_its_suggestion():
    (inputs, names), folds = clusters(60, 20), deal_folds(range(60), 5, seed=0)
    first, second = (weigh_evidence(inputs, [name, *names[1:]], folds) for name in "ab")
    assert first.of_suggestion[0] == second.of_suggestion[0]
    assert first.of_suggestion != second.of_suggestion


def test_a_group_lies_in_one_fold():
    folds = deal_folds([row // 3 for row in range(60)], 5, seed=1).view(20, 3)
    assert (folds == folds[:, :1]).all()
    assert folds[:, 0].bincount().tolist() == [4] * 5


def test_one_name_and_equal_features_are_no_evidence():
    found = weigh_evidence(components(torch.ones(20, 3)), ["a"] * 20, deal_folds(range(20), 5, seed=0))
    assert (found.of_label, found.doubt.max()) == ([1] * 20, -torch.inf)


@pytest.fixture(scope="module")
def audited(labels, tmp_path_factory):
    """The folder of an audit, and the image whose colour was changed."""
    folder, (header, *rows) = tmp_path_factory.mktemp("audit"), labels.read_text().splitlines()
    at = next(at for at, row in enumerate(rows) if ",green," in row)
    rows[at] = rows[at].replace(",green,", ",<b>,")
    (folder / "labels.csv").write_text("\n".join([header, *(f"{labels.parent}/{row}" for row in rows)]))
    assert main(["audit", str(folder / "labels.csv"), "--out", str(folder), *FLAGS]) == 0
    return folder, labels.parent / rows[at].partition(",")[0], at + 2


def test_the_table_ranks_every_row_and_names_the_line(audited, labels):
    folder, image, line = audited
    rows = list(csv.DictReader((folder / "audit.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert len(rows) == len(labels.read_text().splitlines()) - 1
    (row,) = (row for row in rows[: len(rows) // 20] if row["image"] == str(image))
    assert (row["colour"], row["suggested_colour"]) == ("<b>", "green")
    assert row["where"].endswith(f"line {line}")
    assert "'=1+1" in {row["shape"] for row in rows}


def test_the_page_holds_its_pictures_and_labels_stay_text(audited):
    page = (audited[0] / "audit.html").read_text(encoding="utf-8")
    items = json.loads(re.search('type="application/json">(.*?)</script>', page)[1])["items"]
    (item,) = (item for item in items if item["source"].endswith(f"{audited[1].parent.name}/{audited[1].name}"))
    assert (item["label"][0], item["guesses"][0], item["picture"][:5]) == ("<b>", ["green"], "data:")
    assert ("<b>" in page, str(audited[0]) in page, "http" in re.sub('base64,[^"]*', "", page)) == (False,) * 3


def test_the_page_counts_the_sure_suggestions_apart(audited):
    rows = csv.DictReader((audited[0] / "audit.csv").read_text(encoding="utf-8-sig").splitlines())
    factors = "colour", "shape"
    sure = sum(
        any(row[f] != row[f"suggested_{f}"] and float(row[f"suggested_{f}_probability"]) >= 0.9 for f in factors)
        for row in rows
    )
    assert f"at least 90% sure for {sure}." in (audited[0] / "audit.html").read_text(encoding="utf-8")


def test_it_refuses_too_few_rows_and_to_replace_its_labels(labels, tmp_path, cocge):
    header, *rows = labels.read_text().splitlines()
    (table := tmp_path / "audit.csv").write_text("\n".join([header, *(f"{labels.parent}/{row}" for row in rows[:5])]))
    assert "would replace the labels" in cocge("audit", table, "--out", tmp_path, *FLAGS)[2]
    assert "only 5 different images" in cocge("audit", table, "--out", tmp_path / "out", *FLAGS)[2]
