import os
import re
import shutil

import numpy as np
import pytest
import torch

from cocge_pyg import CocgeError, inspect_data
from cocge_pyg.data.benchmark import METADATA, PAIR_FOLDER, read_benchmark, read_pairs
from cocge_pyg.data.torch_files import with_feature_file


def edit_records(root, change):
    records = torch.load(root / METADATA, weights_only=True)
    torch.save(change(records), root / METADATA)


def test_the_demo_set_holds_out_pairs_and_shows_every_primitive(shapes):
    dataset = read_benchmark(shapes)
    assert dataset.space("open").shape == (7, 6)
    assert len(set(dataset.test.labels) - set(dataset.train.labels)) == 8
    assert (len(dataset.train), len(dataset.val), len(dataset.test)) == (120, 38, 46)


def test_unlabelled_and_unlisted_records_are_dropped(shapes, data, caplog):
    extra = [
        {"image": "a.png", "attr": "NA", "obj": "star", "set": "train"},
        {"image": "b.png", "attr": "red", "obj": "star", "set": "NA"},
        {"image": "c.png", "attr": "pink", "obj": "star", "set": "train"},
    ]
    edit_records(data, lambda records: records + extra)
    assert read_benchmark(data).train == read_benchmark(shapes).train
    assert "left out 1 images" in caplog.text
    assert "left out 1 images" in inspect_data(data).warnings[0]


@pytest.mark.parametrize(
    "content",
    [
        "ripe+apple\nsüß + pear\n".encode(),
        b"ripe apple\ns\xc3\xbc\xc3\x9f pear",
        "\ufeffripe apple\r\n\r\nsüß pear\r\n".encode(),
        "ripe\tapple\rsüß\tpear\r".encode("utf-16"),
        "ripe apple\nsüß pear\n".encode("utf-16-be"),
        "# pairs\n ripe  apple \nsüß\u00a0pear\n".encode("cp1252"),
        '"ripe";"apple"\n;\nsu\u0308ß, pear\n'.encode(),
    ],
)
def test_pair_lists_read_the_same_however_they_were_saved(content, tmp_path):
    (tmp_path / "pairs.txt").write_bytes(content)
    assert list(read_pairs(tmp_path / "pairs.txt")) == [("ripe", "apple"), ("süß", "pear")]


def test_a_plus_sign_parts_names_only_in_a_list_that_uses_it(tmp_path):
    (tmp_path / "pairs.txt").write_text("red+traffic light\nlight blue+hat\n")
    assert list(read_pairs(tmp_path / "pairs.txt")) == [("red", "traffic light"), ("light blue", "hat")]
    (tmp_path / "pairs.txt").write_text("red+white flag\nblue flag\nA+ grade\n")
    assert list(read_pairs(tmp_path / "pairs.txt")) == [("red+white", "flag"), ("blue", "flag"), ("A+", "grade")]


def test_a_split_of_another_name_is_read_and_two_are_not_guessed_between(shapes, data):
    (data / METADATA).rename(data / "metadata_mine.t7")
    (data / PAIR_FOLDER).rename(data / "mine")
    assert inspect_data(data).dataset.test == read_benchmark(shapes).test
    shutil.copy(data / "metadata_mine.t7", data / "metadata_yours.t7")
    shutil.copytree(data / "mine", data / "yours")
    with pytest.raises(CocgeError, match="several splits: mine, yours"):
        inspect_data(data)
    assert inspect_data(data / "metadata_yours.t7").problems == []


def test_a_training_pair_without_an_image_is_warned_of(data):
    pair = read_benchmark(data).train.pairs[0]
    edit_records(data, lambda records: [r for r in records if (r["attr"], r["obj"], r["set"]) != (*pair, "train")])
    (warning,) = inspect_data(data).warnings
    assert warning.startswith(f"1 training pair has no training image, but will count as seen: {' '.join(pair)}.")


def test_names_that_training_lacks_are_listed_at_once(data):
    with (data / PAIR_FOLDER / "test_pairs.txt").open("a") as file:
        file.write("\npink hoop\n")
    assert re.search(
        r"the state 'pink' \(test_pairs.txt, line \d+\), the object 'hoop'", inspect_data(data).problems[0]
    )
    with pytest.raises(CocgeError, match="'pink'"):
        read_benchmark(data)
    assert read_benchmark(data, new_names=True).whole_space("open").shape == (8, 7)


@pytest.mark.parametrize("zipped", [True, False])
def test_numpy_strings_are_read_and_other_objects_named(zipped, shapes, data):
    records = torch.load(data / METADATA, weights_only=True)
    records = [{key: np.str_(value) for key, value in record.items()} | {"id": np.int64(7)} for record in records]
    torch.save(records, data / METADATA, _use_new_zipfile_serialization=zipped)
    assert read_benchmark(data).train == read_benchmark(shapes).train
    torch.save(np.array(records), data / METADATA, _use_new_zipfile_serialization=zipped)
    with pytest.raises(CocgeError, match=r"holds Python objects \(numpy"):
        read_benchmark(data)


def test_an_ambiguous_line_is_named(tmp_path):
    (tmp_path / "pairs.txt").write_text("light blue\tshirt\nlight blue shirt\n")
    with pytest.raises(CocgeError, match="pairs.txt, line 2: expected a state and an object"):
        read_pairs(tmp_path / "pairs.txt")


def test_lists_take_the_letter_case_of_the_metadata(shapes, data):
    path = data / PAIR_FOLDER / "val_pairs.txt"
    path.write_text(path.read_text().upper())
    assert read_benchmark(data).val == read_benchmark(shapes).val


def test_folders_with_spaces_for_underscores_are_found(data):
    folder = data / "images" / read_benchmark(data).train.images[0].partition("/")[0]
    folder.rename(folder.with_name(folder.name.replace("_", " ")))
    dataset = read_benchmark(data)
    assert all(path.is_file() for path in dataset.paths(dataset.train))


def test_code_in_a_t7_file_is_never_run(data):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(data / "ran"),)

    torch.save([MakesFolder()], data / METADATA)
    with pytest.raises(CocgeError, match="Python objects"):
        read_benchmark(data)
    assert not (data / "ran").exists()


def test_a_feature_file_is_matched_by_name(shapes, tmp_path):
    dataset, path = read_benchmark(shapes), tmp_path / "resnet18_featurers.t7"
    files = sorted(dataset.train.images + dataset.val.images + dataset.test.images, reverse=True)
    features = torch.randn(len(files), 3)
    torch.save({"features": features, "files": files}, path)
    expected = features[[files.index(name) for name in dataset.val.images]]
    assert torch.equal(with_feature_file(dataset, path).val.features, expected)

    torch.save({"features": features[1:], "files": files[1:]}, path)
    with pytest.raises(CocgeError, match=f"no features for {files[0]}"):
        with_feature_file(dataset, path)
