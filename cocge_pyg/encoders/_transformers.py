"""The image encoders of the transformers library: ViT, DINO, ConvNeXt, ResNet, and the towers of SigLIP and CLIP."""

import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from cocge_pyg.encoders._pretrained import Pretrained, check_layers, download_failed, mean_position
from cocge_pyg.errors import CocgeError
from cocge_pyg.pixels.views import Preprocessing
from cocge_pyg.utils.hub import complete_model, quiet_transformers
from cocge_pyg.utils.storage import Record, fingerprint

# A list, and no automatic choice: a stored description must not be able to name other code.
_CLASSES = {
    "clip_vision_model": "CLIPVisionModelWithProjection",
    "convnext": "ConvNextModel",
    "convnextv2": "ConvNextV2Model",
    "deit": "DeiTModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "dinov3_convnext": "DINOv3ConvNextModel",
    "dinov3_vit": "DINOv3ViTModel",
    "resnet": "ResNetModel",
    "siglip_vision_model": "SiglipVisionModel",
    "vit": "ViTModel",
    "vit_mae": "ViTMAEModel",
    "vit_msn": "ViTMSNModel",
}
_BY_CLASS_TOKEN = {"deit", "vit", "vit_mae", "vit_msn"}
# Stored fingerprints cover these kinds' views, so they must not follow the defaults of the library's releases.
_VIEW_AS_WRITTEN = {"clip_vision_model", "dinov2", "dinov2_with_registers", "resnet", "siglip_vision_model"}
_CONVNEXT_STRETCHES_FROM = 384
_NOT_ARCHITECTURE = {"transformers_version", "architectures", "id2label", "label2id", "dtype", "torch_dtype"}


class ImageEncoder(nn.Module):
    """The model's own summary of an image, then the mean over the positions of each of ``pooled_layers``."""

    def __init__(self, model: Any, pooled_layers: Sequence[int]) -> None:
        super().__init__()
        self.model, self.pooled_layers = model, tuple(pooled_layers)
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._arguments = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, pixels: Tensor) -> Tensor:
        arguments: dict[str, object] = {"output_hidden_states": bool(self.pooled_layers), **self._arguments}
        if self.model.config.model_type == "vit_mae":  # It would shuffle the patches at random.
            patches = (pixels.shape[2] // self.model.config.patch_size) ** 2
            arguments["noise"] = torch.arange(patches, device=pixels.device).expand(pixels.shape[0], -1).float()
        output = self.model(pixel_values=pixels, **arguments)
        if self.model.config.model_type in _BY_CLASS_TOKEN:
            parts = [output.last_hidden_state[:, 0]]
        else:
            parts = [output["image_embeds" if "image_embeds" in output else "pooler_output"].flatten(1)]
        if self.pooled_layers:
            check_layers(self.pooled_layers, len(output.hidden_states) - 1)
        return torch.cat([*parts, *(mean_position(output.hidden_states[at]) for at in self.pooled_layers)], dim=1)


def hub_weights(model: Any) -> dict[str, Tensor]:
    """The library renames weights as it loads them."""
    from transformers.core_model_loading import revert_weight_conversion

    state: dict[str, Tensor] = revert_weight_conversion(model, model.state_dict())
    return state


def load(name: str, pooled_layers: Sequence[int]) -> Pretrained:
    import transformers

    try:
        with quiet_transformers():
            whole = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            config = getattr(whole, "vision_config", whole)
            if hasattr(whole, "projection_dim"):
                config.projection_dim = whole.projection_dim
            model_class = _model_class(config.model_type)
            source, _ = transformers.PretrainedConfig.get_config_dict(name)
            view = _view(name, config.model_type)
            if config.model_type == "vit_mae":
                config.mask_ratio = 0.0
            model = complete_model(model_class, name, config=config, **_without_pooler(model_class))
    except CocgeError:
        raise
    except Exception as error:  # The hub client raises many unrelated types.
        raise download_failed(name, error) from error
    settings = json.loads(config.to_json_string(use_diff=False))
    shared = transformers.PretrainedConfig().to_dict().keys()
    kept = {key: value for key, value in settings.items() if key not in shared | _NOT_ARCHITECTURE and key[0] != "_"}
    architecture = {"name": config.model_type, "arguments": kept, "pooled_layers": list(pooled_layers)}
    architecture["source"] = fingerprint({}, {key: value for key, value in source.items() if key[0] != "_"})
    encoder = ImageEncoder(model, pooled_layers)
    return Pretrained(encoder, {"library": "transformers", **architecture}, view)


def rebuild(architecture: Record, weights: Mapping[str, Tensor]) -> nn.Module:
    """Through the library's loader, which knows the names that its earlier releases gave to the weights."""
    model_class = _model_class(architecture["name"])
    known = inspect.signature(model_class.config_class).parameters
    arguments = {key: value for key, value in architecture["arguments"].items() if key in known and key[0] != "_"}
    with quiet_transformers():
        config = model_class.config_class(**arguments)
        model = complete_model(
            model_class, None, config=config, state_dict=dict(weights), **_without_pooler(model_class)
        )
    return ImageEncoder(model, architecture["pooled_layers"])


def _without_pooler(model_class: Any) -> dict[str, bool]:
    """Most ViTs come without the weights of their pooling layer, so the class token is taken as it is."""
    return {"add_pooling_layer": False} if "add_pooling_layer" in inspect.signature(model_class).parameters else {}


def _model_class(model_type: str) -> Any:
    import transformers

    if model_type not in _CLASSES:
        raise CocgeError(
            f"A {model_type!r} model cannot be a backbone. "
            "Choose a ViT, DINOv2, DINOv3, ConvNeXt, ResNet, SigLIP or CLIP, or a timm name."
        )
    return getattr(transformers, _CLASSES[model_type])


def _view(name: str, model_type: str) -> Preprocessing:
    import transformers

    if model_type in _VIEW_AS_WRITTEN:
        return _preprocessing(transformers.ImageProcessingMixin.get_image_processor_dict(name)[0])
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict()
    settings = {key: value for key, value in processor.items() if value is not None}
    view = _preprocessing(settings)
    if not settings.get("do_normalize", True):
        view = replace(view, mean=(0.0,) * 3, std=(1.0,) * 3)
    if "crop_pct" in settings and view.crop >= _CONVNEXT_STRETCHES_FROM:
        return replace(view, resize=view.crop, whole=True)
    return replace(view, crop_mode="squash") if "height" in settings["size"] and not view.whole else view


def _preprocessing(view: Record) -> Preprocessing:
    def side(size: int | Record) -> int:
        return size if isinstance(size, int) else int(size.get("shortest_edge") or size["height"])

    size = view.get("size", 224)
    resize = crop = side(size)
    if view.get("do_center_crop"):
        crop = side(view.get("crop_size") or size)
    elif "crop_pct" in view:
        resize = int(crop / view["crop_pct"])
    return Preprocessing(
        max(resize, crop),
        crop,
        Image.Resampling(view.get("resample", 3)).name.lower(),
        tuple(view.get("image_mean", Preprocessing.mean)),
        tuple(view.get("image_std", Preprocessing.std)),
        whole=isinstance(size, dict) and "height" in size and resize == crop,
    )
