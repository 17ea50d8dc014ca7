import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cocge_pyg import CocgeError
from cocge_pyg.data.cells import LabelForm
from cocge_pyg.data.sources import read_labels
from cocge_pyg.data.splitting import assign_splits

ROWS = [("pics/a.jpg", "NA", "007"), ("pics/b c.jpg", "light blue", "None"), ("pics/é.jpg", "light blue", "靴")]
CLEAN = "image,state,object\n" + "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    (tmp_path / "pics").mkdir()
    for image, _, _ in ROWS:
        (tmp_path / image).touch()

    def from_content(content, columns=()):
        (tmp_path / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(tmp_path / "labels.csv", columns)

    return from_content


def rows(labels):
    assert not labels.problems
    return [(entry.image, *entry.pair) for entry in labels.entries]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        f"sep=,\nOur photos, by colour, 2024\n\n{CLEAN},,\n\n# checked\n",
        CLEAN.replace("image,state,object", " Image , STATE,Object ").replace(",", " , ").replace("t b", "t\u00a0 b"),
        CLEAN.replace("pics/", "PICS\\").replace("a.jpg", "A.JPG").replace("é", "e\u0301"),
        CLEAN.replace("007", '="007"').replace("light blue", '"light blue"').replace("pics/", "./pics/"),
        CLEAN.replace("light blue,靴", "Light Blue,靴"),
        CLEAN + CLEAN,
        f"```csv\n{CLEAN}```\n",
        "".join(f",{line},\n" for line in CLEAN.splitlines()),
    ],
)
def test_tables_read_the_same_however_they_were_saved(content, read):
    assert rows(read(content)) == ROWS


def test_other_columns_name_the_factors(read):
    labels = read(CLEAN.replace("image,state,object", "file,colour,group"), ["file", "colour", "group"])
    assert (rows(labels), labels.factors) == (ROWS, ("colour", "group"))
    assert {entry.group for entry in labels.entries} == {""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("title\nfile;colour;garment\n", "line 2: there is no column 'image', only 'file', .*--columns"),
        ("image,state,State,object\n", "line 1: there are 2 columns 'state'"),
        ("image,state,object\n", "no labelled images"),
        (CLEAN.replace("NA", '"NA'), "line 2: a quote is never closed"),
    ],
)
def test_an_unusable_table_is_explained(content, message, read):
    with pytest.raises(CocgeError, match=f"labels.csv.*{message}"):
        read(content).dataset(0)


def test_every_problem_is_found_at_once_with_its_line(read, tmp_path):
    (tmp_path / "pics/d.jpg").touch()
    lines = [
        "image,state,object,split,group",
        "pics/a.jpg,red,hat,Training.,g1",
        "pics/gone.jpg,red,hat,train,",
        "pics/a.jpg,,hat,train,",
        "pics/a.jpg,red,hat,holdout,",
        "pics/a.jpg,red,hat,test,g1",
        "pics/b c.jpg,red,hat,ｖａｌｉｄａｔｉｏｎ,G1",
        "pics/é.jpg,pink,hat,test,",
        "pics/d.jpg,red,white,hat,train,g2",
    ]
    problems = read("\n".join(lines)).with_known_splits({}).with_trained_names({}).problems
    found = {int(problem.where.split("line ")[1]): str(problem) for problem in problems}
    causes = ["no file", "no state", "'holdout'", "another split", "group 'g1'", "state 'pink'", "6 cells"]
    assert sorted(found) == list(range(3, 10))
    assert all(cause in found[line] for line, cause in enumerate(causes, start=3))


def test_a_frame_reads_like_its_file(read, tmp_path, monkeypatch):
    pandas = pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    read(CLEAN)
    assert rows(read_labels(pandas.read_csv("labels.csv", keep_default_na=False, dtype=str))) == ROWS
    assert "keep_default_na=False" in str(read_labels(pandas.read_csv("labels.csv")).problems[0])


def test_both_kinds_of_folders_give_their_labels(data):
    root = data / "images"
    (root / "red_star" / "._x.png").touch()
    (root / "Thumbs.db").touch()
    flat = read_labels(root)
    assert len(rows(flat)) == 204
    assert all(entry.image.startswith("_".join(entry.pair) + "/") for entry in flat.entries)
    for folder in sorted(root.glob("*_*")):
        shutil.move(folder, root / folder.name.replace("_", "/"))
    assert sorted(entry.pair for entry in read_labels(root).entries) == sorted(entry.pair for entry in flat.entries)
    shutil.copytree(root / "red" / "star", root / "light_red_star")
    assert re.search("light_red_star: its path does not give 2 labels", str(read_labels(root).problems[0]))


