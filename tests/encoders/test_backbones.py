import json

import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torchvision import models

from cocge_pyg import Checkpoint, CocgeError, train
from cocge_pyg.encoders import Backbone, load_backbone
from tests.helpers import quick_config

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


def timm_folder(folder, name, arguments=(), **settings):
    network = timm.create_model(name, num_classes=0, **dict(arguments)).eval()
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    view = {"input_size": [3, 32, 32], **settings}
    config = {"architecture": name, "model_args": dict(arguments), "pretrained_cfg": view}
    (folder / "config.json").write_text(json.dumps(config))
    return network


@pytest.mark.parametrize(
    ("name", "arguments", "second", "last"),
    [("test_resnet", {}, "layer1", 5), ("test_vit", {"img_size": 32}, "blocks.1", 6)],
)
def test_pooled_layers_of_a_timm_model_are_its_layers_means(name, arguments, second, last, tmp_path):
    network, outputs = timm_folder(tmp_path, name, arguments), []
    backbone = load_backbone(str(tmp_path), pooled_layers=[2])
    network.get_submodule(second).register_forward_hook(lambda _, __, output: outputs.append(output))

    class Expected(torch.nn.Module):
        def forward(self, pixels):
            own, hidden = network(pixels), outputs[-1]
            patches = hidden[:, 1:] if hidden.dim() == 3 else hidden.flatten(2).transpose(1, 2)
            return torch.cat([own, F.layer_norm(patches, patches.shape[-1:]).mean(dim=1)], dim=1)

    check(backbone, Expected())
    with pytest.raises(CocgeError, match=f"last layer is {last}"):
        load_backbone(str(tmp_path), pooled_layers=[7])


@pytest.mark.parametrize("first", ["center", "squash"])
def test_timms_crop_mode_holds_for_new_runs_and_a_resumed_run_keeps_its_own(first, shapes, tmp_path):
    """A run from before crop modes were followed is one that began with the centre crop."""
    timm_folder(tmp_path, "test_resnet", crop_mode=first)
    train(shapes, tmp_path / "run", quick_config(backbone=tmp_path, epochs=1))
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("center", "squash"))
    assert len(train(shapes, tmp_path / "run", quick_config(backbone=tmp_path, epochs=2), resume=True).history) == 2
    assert Checkpoint.load(tmp_path / "run").backbone.preprocessing.crop_mode == first
