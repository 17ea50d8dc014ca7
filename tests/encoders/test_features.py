import errno
import hashlib
import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from cocge_pyg import CocgeError, train
from cocge_pyg.data import digests
from cocge_pyg.data.digests import file_digest
from cocge_pyg.encoders import _matrix, features, load_backbone
from cocge_pyg.encoders.features import FeatureCache, extract_features
from cocge_pyg.utils import progress
from cocge_pyg.utils.storage import pack
from tests.data.photos import SWAPPED
from tests.helpers import figures, quick_config


@pytest.fixture
def paths(data):
    return sorted(data.glob("images/*/train-0.png"))[:5]


@pytest.fixture
def extracted(paths, tmp_path):
    """Asks the cache, checks the answer, and says how many images went through the backbone."""

    def count(backbone):
        sizes = []
        with backbone.register_forward_hook(lambda module, inputs, output: sizes.append(len(output))):
            features = FeatureCache(backbone, tmp_path / "cache").get(paths)
        assert_close(features, extract_features(backbone, paths))
        return sum(sizes)

    assert count(load_backbone("small-cnn")) == 5
    return count


def test_features_are_extracted_once_even_if_images_move(extracted, paths):
    paths[0] = paths[0].rename(paths[0].with_name("moved.png"))
    paths.reverse()
    assert extracted(load_backbone("small-cnn")) == 0


def test_a_changed_image_is_noticed(extracted, paths):
    shutil.copy(paths[2].with_name("train-1.png"), paths[2])
    assert extracted(load_backbone("small-cnn")) == 1


def test_changed_weights_or_preprocessing_are_noticed(extracted):
    backbone = load_backbone("small-cnn")
    with torch.no_grad():
        next(backbone.parameters())[0] += 1
    assert extracted(backbone) == 5
    assert extracted(load_backbone("small-cnn", image_size=24)) == 5