def held(pairs, splits, name):
    return {pair for pair, split in zip(pairs, splits, strict=True) if split == name}


@given(st.integers(3, 7), st.integers(3, 7), st.integers(2, 12), st.integers(0, 99))
def test_a_grid_gets_seen_and_unseen_pairs_in_validation_and_test(states, objects, images, seed):
    pairs = [(f"s{s}", f"o{o}") for s in range(states) for o in range(objects)] * images
    splits = assign_splits(pairs, [""] * len(pairs), [""] * len(pairs), seed)
    train, val, test = (held(pairs, splits, name) for name in ("train", "val", "test"))
    assert (len({s for s, _ in train}), len({o for _, o in train})) == (states, objects)
    assert all([val - train, test - train, val & train, test & train])
    assert not (val - train) & test
    assert splits == assign_splits(pairs, [""] * len(pairs), [""] * len(pairs), seed)


@given(
    st.lists(st.tuples(st.sampled_from("abcde"), st.sampled_from("vwxyz"), st.integers(0, 30)), min_size=1, max_size=99)
)
def test_any_labels_keep_every_primitive_seen_and_every_group_together(labelled):
    pairs, groups = [row[:2] for row in labelled], [str(row[2] or "") for row in labelled]
    splits = assign_splits(pairs, groups, [""] * len(pairs), 0)
    assert {name for pair in held(pairs, splits, "train") for name in pair} == {name for pair in pairs for name in pair}
    assert len({(g, split) for g, split in zip(groups, splits, strict=True) if g}) == len(set(groups) - {""})


def test_a_given_test_split_stays_and_validation_comes_from_training():
    pairs, given_splits = [(s, o) for s in "abcd" for o in "wxyz"] * 6, ["test"] * 16 + ["train"] * 80
    splits = assign_splits(pairs, [""] * 96, given_splits, 0)
    assert splits[:16] == ["test"] * 16
    assert set(splits[16:]) == {"train", "val"}


def test_folders_named_like_splits_are_the_split(tmp_path):
    for folder in "Train/red_box", "Train/blue/cup", "valid/red_cup":
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.jpg").touch()
    dataset = read_labels(tmp_path).dataset(0)
    assert (dataset.train.pairs, dataset.val.pairs) == ((("blue", "cup"), ("red", "box")), (("red", "cup"),))


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("image,state,object,split\npics/a.jpg,a,b,train\npics/../pics/a.jpg,a,b,test", "line 3: .* another split"),
        ('image,state,object\npics/a.jpg,a,"b\npics/é.jpg,a,"c', "line 2: a quote runs on"),
        ("image,title,state,object,note\npics/a.jpg,box, big,a,b,\n" + "pics/é.jpg,box,a,b,\n" * 2, "line 2: 6 cells"),
        ("image,state,object,group\npics/a.jpg,a,b, c,\npics/é.jpg,a,b,\npics/b c.jpg,a,b,g", "line 2: 5 cells"),
        ("state,object,image\n#f00,,pics/a.jpg", "line 2: no object"),
    ],
)
def test_no_row_is_lost_or_doubled_silently(lines, cause, read):
    with pytest.raises(CocgeError, match=cause):
        read(lines).dataset(0)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("pics/a.jpg,shirt,men", "line 3: it ends after 3 of 4 columns"),
        ("pics/a.jpg,red,shoe, flat,", "line 3: 5 cells under 4 columns"),
        ("pics/a.jpg,,shirt,", None),
    ],
)
def test_a_shifted_row_does_not_pass_for_one_with_a_gap(row, cause, read, tmp_path):
    (tmp_path / "t.csv").write_text(f"image,colour,article,gender\npics/b c.jpg,red,hat,men\n{row}")
    labels = read_labels(tmp_path / "t.csv", form=LabelForm(("colour", "article", "gender"), partial=True))
    assert [cause in str(problem) for problem in labels.problems] == [True] * bool(cause)
    assert [entry.pair for entry in labels.entries[:-1]] == [("", "shirt", "")] * (not cause)
