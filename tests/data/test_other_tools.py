"""Tables and folders as other tools and data sets have them, with the right reading of each."""

import io
import json
from itertools import product

import numpy as np
import pandas
import pytest
from openpyxl import Workbook
from PIL import Image

from cocge_pyg import CocgeError, Config, inspect_data
from cocge_pyg.data.sources import load_labels

GRID = list(product(["blue", "green", "red"], ["bag", "hat", "shoe"]))
ROWS = [(f"{number:02}.png", *GRID[number % 9]) for number in range(36)]
HEADER = ("image", "state", "object")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for image, *_ in ROWS:
        photo(tmp_path / image)
    return tmp_path


def photo(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng([*str(path).encode()]).integers(256, size=(8, 8, 3), dtype="u1")).save(path)


def table(rows, header=HEADER, name="t.csv"):
    pandas.DataFrame(rows, columns=header).to_csv(name, index=False)
    return name


def workbook(*sheets, formats=(), merged=()):
    book = Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet("April") if number else book.active
        for row in rows:
            sheet.append(row)
    for column, form in dict(formats).items():
        for cell in book.active[column]:
            cell.number_format = form
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    return "t.xlsx"


def read(data, **settings):
    config = Config.create("best", **settings)
    return load_labels(data, config.columns, images=config.images, form=config.label_form())


def rows_of(data, *fields, **settings):
    return [(e.image, *e.pair, *(getattr(e, field) for field in fields)) for e in read(data, **settings).entries]


def folders(root, *names):
    for name in names:
        photo(root / "set" / name / "a.png")
    return root / "set"


def pair_folders(form="{}_{}"):
    return [form.format(*pair) for pair in GRID]


@pytest.mark.parametrize(
    ("names", "splits", "named"),
    [
        (pair_folders("train_data/{}_{}") + pair_folders("Test Set/{}_{}"), ["test", "train"], None),
        ([*pair_folders("train/{}_{}"), "sample_images"], ["train"], "sample_images"),
        ([*pair_folders(), "no_label"], [""], "no_label"),
        ([*pair_folders(), "_unlabeled"], [""], "_unlabeled"),
        (pair_folders("{}___{}"), [""], None),
    ],
)
def test_folders_that_are_explained_are_read_and_the_rest_is_named(names, splits, named, root):
    entries = read(data := folders(root, *names)).entries
    assert sorted((entry.split, entry.pair) for entry in entries) == list(product(splits, GRID))
    assert [named in line for line in inspect_data(data).warnings if line.startswith("Left")] == [True] * bool(named)


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (pair_folders("color/{}___{}") + pair_folders("grayscale/{}___{}"), "each object looks like two labels"),
        (pair_folders("2025/{}_{}") + pair_folders("2026/{}_{}"), "each object looks like two labels"),
        ([*pair_folders(), "old_scans"], "old scans do not recur"),
        (["dogs/pug", "dogs/husky", "cats/manx", "cats/persian"], "do not recur"),
        (pair_folders("train/{}_{}") + pair_folders("extra/{}_{}"), "does not give 2 labels"),
        ([*pair_folders("train/{}_{}"), "red_hat"], "does not give 2 labels"),
    ],
)
def test_other_folders_are_asked_about(names, reason, root):
    with pytest.raises(CocgeError, match=f"{reason}.*--layout"):
        read(folders(root, *names))


def test_a_layout_answers_the_question(root):
    data = folders(root, *pair_folders("color/{1}___{0}"), *pair_folders("grayscale/{1}___{0}"))
    assert sorted(entry.pair for entry in read(data, layout="*/{object}___{state}").entries) == sorted(GRID * 2)
    assert len(read(data, layout="{look}/{kind}___{colour}", factors="colour,kind,look").entries[0].pair) == 3
    with pytest.raises(CocgeError, match="does not give 2 labels"):  # It could be cut in three places.
        read(data, layout="*/{object}_{state}")


def test_training_shows_the_names_that_it_found(root, cocge):
    _, _, log = cocge("train", table(ROWS), "--out", "run", "--words", "absent.txt")
    assert "state has 3 names: " in log
    assert "green (12)" in log


