import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cocge_pyg import Checkpoint, CocgeError, Predictor, train
from cocge_pyg.encoders import _engines, load_backbone, onnx_graph
from cocge_pyg.encoders.features import extract_features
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
    pytest.importorskip("onnxruntime")
    backbone = loaded(dino)
    session = onnx_graph.open_session(onnx_graph.backbone_graph(backbone).SerializeToString())
    for pixels in IMAGES[:1], IMAGES:
        (found,) = session.run(["features"], {"pixels": pixels.numpy()})
        assert_close(torch.from_numpy(found), backbone(pixels), atol=1e-5, rtol=0)


def test_int8_is_close_and_does_not_depend_on_the_batch(dino):
    pytest.importorskip("onnxruntime")
    backbone = loaded(dino, extraction="int8")
    found, exact = extract_features(backbone, list(IMAGES)), backbone(IMAGES)
    assert not torch.allclose(found, exact, atol=1e-5)
    assert F.cosine_similarity(found - exact.mean(dim=0), exact - exact.mean(dim=0)).min() > 0.99
    assert_close(torch.cat([extract_features(backbone, [image]) for image in IMAGES]), found, atol=1e-5, rtol=0)
    assert backbone.fingerprint() != loaded(dino).fingerprint()


def test_an_int8_run_predicts_in_int8_and_converts_once(dino, shapes, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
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
    pytest.importorskip("onnxruntime")
    expected = extract_features(loaded(dino, extraction="int8"), list(IMAGES))
    shutil.copytree(_engines.cache_root() / "int8-graphs-v1", tmp_path / "int8-graphs-v1")
    monkeypatch.setenv("COCGE_CACHE", str(tmp_path))
    for path in tmp_path.glob("*/*.onnx"):
        path.write_bytes(path.read_bytes()[:-2000] + bytes(2000))
    assert_close(extract_features(loaded(dino, extraction="int8"), list(IMAGES)), expected)


def test_integer_weights_cannot_overflow_sixteen_bits():
    pytest.importorskip("onnx")
    from cocge_pyg.encoders._int8 import integer_weights

    weights = np.random.default_rng(0).uniform(-1, 1, (33, 500)).astype(np.float32)
    weights[:, 0] = 0
    integers, scales = integer_weights(weights)
    assert 255 * np.abs(integers[:-1:2].astype(int) + integers[1::2]).max() < 2**15
    assert (np.abs(integers * scales - weights) <= 0.501 * scales).all()


def test_int8_says_what_it_needs(shapes, tmp_path, monkeypatch):
    with pytest.raises(CocgeError, match="cannot learn in int8"):
        train(shapes, tmp_path, quick_config(extraction="int8", finetune=True))
    monkeypatch.setattr(onnx_graph, "find_spec", lambda _: None)
    with pytest.raises(CocgeError, match=r"cocge_pyg\[onnx\]"):
        train(shapes, tmp_path, quick_config(extraction="int8"))
