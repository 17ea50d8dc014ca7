import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import PILToTensor

from cocge_pyg import Checkpoint, Config, evaluate, evaluate_model
from cocge_pyg.datasets import FeatureDataset, ImageDataset, load_splits, load_word_vectors
from tests.helpers import quick_config


@pytest.mark.parametrize("world", ["open", "closed"])
def test_features_labels_and_candidates_are_those_of_a_run(world, shapes, finished):
    data, of_run = (
        FeatureDataset(shapes, "test", quick_config(world=world)),
        FeatureDataset.of_run(finished.folder, world=world),
    )
    expected = evaluate(finished.folder, world=world)
    for each in data, of_run:
        features, labels = next(iter(DataLoader(each, batch_size=len(each))))
        assert int(each.candidates.sum()) == expected.candidates
        metrics = evaluate_model(Checkpoint.load(finished.folder).model, features, labels, each.candidates)
        assert metrics.to_dict() == expected.metrics.to_dict()


def test_a_table_is_split_as_training_splits_it(labels, own_run):
    config = Checkpoint.load(own_run).config
    images = ImageDataset(labels, "val", config, transform=PILToTensor())
    assert images.paths == FeatureDataset.of_run(own_run, "val").paths
    pixels, ids = next(iter(DataLoader(images, batch_size=len(images))))
    assert images.space.decode(ids) == list(load_splits(labels, config).val.labels)
    torch.testing.assert_close(
        Checkpoint.load(own_run).backbone(pixels.permute(0, 2, 3, 1)),
        FeatureDataset(labels, "val", config.updated(preprocessing="whole")).features,
        atol=1e-4,
        rtol=1e-3,
    )


def test_word_vectors_are_those_of_a_run(shapes, finished):
    states, objects = load_word_vectors(shapes, Config())
    assert (len(states), len(objects)) == Checkpoint.load(finished.folder).space.shape
    assert torch.equal(torch.cat([states, objects]), Checkpoint.load(finished.folder).words)
