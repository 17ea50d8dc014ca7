import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.testing import assert_close

from cocge_pyg import Checkpoint, CocgeError, Config, Predictor, train
from cocge_pyg.data.images import pixel_batches
from cocge_pyg.encoders import _engines, load_backbone, onnx_graph
from cocge_pyg.encoders._int8 import integer_weights, quantise
from cocge_pyg.encoders.features import extract_features
from cocge_pyg.inference.export import _recipe
from cocge_pyg.inference.serve_onnx import view_of
from tests.encoders.test_transformers import KINDS, saved
from tests.helpers import quick_config

IMAGES = torch.randint(256, (11, 16, 16, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def dino(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dino")
    torch.manual_seed(0)
    saved("Dinov2", folder)
    return {"backbone": str(folder), "preprocessing": "whole", "image_size": 16, "pooled_layers": [1]}


def loaded(dino, **more):
    return load_backbone(dino["backbone"], **{key: dino[key] for key in dino.keys() - {"backbone"}}, **more)


@pytest.mark.parametrize("kind", KINDS)
def test_quick_kernels_give_the_plain_features(kind, tmp_path):
    saved(kind, tmp_path)
    backbone = load_backbone(str(tmp_path), preprocessing="whole", image_size=16, pooled_layers=[1])
    assert_close(extract_features(backbone, list(IMAGES)), backbone(IMAGES), atol=1e-5, rtol=0)


def test_the_graph_gives_the_features_for_any_batch_size(dino):
    backbone = loaded(dino)
    session = onnx_graph.open_session(onnx_graph.backbone_graph(backbone).SerializeToString())
    for pixels in IMAGES[:1], IMAGES:
        (found,) = session.run(["features"], {"pixels": pixels.numpy()})
        assert_close(torch.from_numpy(found), backbone(pixels), atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["int8", "rotated-int8"])
def test_int8_is_close_and_does_not_depend_on_the_batch(dino, kind):
    backbone = loaded(dino, extraction=kind)
    found, exact = extract_features(backbone, list(IMAGES)), backbone(IMAGES)
    assert not torch.allclose(found, exact, atol=1e-5)
    assert F.cosine_similarity(found - exact.mean(dim=0), exact - exact.mean(dim=0)).min() > 0.99
    assert_close(torch.cat([extract_features(backbone, [image]) for image in IMAGES]), found, atol=1e-5, rtol=0)
    assert backbone.fingerprint() != loaded(dino).fingerprint()


def test_an_int8_run_predicts_in_int8_and_converts_once(dino, shapes, tmp_path, monkeypatch):
    train(shapes, tmp_path, quick_config(**dino, extraction="int8", epochs=1))
    monkeypatch.setattr(_engines, "backbone_graph", lambda _: pytest.fail("converted again"))
    predictor, paths = Predictor.load(tmp_path), sorted(shapes.glob("images/*/*.png"))[:3]
    int8, exact = (
        [found.choices for found in predictor.predict_features(extract_features(loaded(dino, extraction=kind), paths))]
        for kind in ("int8", "exact")
    )
    assert [found.choices for found in predictor.predict(paths)] == int8 != exact
    assert Checkpoint.load(tmp_path).config.extraction == "int8"


def test_a_damaged_graph_is_not_run(dino, tmp_path, monkeypatch):
    expected = extract_features(loaded(dino, extraction="int8"), list(IMAGES))
    shutil.copytree(_engines.cache_root() / "int8-graphs-v1", tmp_path / "int8-graphs-v1")
    monkeypatch.setenv("COCGE_CACHE", str(tmp_path))
    for path in tmp_path.glob("*/*.onnx"):
        path.write_bytes(path.read_bytes()[:-2000] + bytes(2000))
    assert_close(extract_features(loaded(dino, extraction="int8"), list(IMAGES)), expected)


def test_integer_weights_cannot_overflow_sixteen_bits():
    weights = np.random.default_rng(0).uniform(-1, 1, (33, 500)).astype(np.float32)
    weights[:, 0] = 0
    integers, scales = integer_weights(weights)
    assert 255 * np.abs(integers[:-1:2].astype(int) + integers[1::2]).max() < 2**15
    assert (np.abs(integers * scales - weights) <= 0.501 * scales).all()


def test_a_backbone_cannot_learn_in_int8():
    with pytest.raises(CocgeError, match="cannot learn in int8"):
        quick_config(extraction="rotated-int8", finetune=True)


def test_the_rotation_keeps_a_large_channel_from_drowning_the_others():
    layer, rows = torch.nn.Linear(96, 16).eval(), torch.randn(4, 5, 96)
    rows[..., 7] = 60
    with torch.no_grad():
        layer.weight[:, 7] = 0

    def error(rotated):
        graph = onnx_graph.module_graph(layer, {"rows": rows}, ["out"])
        assert quantise(graph, rotated=rotated) == 1
        (found,) = onnx_graph.open_session(graph.SerializeToString()).run(None, {"rows": rows.numpy()})
        return (torch.from_numpy(found) - layer(rows)).norm()

    assert error(True) < error(False) / 2


def test_an_automatic_run_is_in_int8_until_it_is_tuned(dino, shapes, tmp_path):
    config = quick_config(**dino, extraction="auto", epochs=1)
    train(shapes, tmp_path, config)
    assert Checkpoint.load(tmp_path).backbone.extraction == "rotated-int8"
    tuned = train(shapes, tmp_path, config.updated(tune_blocks=1, tune_epochs=1), resume=True)
    assert [row["tuned"] for row in tuned.history] == [0, 1]
    assert Config.create("best").extraction == "auto" != Config.create("fast").extraction


def test_a_run_announces_all_its_images_at_once(shapes, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("COCGE_CACHE", str(tmp_path / "cache"))
    caplog.set_level("INFO")
    train(shapes, tmp_path / "run", quick_config(epochs=1))
    count = len({path.read_bytes() for path in shapes.glob("images/*/*.png")})
    assert [line for line in caplog.messages if "not in the cache" in line] == [
        f"Images whose features are not in the cache: {count:,}."
    ]


def test_a_large_jpeg_is_drafted_under_another_fingerprint(dino, tmp_path):
    smooth = Image.fromarray(IMAGES[0].numpy()).resize((640, 480), Image.Resampling.BICUBIC)
    smooth.save(tmp_path / "large.jpg")
    smooth.resize((60, 40)).save(tmp_path / "small.jpg")
    whole, drafted = loaded(dino), loaded(dino, draft=True)
    batch = [(tmp_path / "large.jpg", None), (tmp_path / "small.jpg", None)]
    exact, quick = (next(pixel_batches([batch], each.preprocessing)).float() for each in (whole, drafted))
    assert 0 < (exact[0] - quick[0]).abs().mean() < 2
    assert torch.equal(exact[1], quick[1])
    assert whole.fingerprint() != drafted.fingerprint()
    assert view_of(_recipe(drafted.preprocessing)).least_side == drafted.preprocessing.least_side == 32
