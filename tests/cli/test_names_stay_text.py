"""Terminal codes and line ends in labels and file names are shown, and not obeyed."""

import csv
import io
import os
import shutil

import pytest

RED, SPELT = "\x1b[31m", r"\x1b[31m"

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows allows no such file names")


@pytest.fixture
def photo(labels, tmp_path):
    return shutil.copy(next(labels.parent.glob("photos/*/*.png")), tmp_path / f"a{RED}\r=1+1.png")


def test_inspect_spells_out_codes_in_labels_problems_and_warnings(labels, tmp_path, cocge):
    shutil.copy(next(labels.parent.glob("photos/*/*.png")), tmp_path / "a.png")
    rows = [f"a.png,{RED}red\x1b]0;title\x07,hat", f"gone{RED}.png,blue,hat"]
    (tmp_path / "labels.csv").write_text("\n".join(["image,state,object", *rows]))
    for command in ["inspect"], ["inspect", "--skip-bad-rows"], ["train", "--out", tmp_path / "run", "--skip-bad-rows"]:
        said = "".join(cocge(*command, tmp_path)[1:])
        assert (SPELT in said, set(said) & set("\x1b\x07\r")) == (True, set())


def test_predict_and_retrieve_spell_out_codes_in_file_names(own_run, photo, cocge):
    for command in ["predict", own_run], ["retrieve", own_run, "ring"]:
        said = "".join(cocge(*command, photo)[1:])
        assert (rf"a{SPELT}\r=1+1.png" in said, set(said) & set("\x1b\r")) == (True, set())


def test_a_carriage_return_starts_no_row_of_csv(own_run, photo, cocge):
    for command in ["predict", own_run], ["retrieve", own_run, "ring"]:
        rows = csv.DictReader(io.StringIO(cocge(*command, photo, "--csv", "--topk", 1)[1], newline=""))
        assert [row["image"] for row in rows] == [str(photo)]
