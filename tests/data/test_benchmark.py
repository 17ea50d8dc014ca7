import os

import pytest
import torch

from cocge_pyg import CocgeError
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


@pytest.mark.parametrize(
    "content",
    [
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
