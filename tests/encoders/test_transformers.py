"""Tiny models of each supported kind, saved as the hub has them."""

import json

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.testing import assert_close

from cocge_pyg import Checkpoint, CocgeError, CompositionMetric, Config, evaluate_zero_shot, train
from cocge_pyg.captioning.regions import RegionBackbone
from cocge_pyg.data.benchmark import read_benchmark
from cocge_pyg.data.demo import COLOURS, SHAPES
from cocge_pyg.data.images import pixel_batches
from cocge_pyg.encoders import Backbone, load_backbone
from cocge_pyg.encoders.features import extract_features
from tests.helpers import quick_config

WORDS = ["<pad>", "<unk>", "a", *COLOURS, *SHAPES, "<end>"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION = SIZES | {"image_size": 32, "patch_size": 8}
TEXT = SIZES | {"vocab_size": len(WORDS), "max_position_embeddings": 8, "intermediate_size": 8}
TOWERS = {
    "vision_config": VISION | {"intermediate_size": 8},
    "text_config": TEXT | {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": len(WORDS) - 1},
}
CROP = {"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": {"height": 32, "width": 32}}
KINDS = {
    "Dinov2": (VISION, CROP),
    "Dinov2WithRegisters": (VISION, CROP),
    "ResNet": ({"depths": [1, 1], "hidden_sizes": [8, 16], "embedding_size": 8}, {"size": 32, "crop_pct": 0.8}),
    "CLIP": (TOWERS | {"projection_dim": 12}, CROP),
    "Siglip": (TOWERS, {"size": {"height": 32, "width": 32}, "image_mean": [0.5] * 3}),
}
PIXELS = torch.randint(255, (2, 32, 32, 3), generator=torch.Generator().manual_seed(0))


def saved(kind, folder):
    settings, view = KINDS[kind]
    model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**settings)).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(view))
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", len(WORDS) - 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="<pad>", unk_token="<unk>", eos_token="<end>"
    )
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_loads_with_its_view_at_any_size_and_is_restored(kind, tmp_path):
    saved(kind, tmp_path)
    view = load_backbone(str(tmp_path)).preprocessing
    assert (view.resize, view.crop, view.whole) == ((32, 32, True) if kind == "Siglip" else (40, 32, False))
    backbone = load_backbone(str(tmp_path), image_size=16, pooled_layers=[1, 2])
    restored = Backbone.restore(json.loads(json.dumps(backbone.describe())), backbone.weights())
    assert_close(restored(PIXELS[:, :16, :16]), backbone(PIXELS[:, :16, :16]))
    assert restored.fingerprint() == backbone.fingerprint() != load_backbone(str(tmp_path), image_size=16).fingerprint()


def test_pooled_layers_and_regions_come_from_the_hidden_states(tmp_path):
    model, _ = saved("Dinov2WithRegisters", tmp_path)
    backbone = load_backbone(str(tmp_path), pooled_layers=[1])
    output = model(backbone.preprocessing.normalize(PIXELS), output_hidden_states=True)
    pooled = F.layer_norm(output.hidden_states[1], [16]).mean(dim=1)
    assert_close(backbone(PIXELS), torch.cat([output.pooler_output, pooled], dim=1))
    regions = RegionBackbone(load_backbone(str(tmp_path)), 4)(PIXELS).view(2, 17, 16)
    assert_close(regions[:, 1:], output.last_hidden_state[:, 5:])
    with pytest.raises(CocgeError, match="last layer is 2"):
        load_backbone(str(tmp_path), pooled_layers=[3])


@pytest.mark.parametrize("kind", KINDS)
def test_stored_weights_have_the_hubs_names(kind, tmp_path):
    saved(kind, tmp_path)
    names = {name for name in load_backbone(str(tmp_path)).weights() if not name.endswith("tracked")}
    assert names <= safetensors.torch.load_file(tmp_path / "model.safetensors").keys()


def test_the_papers_view_keeps_the_weights_colour_statistics(tmp_path):
    saved("Siglip", tmp_path)
    view = load_backbone(str(tmp_path), preprocessing="paper").preprocessing
    assert (view.resize, view.crop, view.mean) == (256, 224, (0.5, 0.5, 0.5))


def test_missing_weights_are_not_made_up(tmp_path):
    saved("Dinov2", tmp_path)
    weights = safetensors.torch.load_file(tmp_path / "model.safetensors")
    del weights["layernorm.bias"]
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(CocgeError, match="lacks the weights layernorm.bias"):
        load_backbone(str(tmp_path))


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
def test_zero_shot_equals_the_whole_models_own_scores(kind, shapes, tmp_path, cocge):
    model, tokenizer = saved(kind, tmp_path)
    data, view = read_benchmark(shapes), load_backbone(str(tmp_path)).preprocessing
    space, pixels = data.space("open"), next(pixel_batches([[(p, None) for p in data.paths(data.test)]], view))
    prompts = [f"a {state} {object_}" for state, object_ in space.decode(space.pair_ids)]
    ids = tokenizer(prompts, padding="max_length", max_length=8, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        output = model(input_ids=ids, pixel_values=view.normalize(pixels))
    metric = CompositionMetric(space)
    metric.update(output.image_embeds @ output.text_embeds.T, space.encode(data.test.labels))
    flags = "--set", "preprocessing=paper", "--backbone", tmp_path, "--prompt", "a {state} {object}", "--json"
    figures = json.loads(cocge("zero-shot", shapes, *flags)[1])
    for name in "auc", "best_seen", "best_unseen", "bias":
        assert figures[name] == pytest.approx(getattr(metric.compute(), name), abs=1e-4)


def test_zero_shot_scores_names_that_training_lacks(shapes, tmp_path):
    saved("CLIP", tmp_path / "clip")
    rows = [
        f"{path},{path.parent.name.replace('_', ',')},{'test' if 'red' in path.parent.name else 'train'}"
        for path in shapes.glob("images/*/*.png")
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["image,state,object,split", *rows]))
    result = evaluate_zero_shot(tmp_path / "labels.csv", Config(backbone=str(tmp_path / "clip")), topk=42)
    assert (result.candidates, result.metrics.best_unseen) == (42, 100)


