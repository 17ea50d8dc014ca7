"""The search compares like with like: every variant starts as the frozen run, and no test image takes part."""

import csv
import importlib
import sys

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg import Checkpoint
from cocge_pyg.backbones import load_backbone
from cocge_pyg.datasets import FeatureDataset, load_splits
from tests.backbones import test_transformers
from tests.test_experiments import FOLDER


@pytest.fixture
def search(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("tuning_search")


@pytest.fixture
def dino(tmp_path, monkeypatch):
    settings, view = test_transformers.KINDS["Dinov2"]
    monkeypatch.setitem(test_transformers.KINDS, "Dinov2", (settings | {"num_hidden_layers": 7}, view))
    test_transformers.saved("Dinov2", tmp_path / "vit")
    return str(tmp_path / "vit")


def test_every_variant_starts_with_the_frozen_features(search, dino):
    backbone, pixels = load_backbone(dino, pooled_layers=[1, 4, 7]), test_transformers.PIXELS
    model, features = backbone.network.model, backbone(pixels)
    inputs = backbone.preprocessing.normalize(pixels)
    assert_close(search.extracted(model, inputs, [], [1, 4, 7])["features"], features)
    hidden = model(inputs, output_hidden_states=True).hidden_states
    for variant in search.VARIANTS.values():
        outputs = search.LastBlocks(model, [1, 4, 7], (2, 3), variant)(hidden[7 - variant.blocks], features)
        assert_close(outputs, torch.cat([features, torch.zeros(2, 5)], dim=1))


def test_the_head_adds_each_factors_logits_to_its_own_names(search, own_run):
    model, features = Checkpoint.load(own_run).model, FeatureDataset.of_run(own_run).features
    of_states, of_objects = (torch.randn(len(features), names) for names in model.space.shape)
    scores = search.Head(model).eval()(torch.cat([features, of_states, of_objects], dim=1))
    assert_close(scores, model(features) + (of_states[:, :, None] + of_objects[:, None]).flatten(1))


def test_held_out_pairs_come_from_training_and_are_not_trained_on(search, shapes):
    splits = load_splits(shapes)
    made = search.with_pairs_held_out(splits, 1000)
    assert sorted(made.train.images + made.test.images) == sorted(splits.train.images)
    assert len(made.unseen_pairs("test")) >= len(splits.train.pairs) / 4
    assert set(made.test.pairs) & set(made.train.pairs)


def test_the_script_adds_rows_to_its_table(search, shapes, dino, tmp_path, monkeypatch):
    flags = ["--data", shapes, "--runs", tmp_path / "runs", "--out", tmp_path, "--resamples", 3]
    flags += [f"--set={setting}" for setting in (f"backbone={dino}", "image_size=32", "epochs=2", "tune_epochs=1")]
    rows = ["a flipped view", "adapters of rank 8", "a query for each factor"]
    for some in rows[:1], rows[1:]:
        monkeypatch.setattr(sys, "argv", ["tuning_search", *map(str, flags), "--rows", *some])
        search.main()
    table = [*csv.DictReader((tmp_path / "tuning_search.csv").read_text().splitlines())]
    assert [row["variant"] for row in table] == ["the preset", *rows]
    assert all(" to " in row["held_out_gain"] for row in table[1:])
