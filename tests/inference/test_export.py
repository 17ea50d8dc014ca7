import io
import json
import runpy
import threading
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from cocge_pyg import Checkpoint, CocgeError, Config, Predictor, export_onnx
from cocge_pyg.cli import main
from cocge_pyg.data.images import load_image
from cocge_pyg.data.views import Preprocessing
from cocge_pyg.encoders import GivenFeatures
from cocge_pyg.inference.export import _recipe
from tests.helpers import run_python

pytest.importorskip("onnxscript")
EXAMPLE = Path(__file__).parents[2] / "examples" / "serve_onnx.py"
serving = runpy.run_path(str(EXAMPLE))


@pytest.fixture(scope="module")
def exported(own_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert main(["export", str(own_run), "--out", str(folder), "--topk", "3", "--unseen-share", "0.3"]) == 0
    return folder


@pytest.fixture(scope="module")
def photos(labels, tmp_path_factory):
    noise = tmp_path_factory.mktemp("noise") / "noise.png"
    Image.fromarray(255 * np.random.default_rng(0).integers(2, size=(32, 32, 3), dtype=np.uint8)).save(noise)
    return [*sorted(labels.parent.glob("photos/*/*.png"))[::15], noise]


def answers(folder, photos):
    tagger = serving["Tagger"](folder)
    return tagger.predict([tagger.pixels(photo.read_bytes()) for photo in photos])


def assert_same(found, predictions):
    for answer, prediction in zip(found, predictions, strict=True):
        assert answer["off_topic"] == prediction.off_topic
        assert [tuple(c.pop("labels").values()) for c in answer["choices"]] == [c.names for c in prediction.choices]
        assert answer["choices"] == [
            {
                "state": c.state,
                "object": c.object,
                "probability": pytest.approx(c.probability, abs=1e-4),
                "seen": c.seen,
            }
            for c in prediction.choices
        ]


def with_model(run, name, **settings):
    old = Checkpoint.load(run)
    return Checkpoint.untrained(
        Config.create(model=name, **settings), old.space, old.words, old.feature_dim, old.backbone
    )


def test_it_answers_as_predict_does_with_any_batch_size(exported, own_run, photos):
    expected = Predictor.load(own_run, unseen_share=0.3).predict(photos, topk=3)
    assert {prediction.off_topic for prediction in expected} == {False, True}
    assert_same(answers(exported, photos), expected)
    assert_same(answers(exported, photos[:1]), expected[:1])


def test_a_separable_model_keeps_its_candidates_and_a_huge_bias(own_run, photos, tmp_path):
    checkpoint = replace(with_model(own_run, Config.create("best").model), bias=1e4, calibration_temperature=0.1)
    candidates = torch.arange(checkpoint.space.grid_size) % 3 > 0
    predictor = Predictor(checkpoint, device="cpu", candidates=candidates)
    export_onnx(predictor, tmp_path, topk=2)
    assert_same(answers(tmp_path, photos), predictor.predict(photos, topk=2))


def test_the_example_needs_neither_torch_nor_this_package(exported, photos):
    script = (
        "import runpy, sys; sys.modules.update(torch=None, cocge_pyg=None, onnx=None); sys.argv.pop(0);"
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    done = run_python("-c", script, EXAMPLE, exported, EXAMPLE, photos[0])
    broken, good = map(json.loads, done.stdout.splitlines())
    assert "error" in broken
    assert good == {"image": str(photos[0]), **answers(exported, photos[:1])[0]}


def test_the_example_serves_over_http(exported, photos):
    with serving["server"](serving["Tagger"](exported), 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        replies = []
        for body in b"no photo", photos[0].read_bytes():
            connection = HTTPConnection(*server.server_address, timeout=60)
            connection.request("POST", "/", body)
            with connection.getresponse() as reply:
                replies.append((reply.status, json.load(reply)))
        server.shutdown()
    assert replies[0][0] == 400
    assert replies[1] == (200, answers(exported, photos[:1])[0])


@pytest.mark.parametrize("view", [{}, {"whole": True}, {"crop_mode": "squash"}, {"crop_mode": "border"}])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "LA", "CMYK", "I;16"])
def test_the_example_prepares_the_same_pixels(view, mode):
    samples = np.random.default_rng(0).integers(256, size=(23, 41, 4), dtype=np.uint8)
    image = (
        Image.fromarray(samples.view(np.uint16)[..., 0].copy())
        if mode == "I;16"
        else Image.fromarray(samples).convert(mode)
    )
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # With its red and green swapped, the profile changes colours.
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    image.save(file, "jpeg" if mode == "CMYK" else "png", exif=exif, icc_profile=profile)
    preprocessing = Preprocessing(20, 16, "bicubic", **view)
    found = serving["square"](serving["as_shown"](Image.open(file)), **_recipe(preprocessing))
    np.testing.assert_array_equal(found, preprocessing.centre_view(load_image(file.getvalue())))


@pytest.mark.parametrize(("model", "cause"), [("symnet", "number of images"), ("aop", "cannot turn its scoring")])
def test_a_model_that_cannot_be_exported_says_why_and_writes_nothing(own_run, tmp_path, model, cause, capfd):
    with pytest.raises(CocgeError, match=f"{model} cannot be exported: .*{cause}"):
        export_onnx(Predictor(with_model(own_run, model), device="cpu"), tmp_path)
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


def test_it_needs_a_backbone_and_spares_other_files(own_run, tmp_path, cocge):
    with pytest.raises(CocgeError, match="no backbone"):
        export_onnx(Predictor(replace(Checkpoint.load(own_run), encoder=GivenFeatures(8))), tmp_path)
    (tmp_path / "model.onnx").write_text("mine")
    assert "not from an earlier export" in cocge("export", own_run, "--out", tmp_path)[2]
    assert "Give a folder" in cocge("export", own_run, "--out", tmp_path / "model.onnx")[2]
    assert (tmp_path / "model.onnx").read_text() == "mine"
