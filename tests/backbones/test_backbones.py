import json

import pytest
import safetensors.torch
import timm
import torch
from torch.testing import assert_close
from torchvision import models

from cocge_pyg import CocgeError
from cocge_pyg.backbones import Backbone, load_backbone

PIXELS = torch.arange(2 * 32 * 32 * 3).view(2, 32, 32, 3).to(torch.uint8)


def check(backbone, network):
    """It gives the network's features, and so does the copy that a checkpoint would rebuild."""
    expected = network.eval()(backbone.preprocessing.normalize(PIXELS))
    rebuilt = Backbone.restore(json.loads(json.dumps(backbone.describe())), backbone.weights())
    assert_close([backbone(PIXELS), rebuilt(PIXELS)], [expected, expected])
    assert rebuilt.fingerprint() == backbone.fingerprint()


def test_a_timm_folder_loads_with_its_preprocessing(tmp_path):
    network = timm.create_model("resnet10t")
    safetensors.torch.save_file(network.state_dict(), tmp_path / "model.safetensors")
    settings = {"input_size": [3, 32, 32], "crop_pct": 0.8, "mean": [0.5] * 3}
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnet10t", "pretrained_cfg": settings}))
    backbone = load_backbone(str(tmp_path))
    assert (backbone.preprocessing.resize, backbone.preprocessing.crop, backbone.preprocessing.mean[0]) == (40, 32, 0.5)
    network.reset_classifier(0)
    check(backbone, network)


def test_a_torchvision_name_loads_without_its_classifier(monkeypatch):
    network = models.resnet18()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: network.state_dict())
    backbone = load_backbone("torchvision/resnet18.IMAGENET1K_V1", image_size=32)
    network.fc = torch.nn.Identity()
    check(backbone, network)


@pytest.mark.parametrize("name", ["resnet19", "torchvision/resnet19", "torchvision/resnet18.V9"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(CocgeError, match="Unknown backbone"):
        load_backbone(name)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(CocgeError, match="config.json and model.safetensors"):
        load_backbone(str(tmp_path))
