"""Tables as other tools export them."""

import json
import sys

import pandas
import pytest
from PIL import Image

from cocge_pyg import CocgeError, Config, inspect_data
from cocge_pyg.data.sources import load_labels, read_labels

ROWS = [("1.png", "NA", "007"), ("2.png", "light blue", "7"), ("3.png", "light blue", "靴")]
COLUMNS = ["image", "state", "object"]


@pytest.fixture
def root(tmp_path):
    for shade, (image, _, _) in enumerate(ROWS):
        Image.new("L", (2, 2), shade).save(tmp_path / image)
    return tmp_path


def rows(labels):
    return [(entry.image, *entry.pair) for entry in labels.entries]


def table(root, lines, header="image,state,object"):
    (root / "labels.csv").write_text("\n".join([header, *lines]), encoding="utf-8")
    return root / "labels.csv"


def workbook(frame, path):
    with pandas.ExcelWriter(path) as book:
        pandas.DataFrame([["Read me"]]).to_excel(book, sheet_name="Notes")
        frame.replace({"7": 7.0}).to_excel(book, sheet_name="Photos", startrow=2, startcol=1)


WRITERS = {
    "labels.jsonl": lambda frame, path: frame.replace({"7": 7}).to_json(path, orient="records", lines=True),
    "labels.json": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "labels.parquet": lambda frame, path: frame.astype({"state": "category"}).set_index("image").to_parquet(path),
    "labels.xlsx": workbook,
    "metadata.csv": lambda frame, path: frame.rename(columns={"image": "file_name"}).to_csv(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_reads_the_same_as_a_file_or_from_its_folder(name, root):
    WRITERS[name](pandas.DataFrame(ROWS, columns=COLUMNS, dtype=object), root / name)
    assert rows(load_labels(root / name)) == rows(load_labels(root)) == ROWS


def test_an_imagefolders_subfolders_are_its_splits(root):
    for split, (image, state, object_) in zip(["train", "validation", "test"], ROWS, strict=True):
        (root / "data" / split).mkdir(parents=True)
        (root / image).rename(root / "data" / split / image)
        (root / "data" / split / "metadata.jsonl").write_text(
            json.dumps({"file_name": image, "a": state, "b": object_})
        )
    found = [(entry.image, entry.split) for entry in load_labels(root, ["file_name", "a", "b"]).entries]
    assert found == [("data/test/3.png", "test"), ("data/train/1.png", "train"), ("data/validation/2.png", "val")]


def test_hugging_faces_parquet_gives_its_classes_names(root):
    import pyarrow.parquet

    features = {"state": {"names": ["red", "blue"], "_type": "ClassLabel"}}
    content = pyarrow.table({"image": [{"bytes": None, "path": "1.png"}], "state": [1], "object": [["hat"]]})
    described = content.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(described, root / "a.parquet")
    assert rows(load_labels(root / "a.parquet")) == [("1.png", "blue", "hat")]


def test_bad_json_lines_are_named_and_the_others_read(root):
    lines = ['{"image": "1.png", "state": "a", "object": "x"}', "{broken", '{"image": "2.png", "state": {"a": "b"}}']
    (root / "a.jsonl").write_text("\n".join([*lines, '{"image": "3.png", "state": null, "object": "x"}']))
    labels = read_labels(root / "a.jsonl")
    assert rows(labels) == [("1.png", "a", "x")]
    found = [(problem.where[-1], problem.finding) for problem in labels.problems]
    assert found == [("2", "not a valid JSON object"), ("3", "'state' is not one text"), ("4", "no state")]


def test_two_sheets_with_the_columns_are_not_guessed_between(root):
    with pandas.ExcelWriter(root / "a.xlsx") as book:
        for sheet in "old", "new":
            pandas.DataFrame(ROWS, columns=COLUMNS).to_excel(book, sheet_name=sheet)
    with pytest.raises(CocgeError, match="sheet 'new': only the sheet 'old' is read.*others.$"):
        load_labels(root / "a.xlsx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PAR1 cut off", "cannot read it as Parquet"),
        (b"PK\x03\x04 cut off", "cannot read it as a workbook"),
        (b"\xd0\xcf\x11\xe0", "Save it as plain .xlsx or CSV"),
        (b'{\n "images": []}', "holds one JSON object, not a table"),
        (b'// exported\n[{"image": "1.png"}]', "line 1: not valid JSON"),
        (b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer, not a table"),
    ],
)
def test_a_file_that_is_no_table_is_named_for_what_it_is(content, message, root):
    (root / "a.parquet").write_bytes(content)
    with pytest.raises(CocgeError, match=message):
        load_labels(root / "a.parquet")


def test_a_missing_extra_is_named(root, monkeypatch):
    pandas.DataFrame(ROWS, columns=COLUMNS).to_parquet(root / "a.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(CocgeError, match=r"cocge_pyg\[tables\]"):
        load_labels(root / "a.parquet")


@pytest.mark.parametrize(
    "written",
    [
        "a 1",
        "A 1.JPG",
        "exports/2024/a 1.png",
        r"C:\Users\me\shirts\a 1.png",
        "https://shop.invalid/img/a%201.png?width=200",
        "/data/local-files/?d=photos/a%201.png",
        "/data/upload/3/8f2c01ab-a 1.png",
    ],
)
def test_an_image_is_found_by_its_name_or_stem(written, root):
    (root / "photos/shirts").mkdir(parents=True)
    (root / "photos/shirts/a 1.png").touch()
    labels = load_labels(table(root, [f"{written},red,hat"]), images=root / "photos")
    assert labels.paths == [root / "photos/shirts/a 1.png"]


def test_a_name_is_never_matched_to_another_photo(root):
    for file in "hats/1.png", "shirts/1.png", "hats/2.png":
        (root / "photos" / file).parent.mkdir(exist_ok=True, parents=True)
        (root / "photos" / file).touch()
    lines = ["old/hats/1.png,a,x", "1,a,x", "old/hats/2.png,a,x", "old/shirts/2.png,a,y"]
    labels = read_labels(table(root, lines), images=root / "photos")
    assert rows(labels) == [("hats/1.png", "a", "x"), ("hats/2.png", "a", "x")]
    ambiguous, missing = map(str, labels.problems)
    assert "line 3: 1 may be hats/1.png, shirts/1.png" in ambiguous
    assert "line 5: there is no file of its own" in missing


def test_a_frames_numeric_ids_find_their_images(root):
    frame = pandas.DataFrame({"image": [1.0, 2.0], "state": "a", "object": "x"})
    assert rows(load_labels(frame, images=root)) == [("1.png", "a", "x"), ("2.png", "a", "x")]


def test_skipping_leaves_out_and_lists_every_bad_row(root, caplog):
    (root / "4.png").write_text("no image")
    path = table(root, ["1.png,a,x", "2.png,a,x", "2.png,b,x", "3.png,a,x,y", "4.png,a,x", "5.png,a,x"])
    with pytest.raises(CocgeError, match="--skip-bad-rows leaves such rows out"):
        load_labels(path)
    labels = load_labels(path, skip_bad_rows=True)
    assert (rows(labels), len(labels.left_out), caplog.text.count("Left out: ")) == ([("1.png", "a", "x")], 4, 4)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["gone.png,a,x,"], "there is no file"),
        (["1.png,a,x,", '2.png,a,x,"12 inch', "3.png,a,x,"], "line 3: a quote is never closed"),
        (['1.png,a,x,"wide', '2.png,a,x,12"', "3.png,a,x,"], "line 2: a quote runs on"),
    ],
)
def test_skipping_loses_no_row_unlisted_and_never_all(lines, message, root):
    with pytest.raises(CocgeError, match=message) as error:
        load_labels(table(root, lines, "image,state,object,title"), skip_bad_rows=True)
    assert "--skip-bad-rows" not in str(error.value)


def test_a_cause_is_told_once_with_a_count_and_examples(root):
    for number in range(4, 9):
        (root / f"{number}.png").write_text("no image")
    lines = [f"{number}.png,{'ab'[number % 2]},{'xy'[number % 3 % 2]}" for number in range(1, 1009)]
    missing, unreadable = inspect_data(table(root, lines), Config()).problems[:2]
    assert missing.startswith("1,000 rows name an image that is not there. ")
    assert ("line 10: " in missing, "; line 12: " in missing, "and 997 more" in missing) == (True, True, True)
    assert unreadable.startswith("5 images cannot be read. ")
