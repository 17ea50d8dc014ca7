import shutil

import pytest
import torch
from torch.testing import assert_close

from cocge_pyg.backbones import load_backbone
from cocge_pyg.backbones.features import FeatureCache, extract_features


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
