"""The image encoders of the transformers library: DINOv2, ResNet, and the image towers of SigLIP and CLIP."""

import inspect
import json
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from cocge_pyg._utils.hub import complete_model, quiet_transformers
from cocge_pyg._utils.storage import Record, fingerprint
from cocge_pyg.backbones._pretrained import Pretrained, download_failed
from cocge_pyg.data.images import Preprocessing
from cocge_pyg.errors import CocgeError

# A list, and no automatic choice: a stored description must not be able to name other code.
_CLASSES = {
    "clip_vision_model": "CLIPVisionModelWithProjection",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "resnet": "ResNetModel",
    "siglip_vision_model": "SiglipVisionModel",
}
_NOT_ARCHITECTURE = {"transformers_version", "architectures", "id2label", "label2id", "dtype", "torch_dtype"}


class ImageEncoder(nn.Module):
    """The model's own summary of an image, then the mean over the positions of each of ``pooled_layers``."""

    def __init__(self, model: Any, pooled_layers: Sequence[int]) -> None:
        super().__init__()
        self.model, self.pooled_layers = model, tuple(pooled_layers)
        resizes = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._arguments = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=pixels, output_hidden_states=bool(self.pooled_layers), **self._arguments)
        parts = [output["image_embeds" if "image_embeds" in output else "pooler_output"].flatten(1)]
        for layer in self.pooled_layers:
            if layer >= len(output.hidden_states):
                raise CocgeError(
                    f"pooled_layers has {layer}, but the backbone's last layer is {len(output.hidden_states) - 1}. "
                    "Give lower numbers, or none with --set pooled_layers=."
                )
            # A few tokens have huge values, and would otherwise be the whole mean.
            positions = _positions(output.hidden_states[layer])
            parts.append(F.layer_norm(positions, positions.shape[-1:]).mean(dim=1))
        return torch.cat(parts, dim=1)

    def hub_weights(self) -> dict[str, Tensor]:
        """From its release 5 on, the library renames weights as it loads them."""
        state: dict[str, Tensor] = self.model.state_dict()
        if find_spec("transformers.core_model_loading"):
            from transformers.core_model_loading import revert_weight_conversion

            state = revert_weight_conversion(self.model, state)
        return state


def _positions(hidden: Tensor) -> Tensor:
    return hidden.flatten(2).transpose(1, 2) if hidden.dim() == 4 else hidden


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
            view, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
            model = complete_model(model_class, name, config=config, use_safetensors=True)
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
    return Pretrained(encoder, {"library": "transformers", **architecture}, _preprocessing(view))


def rebuild(architecture: Record, weights: Mapping[str, Tensor]) -> nn.Module:
    """Through the library's loader, which knows the names that its earlier releases gave to the weights."""
    model_class = _model_class(architecture["name"])
    known = inspect.signature(model_class.config_class).parameters
    arguments = {key: value for key, value in architecture["arguments"].items() if key in known and key[0] != "_"}
    with quiet_transformers():
        model = complete_model(
            model_class, None, config=model_class.config_class(**arguments), state_dict=dict(weights)
        )
    return ImageEncoder(model, architecture["pooled_layers"])


def _model_class(model_type: str) -> Any:
    import transformers

    if model_type not in _CLASSES:
        raise CocgeError(
            f"A {model_type!r} model cannot be a backbone. Choose a DINOv2, SigLIP, CLIP or ResNet, or a timm name."
        )
    return getattr(transformers, _CLASSES[model_type])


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
