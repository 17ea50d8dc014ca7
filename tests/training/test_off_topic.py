import csv
import json

import numpy as np
import torch
from PIL import Image

from cocge_pyg import Checkpoint, Predictor, evaluate, fit, train
from cocge_pyg.nn.off_topic import OffTopicDetector
from cocge_pyg.store.folder import RunFolder
from tests.helpers import quick_config

NOISE = 255 * np.random.default_rng(0).integers(2, size=(32, 32, 3), dtype=np.uint8)


def test_predict_flags_noise_in_every_format(own_run, tmp_path, cocge):
    dataset = RunFolder(own_run).data()
    Image.fromarray(NOISE).save(tmp_path / "noise.png")
    (tmp_path / "broken.png").write_text("no image")
    command = "predict", own_run, dataset.paths(dataset.train)[0], tmp_path / "noise.png", tmp_path / "broken.png"
    assert [row["off_topic"] for row in json.loads(cocge(*command, "--json")[1])] == [False, True, None]
    assert [row["status"] for row in json.loads(cocge(*command, "--json")[1])] == ["ok", "off_topic", "error"]
    rows = csv.DictReader(cocge(*command, "--csv")[1].splitlines())
    assert [row["off_topic"] for row in rows] == ["false", "true", ""]
    assert [line.endswith("[off topic]") for line in cocge(*command)[1].splitlines()] == [False, True, False]


def test_a_fine_tuned_run_has_the_detector_of_its_kept_backbone(shapes, tmp_path):
    run = train(shapes, tmp_path, quick_config(finetune=True, backbone_lr=1e-2, epochs=2)).folder
    assert evaluate(run, split="val").deployed.off_topic < 2
    assert Predictor.load(run).predict(NOISE)[0].off_topic


def test_a_refitted_model_keeps_its_detector_when_it_is_saved(tmp_path):
    pairs = [(f"s{row % 4}", f"o{row // 4 % 5}") for row in range(200)]
    fit(torch.randn(200, 8), pairs, epochs=1).save(tmp_path / "model.safetensors")
    predictions = Predictor.load(tmp_path / "model.safetensors").predict_features(
        torch.tensor([[0.0], [9.0]]).repeat(1, 8)
    )
    assert [prediction.off_topic for prediction in predictions] == [False, True]


def test_a_model_without_a_detector_gives_none(own_run, tmp_path):
    checkpoint = Checkpoint.load(own_run)
    assert isinstance(checkpoint.off_topic, OffTopicDetector)
    checkpoint.off_topic = None
    checkpoint.save(tmp_path / "model.safetensors")
    assert Predictor.load(tmp_path / "model.safetensors").predict(NOISE)[0].off_topic is None
