import json

import pandas
import pytest
from PIL import Image

from cocge_pyg import CocgeError
from cocge_pyg.captioning.data import read_captions
from cocge_pyg.captioning.tokens import split_caption

NAMES = [f"{index}.png" for index in range(20)]
SPLITS = ["train"] * 10 + ["restval"] * 4 + ["val"] * 3 + ["test"] * 3


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for name in NAMES:
        (tmp_path / "images" / name).touch()
    return tmp_path


def read(folder, name, content, **options):
    (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return read_captions(folder / name, **options)


def test_karpathys_json_and_a_table_read_the_same(folder):
    sentences = [{"raw": "A dog, running."}, {"raw": "ignored", "tokens": ["two", "dogs"]}]
    images = [{"filename": n, "split": s, "sentences": sentences} for n, s in zip(NAMES, SPLITS, strict=True)]
    rows = "".join(f'{n};"A dog, running.";{s}\n{n};Two dogs;{s}\n' for n, s in zip(NAMES, SPLITS, strict=True))
    data = read(folder, "a.json", {"images": images})
    assert data == read(folder, "a.csv", f"File;Text;Split\n{rows}", columns=["file", "text"])
    assert [len(split) for split in data.splits.values()] == [14, 3, 3]
    assert data.split("val").captions[0] == (("a", "dog", "running"), ("two", "dogs"))


def test_coco_is_split_by_image_whatever_the_order(folder):
    images = [{"id": index, "file_name": name} for index, name in enumerate(NAMES)]
    notes = [{"image_id": index % 20, "caption": "a dog"} for index in range(40)]
    data = read(folder, "a.json", {"images": images, "annotations": notes})
    assert data == read(folder, "b.json", {"images": images[::-1], "annotations": notes[::-1]})
    assert [len(split) for split in data.splits.values()] == [16, 2, 2]
    assert sorted(name for split in data.splits.values() for name in split.images) == sorted(NAMES)


def test_two_spellings_of_a_path_are_one_image(folder):
    rows = "".join(f"{name},a dog\n../images/{name},a cat\n" for name in NAMES)
    assert set(read(folder, "a.csv", f"image,caption\n{rows}").split("train").counts) == {2}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "image,caption\n1.png,a dog\n2.png,...", "line 3: no caption"),
        ("a.csv", "image,caption\n1.png,a dog, running", "line 2: 3 cells under 2 columns"),
        ("a.csv", "image,caption\nnone.png,a dog", "line 2: there is no file"),
        ("a.csv", "image,words\n1.png,a dog", "no column 'caption'"),
        ("a.csv", "image,caption,split\n1.png,a,train\n1.png,b,test", "line 3: 1.png has another split"),
        ("a.csv", "image,caption,split\n1.png,a,later", "line 2: the split is 'later'"),
        ("a.csv", "image,caption\n1.png," + "dog " * 201, "line 2: the caption has 201 words"),
        ("a.csv", "image,caption\n1.png,a dog", "each need two images"),
        ("a.json", '{"images":\n[,]}', "line 2: not valid JSON"),
        ("a.json", [], 'no list of "images"'),
        ("a.json", {"images": [{"filename": "1.png", "sentences": [3]}]}, r'images\[0\].sentences\[0\]: "raw"'),
        ("a.json", {"images": [], "annotations": [{"image_id": 7, "caption": "a"}]}, "no image has the id 7"),
    ],
)
def test_a_bad_row_is_named(folder, name, content, message):
    with pytest.raises(CocgeError, match=message):
        read(folder, name, content)


def test_words_keep_their_marks():
    assert split_caption("Cafe\u0301 कुत्ता ‘dog’s’ <b>") == ("café", "कुत्ता", "dog's", "b")


def test_a_group_stays_in_one_split(folder):
    rows = "".join(f"{name},a dog,g{index % 5}\n" for index, name in enumerate(NAMES))
    splits = read(folder, "a.csv", f"image,caption,group\n{rows}").splits.values()
    assert [len({NAMES.index(name) % 5 for name in split.images}) for split in splits] == [3, 1, 1]
    with pytest.raises(CocgeError, match="line 3: the group 'g' has another split"):
        read(folder, "a.csv", "image,caption,split,group\n1.png,a,train,g\n2.png,a,test,G")


def test_a_caption_may_have_lines_but_not_swallow_rows(folder):
    rows = "".join(f'{name},"a dog,\nrunning"\n' for name in NAMES)
    assert read(folder, "a.csv", f"image,caption\n{rows}").split("val").captions[0] == (("a", "dog", "running"),)
    with pytest.raises(CocgeError, match="line 2: a quote runs on"):
        read(folder, "a.csv", 'image,caption\n1.png,"a dog\n2.png,a cat"')


def test_other_tools_files_read_like_a_table(folder):
    texts = ['"Rex" runs, fast .', "a cat"]
    frame = pandas.DataFrame([(name, text) for name in NAMES for text in texts], columns=["image", "caption"])
    expected = read(folder, "a.csv", frame.to_csv())
    tokens = "".join(f"{name}#{number}\t{text}\n" for name in NAMES for number, text in enumerate(texts))
    assert read(folder, "a.token.txt", tokens) == read(folder, "t.txt", f"Our set\n\n{tokens}---\n") == expected
    assert read(folder, "b.txt", "image\tcaption\n" + tokens.replace('"', "")) == expected
    frame.to_excel(folder / "a.xlsx")
    frame.groupby("image").agg(list).to_parquet(folder / "a.parquet")
    lines = "".join(json.dumps({"file_name": name, "text": texts}) + "\n" for name in NAMES)
    assert read(folder, "metadata.jsonl", lines) == read(folder, "lines.json", lines) == expected
    assert read_captions(folder / "a.xlsx") == read_captions(folder / "a.parquet") == read_captions(folder) == expected
    assert read(folder, "c.csv", frame.to_csv().replace(".png", ""), images=folder / "images") == expected


def test_bad_rows_and_unreadable_images_can_be_skipped(folder, caplog):
    for shade, name in enumerate(NAMES[1:]):
        Image.new("L", (2, 2), shade).save(folder / "images" / name)
    rows = "".join(f"{name},a dog\n" for name in NAMES) + "gone.png,a dog\n1.png,a dog, running\n"
    data = read(folder, "a.csv", f"image,caption\n{rows}", skip_bad_rows=True)
    assert sorted(name for split in data.splits.values() for name in split.images) == sorted(NAMES[1:])
    assert caplog.text.count("Left out: ") == 3


def test_copies_stay_together_unless_an_earlier_run_parted_them(folder, caplog):
    content = "image,caption\n" + "".join(f"{name},a dog\n" for name in NAMES)
    earlier = read(folder, "a.csv", content)
    for index, name in enumerate(NAMES):
        (folder / "images" / name).write_text(str(index % 5))
    splits = read(folder, "a.csv", content).splits.values()
    assert [len({NAMES.index(name) % 5 for name in split.images}) for split in splits] == [3, 1, 1]
    assert read(folder, "a.csv", content, earlier=earlier) == earlier
    assert "2 test images are copies of training images" in caplog.text