def test_a_damaged_shard_is_made_again(extracted, tmp_path):
    (shard,) = tmp_path.glob("cache/*/*/*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-9])
    assert [extracted(load_backbone("small-cnn")) for _ in range(2)] == [5, 0]


@pytest.mark.parametrize("indexed", [True, False])
def test_a_zeroed_end_of_a_shard_is_noticed(indexed, extracted, tmp_path, caplog):
    if not indexed:
        next(tmp_path.glob("cache/*/*/places.sqlite")).unlink()
    (shard,) = tmp_path.glob("cache/*/*/*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-700] + bytes(700))
    assert [extracted(load_backbone("small-cnn")) for _ in range(2)] == [5, 0]
    assert caplog.text.count("is damaged") == 1


@pytest.mark.parametrize("content", [None, b"nonsense" * 999])
def test_the_index_is_made_again_from_the_shards(content, extracted, tmp_path):
    (index,) = tmp_path.glob("cache/*/*/places.sqlite")
    index.write_bytes(content) if content else index.unlink()
    assert [extracted(load_backbone("small-cnn")) for _ in range(2)] == [0, 0]
    assert index.read_bytes().startswith(b"SQLite")


def test_a_photo_that_is_replaced_meanwhile_is_kept_under_its_new_digest(paths, tmp_path, monkeypatch):
    backbone, copy = load_backbone("small-cnn"), shutil.copy(paths[0], tmp_path / "copy.png")
    expected = extract_features(backbone, [paths[1], copy])
    monkeypatch.setattr(features, "check_images", lambda _: shutil.copy(paths[1], paths[0]))
    cache = FeatureCache(backbone, tmp_path / "cache")
    assert_close(cache.get([paths[0], copy]), expected)
    monkeypatch.setattr(features, "extract_features", lambda *_, **__: pytest.fail("extracted again"))
    assert_close(cache.get([paths[1], copy]), expected)


def test_an_old_cache_serves_all_but_misread_and_zeroed_rows(paths, tmp_path):
    backbone, old = load_backbone("small-cnn"), torch.ones(5, 128)
    Image.open(paths[0]).save(paths[0], icc_profile=SWAPPED)
    Image.new("F", (9, 9), 0.5).save(paths[1], "tiff")
    old[4, -20:] = 0
    shard = tmp_path / "features-v1" / backbone.fingerprint() / "a.safetensors"
    shard.parent.mkdir(parents=True)
    shard.write_bytes(pack({"features": old}, {"images": [*map(file_digest, paths)]}, kind="cocge features", version=1))
    expected = extract_features(backbone, paths)
    expected[2:4] = 1
    assert_close(FeatureCache(backbone, tmp_path).get(paths), expected)
    with backbone.register_forward_hook(lambda *_: pytest.fail("extracted again")):
        assert_close(FeatureCache(backbone, tmp_path).get(paths), expected)


def test_a_hit_opens_only_the_shard_that_it_needs(paths, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "_SHARD_SIZE", 1)
    cache, opened, plain_open = FeatureCache(load_backbone("small-cnn"), tmp_path), [], Path.open
    cache.get(paths)
    monkeypatch.setattr(Path, "open", lambda path, *a, **k: (opened.append(path.suffix), plain_open(path, *a, **k))[1])
    monkeypatch.setattr(Path, "glob", lambda *_: pytest.fail("listed the shards"))
    cache.get(paths[:1])
    assert opened.count(".safetensors") == 1


def test_a_run_on_cached_features_hashes_each_image_once(shapes, finished, tmp_path, monkeypatch):
    hashed, plain = [], digests.content_digest
    digests._remembered.cache_clear()
    monkeypatch.setattr(digests, "_COARSE_TICK_NS", 0)
    monkeypatch.setattr(digests, "content_digest", lambda content: (hashed.append(content), plain(content))[1])
    train(shapes, tmp_path, quick_config(epochs=1))
    assert 0 < len(hashed) <= len(list(shapes.glob("images/*/*.png")))


def test_a_change_that_keeps_the_size_and_the_date_is_noticed(tmp_path):
    path, found = tmp_path / "a", []
    for content in b"one", b"two":
        path.write_bytes(content)
        os.utime(path, (1, 1))
        time.sleep(0.03)
        found.append(file_digest(path))
    assert found == [hashlib.sha256(content).hexdigest()[:32] for content in (b"one", b"two")]


@pytest.mark.parametrize("fault", ["no folder", "full"])
def test_a_cache_that_cannot_be_written_is_done_without(fault, paths, tmp_path, monkeypatch, caplog):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full) if fault == "full" else (tmp_path / "cache").touch()
    monkeypatch.setattr(features, "_SHARD_SIZE", 2)
    backbone = load_backbone("small-cnn")
    for _ in range(2):
        assert_close(FeatureCache(backbone, tmp_path / "cache").get(paths), extract_features(backbone, paths))
    assert caplog.text.count("COCGE_CACHE") == 1


def test_a_read_only_cache_still_serves(extracted, paths, monkeypatch):
    plain = sqlite3.connect
    monkeypatch.setattr(
        sqlite3,
        "connect",
        lambda file, **_: plain(f"file:{file}?mode=ro", uri=True) if isinstance(file, Path) else plain(file),
    )
    paths.append(paths[0].with_name("train-1.png"))
    assert [extracted(load_backbone("small-cnn")) for _ in range(2)] == [1, 0]


def test_a_run_waits_only_for_one_on_the_same_images(paths, tmp_path):
    slow, quick, inside, may_finish = load_backbone("small-cnn"), load_backbone("small-cnn"), Event(), Event()
    slow.register_forward_hook(lambda *_: (inside.set(), may_finish.wait(60), None)[2])
    with ThreadPoolExecutor() as pool:
        first = pool.submit(FeatureCache(slow, tmp_path).get, paths[:3])
        assert inside.wait(60)
        FeatureCache(quick, tmp_path).get(paths[3:])
        assert not first.done()
        quick.register_forward_hook(lambda *_: pytest.fail("extracted twice"))
        second = pool.submit(FeatureCache(quick, tmp_path).get, paths[:3])
        time.sleep(0.3)
        may_finish.set()
        assert_close(second.result(), first.result())


def test_unreadable_images_are_left_out_or_stop_the_job_at_once(paths, tmp_path, caplog):
    backbone = load_backbone("small-cnn")
    Image.effect_noise((200, 200), 50).save(paths[0], "jpeg")
    paths[0].write_bytes(paths[0].read_bytes()[:-999])
    shutil.copy(paths[0], paths[2])
    with backbone.register_forward_hook(lambda *_: pytest.fail("started")), pytest.raises(CocgeError, match="corrupt"):
        FeatureCache(backbone, tmp_path).get(paths)
    readable, found = FeatureCache(backbone, tmp_path).get_readable([*paths, tmp_path / "gone.png"])
    assert readable == [paths[1], *paths[3:]]
    assert_close(found, extract_features(backbone, readable))
    assert sum(record.levelname == "WARNING" for record in caplog.records) == 3


def test_features_beyond_memory_train_from_a_map_to_the_same_model(shapes, finished, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "cocge_pyg")
    monkeypatch.setattr(_matrix, "device_memory", lambda _: 1000)
    assert figures(train(shapes, tmp_path, quick_config()).history) == figures(finished.history)
    assert "read from disk" in caplog.text


def test_progress_goes_to_the_log_without_a_terminal(paths, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "cocge_pyg")
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(features, "BATCH_SIZE", 2)
    FeatureCache(load_backbone("small-cnn"), tmp_path).get(paths)
    assert "features: 4 of 5 images" in caplog.text
