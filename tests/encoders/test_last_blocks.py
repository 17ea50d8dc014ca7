"""The last blocks from cached tokens, against the whole backbone from pixels."""

import logging
import shutil

import pytest
import timm
import torch
import torchvision
import transformers
from torch.testing import assert_close

from cocge_pyg import CocgeError
from cocge_pyg.encoders import Backbone, _transformers, load_backbone, tokens
from cocge_pyg.encoders.blocks import LastBlocks, Tokens
from cocge_pyg.encoders.features import FeatureCache, extract_features
from cocge_pyg.encoders.tokens import TokenCache
from cocge_pyg.pixels.views import Preprocessing
from cocge_pyg.utils.kernels import QuickLinear
from tests.encoders.test_transformers import PIXELS, VISION, saved

TIMM = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 3, "num_heads": 2, "num_classes": 0}
NEED_ALL_PATCHES = {"DINOv3ViT", "eva02_tiny_patch14_224", "beit_base_patch16_224"}
VITS = ["Dinov2", "Dinov2WithRegisters", "CLIP", "Siglip", "ViT", "DeiT", "vit_tiny_patch16_224", "torchvision"]


def tiny(kind, folder):
    if kind == "torchvision":
        network, architecture = torchvision.models.VisionTransformer(32, 8, 3, 2, 16, 8), {"library": kind}
        network.heads = torch.nn.Identity()
    elif "patch" in kind:
        layers = [] if kind.startswith("vit") else [1, 3]
        network, architecture = timm.create_model(kind, **TIMM), {"library": "timm", "pooled_layers": layers}
    elif kind in ("ViT", "DeiT", "DINOv3ViT"):
        model_class = getattr(transformers, f"{kind}Model")
        model = model_class(model_class.config_class(**VISION), **_transformers._without_pooler(model_class))
        network, architecture = _transformers.ImageEncoder(model, [2, 1]), {"pooled_layers": [2, 1]}
    else:
        saved(kind, folder)
        return load_backbone(str(folder), pooled_layers=[1, 2])
    return Backbone(kind, network, architecture, Preprocessing(32, 32))


@pytest.fixture
def blocks(tmp_path, monkeypatch):
    monkeypatch.setenv("COCGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tokens, "_SHARD_SIZE", 4)
    return LastBlocks(tiny("Dinov2", tmp_path), 1)


@pytest.fixture
def photos(shapes):
    return sorted(shapes.glob("images/*/*.png"))[:10]


def images_seen(blocks):
    sizes = []
    blocks.backbone.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    return sizes


@pytest.mark.parametrize("kind", [*VITS, *sorted(NEED_ALL_PATCHES)])
def test_features_and_gradients_are_those_of_the_whole_backbone(kind, tmp_path):
    backbone = tiny(kind, tmp_path)
    blocks = LastBlocks(backbone, 1)
    with torch.no_grad(), blocks.listening() as heard:
        frozen = backbone(PIXELS)
    given, weights, before = blocks.cut(heard[0], frozen), list(blocks.weights.values()), blocks.fingerprint()
    with torch.no_grad():
        for weight in weights:
            weight += 0.1 * torch.randn_like(weight)
    found, expected, direction = blocks(given), backbone(PIXELS), torch.randn_like(frozen)
    assert not torch.allclose(found, frozen, atol=1e-3)
    assert_close(found, expected, atol=1e-5, rtol=1e-4)
    gradients = [torch.autograd.grad(features, weights, direction) for features in (found, expected)]
    assert_close(*gradients, atol=1e-3, rtol=1e-3)
    assert 0 < len(weights) < len(list(backbone.parameters())) * 0.7
    assert blocks.fingerprint() == before
    assert blocks.takes_some_tokens() == (kind not in NEED_ALL_PATCHES)


@pytest.mark.parametrize("shape", [(5, 7), (2, 3, 7), (1, 7), (0, 7)])
@pytest.mark.parametrize(("width", "bias"), [(1, True), (4, False), (9, True)])
def test_a_quick_linear_layer_equals_the_plain_one(shape, width, bias):
    layer, rows = torch.nn.Linear(7, width, bias), torch.randn(shape, requires_grad=True)

    def outcome():
        output = layer(rows).relu_()
        return output, torch.autograd.grad(output.sum() + output.square().sum(), [rows, *layer.parameters()])

    with QuickLinear():
        quick = outcome()
    assert_close(quick, outcome())


def test_dropping_patches_keeps_the_class_and_register_tokens(tmp_path):
    kept = LastBlocks(tiny("Dinov2WithRegisters", tmp_path), 1).some_tokens(3, 0.5, torch.Generator())
    assert kept[:, :5].tolist() == [[0, 1, 2, 3, 4]] * 3
    assert [len(set(row)) for row in kept.tolist()] == [5 + 8] * 3
    assert not torch.equal(kept[0], kept[1])


def test_other_networks_and_too_many_blocks_are_refused(tmp_path):
    for backbone in load_backbone("small-cnn"), tiny("ResNet", tmp_path / "resnet"):
        with pytest.raises(CocgeError, match="needs a plain vision transformer"):
            LastBlocks(backbone, 1)
    with pytest.raises(CocgeError, match="has 2 blocks.*--finetune"):
        LastBlocks(tiny("Dinov2", tmp_path), 2)


def test_one_pass_fills_both_caches_and_its_size_is_stated(blocks, photos, caplog):
    expected, seen = extract_features(blocks.backbone, photos), images_seen(blocks)
    with caplog.at_level(logging.INFO):
        TokenCache(blocks).get(photos)
    assert f"tokens of 10 images take {10 * (2 * 17 * 16 + 4 * 16) / 1000:.2f}kB" in caplog.text
    stored = TokenCache(blocks).get([*photos[::-1], photos[0]])
    assert_close(FeatureCache(blocks.backbone).get(photos), expected)
    assert sum(seen) == 10
    assert_close(blocks(stored[range(11)]), expected[[*range(9, -1, -1), 0]], atol=5e-3, rtol=0)


@pytest.mark.parametrize("damage", [lambda old: old[:-9], lambda old: old[:-8] + bytes(8), lambda old: b""])
def test_only_a_damaged_shard_is_extracted_again(damage, blocks, photos, caplog):
    expected = Tokens(*map(torch.clone, TokenCache(blocks).get(photos[:8])[range(8)]))
    shard, seen = next(TokenCache(blocks).folder.iterdir()), images_seen(blocks)
    shard.write_bytes(damage(shard.read_bytes()))
    assert_close(TokenCache(blocks).get(photos[:8])[range(8)], expected)
    assert sum(seen) == 4
    assert "is damaged" in caplog.text


def test_nothing_is_written_without_room(blocks, photos, monkeypatch):
    usage = shutil.disk_usage(photos[0])._replace(free=5000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(CocgeError, match="take 6.08kB.*5.00kB are free. Set COCGE_CACHE"):
        TokenCache(blocks).get(photos)
    assert not list(TokenCache(blocks).folder.iterdir())


def test_other_frozen_weights_miss_the_cache(blocks):
    before = blocks.fingerprint()
    next(blocks.backbone.parameters()).add_(1)
    assert blocks.fingerprint() != before