@pytest.mark.parametrize(
    "cell", ['{"choices": ["red", "blue"]}', "['red', 'blue']", "['red' 'blue']", '["red","blue"]', ["red", "blue"]]
)
@pytest.mark.parametrize("separator", [None, ";"])
def test_a_list_is_a_set_of_names(cell, separator, root):
    frame = pandas.DataFrame([("00.png", cell, "['bag']"), *ROWS[1:]], columns=HEADER)
    frame.to_json("t.jsonl", orient="records", lines=True)
    for data in frame, "t.jsonl", table(frame):
        assert rows_of(data, separator=separator) == [("00.png", f"blue{separator or '|'}red", "bag"), *ROWS[1:]]


@pytest.mark.parametrize("separator", [" and ", " ", "\n"])
def test_a_separator_is_taken_as_it_is_given(separator, root):
    labels = read(table([("00.png", f"sand{separator}blue", "bag"), ("01.png", "sand", "hat")]), separator=separator)
    assert [labels.names(entry, 0) for entry in labels.entries] == [["blue", "sand"], ["sand"]]


@pytest.mark.parametrize("form", ["{};{}", "{}, {}", "['{}', '{}']", "https://shop.invalid/{}?v=1 /uploads/{}?v=2"])
def test_a_rows_photos_are_a_group(form, root):
    rows = [(form.format(one[0], other[0]), *one[1:]) for one, other in zip(ROWS[:18], ROWS[18:], strict=True)]
    assert rows_of(table(rows), images=root) == ROWS
    groups = [entry.group for entry in read("t.csv", images=root).entries]
    assert (groups[:18], len(set(groups))) == (groups[18:], 18)


def test_a_merged_cell_holds_for_all_its_rows(root):
    top = [["Photo and labels", None, None, "group"], [*HEADER, None]]
    merged = ["A1:C1", "D1:D2", "B3:B5", *(f"D{row}:D{row + 2}" for row in (3, 6))]
    data = workbook([*top, *([*row, f"p{at // 3}"] for at, row in enumerate(ROWS[:6]))], merged=merged)
    assert rows_of(data, "group") == [(*row, f"p{at // 3}") for at, row in enumerate(ROWS[:6])]


def test_a_formula_without_a_value_is_refused_only_where_it_is_needed(root):
    assert rows_of(workbook([[*HEADER, "price"], *([*row, "=1+1"] for row in ROWS)])) == ROWS
    with pytest.raises(CocgeError, match="cell D2: its formula has no stored value"):
        read(workbook([[*HEADER, "group"], *([*row, "=ROW()"] for row in ROWS)]))


@pytest.mark.parametrize("header", [[], [["images", "state", "object"]]])
def test_a_second_sheet_of_rows_is_named(header, root):
    with pytest.raises(CocgeError, match="sheet 'April': only the sheet 'Sheet' is read"):
        read(workbook([HEADER, *ROWS[:18]], [*header, *ROWS[18:]]))


@pytest.mark.parametrize(
    ("value", "form", "shown"),
    [
        (7, "000", "007"),
        (0.25, "0%", "25%"),
        (1.1, "0.00", "1.10"),
        (2.5, '0" cm"', "3 cm"),
        (-1200, "#,##0", "-1200"),
        (1.1, "General", "1.1"),
    ],
)
def test_a_workbooks_numbers_are_read_as_they_are_shown(value, form, shown, root):
    data = workbook([HEADER, [7, value, "hat"]], formats={"A": "00", "B": form})
    assert rows_of(data, images=root) == [("07.png", shown, "hat")]


def test_typed_numbers_keep_their_digits(root):
    lines = (f'{{"image": "0{at}.png", "state": {n}, "object": 7.0}}' for at, n in enumerate(["1.1", "1.10"]))
    (root / "t.jsonl").write_text("\n".join(lines))
    assert rows_of("t.jsonl") == [("00.png", "1.1", "7"), ("01.png", "1.10", "7")]
    frame = pandas.DataFrame({"image": ["00.png", "01.png"], "state": np.float32([0.1, 2]), "object": [7, None]})
    frame.to_parquet("t.parquet")
    for data in frame, "t.parquet":
        assert rows_of(data, partial=True) == [("00.png", "0.1", "7"), ("01.png", "2", "")]


