import io
import json
import threading
from dataclasses import replace
from http.client import HTTPConnection

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms

from cocge_pyg import Checkpoint, CocgeError, Config, Predictor, export_onnx
from cocge_pyg.cli import main
from cocge_pyg.encoders import GivenFeatures
from cocge_pyg.inference.export import _recipe
from cocge_pyg.inference.serve_onnx import Tagger, server, view_of
from cocge_pyg.pixels.reading import load_image
from cocge_pyg.pixels.views import Preprocessing
from tests.helpers import run_python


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


def answers(folder, photos, known=()):
    tagger = Tagger(folder)
    return tagger.predict([tagger.pixels(photo.read_bytes()) for photo in photos], known)


def assert_same(found, predictions):
    for answer, prediction in zip(found, predictions, strict=True):
        assert answer["off_topic"] == prediction.off_topic
        assert list(answer["factors"].values()) == [
            {"name": side[0].name, "probability": pytest.approx(side[0].probability, abs=1e-4)}
            for side in prediction.by_factor
        ]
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
    known = [{"colour": "GREEN"}, {}, {"colour": "green", "shape": "circle"}]
    expected = Predictor.load(own_run, unseen_share=0.3).predict(photos[:3], topk=3, known=known)
    assert_same(answers(exported, photos[:3], known), expected)


def test_a_separable_model_keeps_its_candidates_and_a_huge_bias(own_run, photos, tmp_path):
    checkpoint = replace(with_model(own_run, Config.create("best").model), bias=1e4, calibration_temperature=0.1)
    candidates = torch.arange(checkpoint.space.grid_size) % 3 > 0
    predictor = Predictor(checkpoint, device="cpu", candidates=candidates)
    export_onnx(predictor, tmp_path, topk=2)
    assert_same(answers(tmp_path, photos), predictor.predict(photos, topk=2))
    known = [{"object": "circle"}] * len(photos)
    assert_same(answers(tmp_path, photos, known), predictor.predict(photos, topk=2, known=known))


def test_the_folders_script_needs_neither_torch_nor_this_package_and_reads_as_predict_does(exported, own_run, tmp_path):
    grey = np.random.default_rng(0).integers(2**16, size=(20, 30), dtype=np.uint16)
    tifffile.imwrite(tmp_path / "inverted.tif", grey, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "signed.tif", grey.astype(np.int8))
    pytest.importorskip("pillow_heif").from_pillow(Image.new("RGB", (64, 64), "red")).save(tmp_path / "phone.heic")
    Image.new("RGB", (9, 9), "blue").save(tmp_path / "junk.png", exif=b"Exif\0\0junk")
    Image.new("1", (9100, 9100)).save(tmp_path / "big.png")
    script = (
        "import runpy, sys; sys.modules.update(torch=None, cocge_pyg=None, onnx=None); sys.argv.pop(0);"
        f"sys.path.insert(0, {str(exported)!r}); runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    files = sorted(tmp_path.iterdir())
    big, *found = map(json.loads, run_python("-c", script, exported / "serve_onnx.py", *files).stdout.splitlines())
    refused, *expected = Predictor.load(own_run, unseen_share=0.3).predict(files, topk=3)
    assert big["error"] == refused.error
    assert_same(found, expected)


def test_it_serves_a_body_a_form_and_chunks(exported, photos):
    photo, part = photos[0].read_bytes(), b'--cut\r\nContent-Disposition: form-data; name="%s\r\n\r\n%s\r\n'
    form = part % (b'a"; filename="a.png"', photo) + part % (b'colour"', b"green") + b"--cut--\r\n"
    requests = [
        ("/", b"no photo", {}),
        ("/?colour=mauve", photo, {}),
        ("/", photo, {}),
        ("/", iter([photo[:99], photo[99:]]), {}),
        ("/?colour=green", photo, {}),
        ("/", form, {"Content-Type": "multipart/form-data; boundary=cut"}),
    ]
    with server(Tagger(exported), 0) as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        replies = []
        for request in requests:
            connection = HTTPConnection(*listening.server_address, timeout=60)
            connection.request("POST", *request)
            with connection.getresponse() as reply:
                replies.append((reply.status, json.load(reply)))
        listening.shutdown()
    plain, green = ((200, answers(exported, photos[:1], known)[0]) for known in ((), [{"colour": "green"}]))
    assert [status for status, _ in replies[:2]] == [400, 400]
    assert replies[2:] == [plain, plain, green, green] != [plain] * 4


@pytest.mark.parametrize("view", [{}, {"whole": True}, {"crop_mode": "squash"}, {"crop_mode": "border"}])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "LA", "CMYK", "I;16"])
def test_the_description_gives_the_same_pixels(view, mode):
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
    found = view_of(json.loads(json.dumps(_recipe(preprocessing)))).centre_view(load_image(file.getvalue()))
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