def test_zero_shot_needs_a_text_tower(shapes):
    with pytest.raises(CocgeError, match="has no text tower"):
        evaluate_zero_shot(shapes, Config(backbone="small-cnn"))


def test_a_run_takes_both_towers_and_then_needs_neither(shapes, tmp_path):
    saved("CLIP", tmp_path / "clip")
    train(shapes, tmp_path / "run", quick_config(backbone=tmp_path / "clip", words=[tmp_path / "clip"]))
    (tmp_path / "clip").rename(tmp_path / "gone")
    checkpoint = Checkpoint.load(tmp_path / "run")
    assert checkpoint.words.shape[1] == checkpoint.backbone.width == 12


CONVNEXT = {"depths": [1, 1], "hidden_sizes": [8, 16], "num_stages": 2}
VIT = VISION | {"intermediate_size": 8}
SQUARE = {"image_processor_type": "ViTImageProcessor", "size": 32}
CROPPED = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 32, "crop_pct": 0.8}
DINOV3 = {"image_processor_type": "DINOv3ViTImageProcessorFast", "size": {"height": 32, "width": 32}}
PUBLISHED = [
    ("ViT", "ForImageClassification", VIT, SQUARE),
    ("ViTMAE", "ForPreTraining", VIT | {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1}, SQUARE),
    ("ViTMSN", "Model", VIT, SQUARE | {"do_normalize": False}),
    ("DeiT", "Model", VIT, {"image_processor_type": "DeiTImageProcessor", "size": 40, "crop_size": 32}),
    ("ConvNext", "ForImageClassification", CONVNEXT, CROPPED),
    ("ConvNextV2", "Model", CONVNEXT, CROPPED | {"size": 384}),
    ("DINOv3ViT", "Model", VIT | {"num_register_tokens": 2}, DINOV3),
    ("DINOv3ConvNext", "Model", {"depths": [1, 1], "hidden_sizes": [8, 16]}, DINOV3),
]


@pytest.mark.parametrize(("kind", "head", "settings", "view"), PUBLISHED, ids=[row[0] for row in PUBLISHED])
def test_a_published_model_gives_what_the_librarys_own_pipeline_gives(kind, head, settings, view, tmp_path):
    model = getattr(transformers, kind + head)(getattr(transformers, f"{kind}Config")(**settings)).eval()
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(view))
    photo = Image.fromarray(PIXELS[0, :3, :4].byte().numpy()).resize((96, 64), Image.Resampling.BICUBIC)
    inputs = transformers.AutoImageProcessor.from_pretrained(tmp_path)(photo, return_tensors="pt")["pixel_values"]
    backbone = load_backbone(str(tmp_path))
    (pixels,) = pixel_batches([[(photo, None)]], backbone.preprocessing)
    assert_close(backbone.preprocessing.normalize(pixels), inputs, atol=0.04, rtol=0)

    model.config.mask_ratio = 0.0
    output = (model if head == "Model" else model.base_model)(backbone.preprocessing.normalize(pixels))
    expected = output.pooler_output if "ConvNext" in kind else output.last_hidden_state[:, 0]
    assert_close(extract_features(backbone, [photo]), expected, atol=1e-4, rtol=0)

    small = load_backbone(str(tmp_path), image_size=16, pooled_layers=[2])
    restored = Backbone.restore(json.loads(json.dumps(small.describe())), small.weights())
    assert (small.width, restored.fingerprint()) == (32, small.fingerprint())
    assert torch.equal(restored(PIXELS[:, :16, :16]), small(PIXELS[:, :16, :16]))
    assert RegionBackbone(load_backbone(str(tmp_path), image_size=32), 2)(PIXELS).shape == (2, 5 * 16)


def test_a_pointer_in_place_of_the_weights_is_named(tmp_path):
    saved("Dinov2", tmp_path)
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    with pytest.raises(CocgeError, match="model.safetensors is a Git LFS pointer"):
        load_backbone(str(tmp_path))


def test_bin_weights_cannot_run_code(tmp_path):
    saved("Dinov2", tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save({"weight": print}, tmp_path / "pytorch_model.bin")
    with pytest.raises(CocgeError, match="could run code"):
        load_backbone(str(tmp_path))


@pytest.mark.parametrize("kind", ["Siglip", "CLIP", "Dinov2"])
def test_the_last_pooled_layer_is_the_last_blocks_own_output_and_no_kernel_is_fetched(kind, tmp_path):
    saved(kind, tmp_path)
    backbone, heard = load_backbone(str(tmp_path), pooled_layers=[2]), []
    for name, weight in backbone.named_parameters():  # A norm that has learnt nothing would hide a mistake.
        if "norm" in name:
            torch.nn.init.normal_(weight)
    blocks = next(module for module in backbone.modules() if isinstance(module, torch.nn.ModuleList))
    blocks[-1].register_forward_hook(lambda _, __, output: heard.append(output[0] if type(output) is tuple else output))
    assert_close(backbone(PIXELS)[:, -16:], F.layer_norm(heard[0], [16]).mean(dim=1))
    assert not backbone.network.model.use_kernels


def test_a_folder_without_its_preprocessor_says_so(tmp_path):
    saved("Dinov2", tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.raises(CocgeError, match="preprocessor_config.json is missing"):
        load_backbone(str(tmp_path))