@pytest.mark.parametrize(
    ("column", "cells", "splits"),
    [
        ("split", "0012", ["train", "train", "val", "test"]),
        ("subset", ["Training", "Training", "valid", "test"], ["train", "train", "val", "test"]),
        ("is_valid", [False, False, True, False], ["train", "train", "val", "train"]),
        ("is_valid", [True, True, True, False], [""] * 4),
        ("split", ["", "", "", "test"], ["train", "train", "train", "test"]),
    ],
)
def test_a_split_is_followed_however_it_is_written(column, cells, splits, root):
    labels = read(table([(*row, cells[at // 9]) for at, row in enumerate(ROWS)], [*HEADER, column]))
    assert [entry.split for entry in labels.with_known_splits({}).entries[::9]] == splits


def test_folds_are_no_split(root):
    assert (
        "the split is '0'"
        in inspect_data(table([(*r, at % 3) for at, r in enumerate(ROWS)], [*HEADER, "split"])).problems[0]
    )


def test_the_images_folders_or_the_tables_names_are_the_split(root):
    rows = [(f"{'test' if at < 9 else 'train'}/{image}", *pair) for at, (image, *pair) in enumerate(ROWS)]
    for image, *_ in rows:
        photo(root / "set" / image)
    table(rows, name="set/metadata.csv")
    for data in "set", [table(ROWS[9:], name="train.csv"), table(ROWS[:9], name="test.csv")]:
        assert [entry.split for entry in read(data).entries] == ["test"] * 9 + ["train"] * 27


def test_a_label_in_a_products_first_row_holds_for_the_product(root):
    rows = [(image, state, kind * (at < 3), f"p{at % 3}") for at, (image, state, kind) in enumerate(ROWS)]
    data = table(rows, [*HEADER, "Handle"])
    assert rows_of(data, columns="image,state,object,,Handle") == ROWS
    with pytest.raises(CocgeError, match="--columns 'image,state,object,,Handle'.$"):
        read(data)


def test_pictures_inside_the_hubs_shards_are_read(root):
    (root / "set/data").mkdir(parents=True)
    for split, rows in ("test", ROWS[:9]), ("train", ROWS[9:]):
        cells = [({"bytes": (root / image).read_bytes(), "path": "x.png"}, *pair) for image, *pair in rows]
        pandas.DataFrame(cells, columns=HEADER).to_parquet(f"set/data/{split}-00000-of-00001.parquet")
    labels = read("set")
    found = {
        path.read_bytes(): (*entry.pair, entry.split) for path, entry in zip(labels.paths, labels.entries, strict=True)
    }
    assert found == {(root / r[0]).read_bytes(): (*r[1:], "test" if r in ROWS[:9] else "train") for r in ROWS}
    assert (inspect_data("set").problems, Image.open(io.BytesIO(next(iter(found)))).size) == ([], (8, 8))


def test_columns_may_be_parted_by_spaces(root):
    (root / "t.txt").write_text("\n".join(["36", *("   ".join(row) for row in [HEADER, *ROWS])]))
    assert rows_of("t.txt") == ROWS


def test_an_upload_that_was_renamed_is_found(root):
    photo(root / "photos/shot 1 (a).png")
    assert (
        rows_of(table([("/data/upload/4/0020a012-shot_1_a.png", "a", "b")]), images="photos")[0][0] == "shot 1 (a).png"
    )


def test_a_json_document_gets_no_advice_that_cannot_help(root):
    (root / "t.json").write_text(json.dumps({"classes": None, "labels": {"00": ["red", "hat"]}}))
    with pytest.raises(CocgeError, match="one JSON object, not a table. Export the labels as CSV"):
        read("t.json")


def test_a_row_with_a_million_combinations_is_refused(root):
    with pytest.raises(CocgeError, match="line 2: it has 1,000,000 combinations"):
        read(
            table([("00.png", *["|".join("0123456789")] * 6)], ["image", *"abcdef"]),
            factors="a,b,c,d,e,f",
            separator="|",
        )


def test_a_later_table_corrects_and_adds_from_wherever_it_lies(root):
    first = table(
        [(*row, "test" if at < 9 else "train", f"p{at}") for at, row in enumerate(ROWS[:-1])],
        [*HEADER, "split", "group"],
    )
    photo(root / "later/own.png")
    later = table(
        [("00.png", "RED", "hat"), ("../35.png", "red", "shoe"), ("own.png", "red", "bag")], name="later/t.csv"
    )
    found = rows_of([first, later], "split", "group")
    assert (len(found), found[0]) == (37, ("00.png", "red", "hat", "test", "p0"))
    assert found[-2:] == [("35.png", "red", "shoe", "train", ""), ("later/own.png", "red", "bag", "train", "")]
    data = folders(root, *pair_folders())
    assert rows_of([data, table([("blue_bag/a.png", "red", "bag")])])[0] == ("blue_bag/a.png", "red", "bag")
