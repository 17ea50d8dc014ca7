"""The image encoders of the timm library."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cocge_pyg.encoders._pretrained import Pretrained, check_layers, checked_arguments, download_failed, mean_position
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.pixels.views import Preprocessing
from cocge_pyg.utils.hub import known_failure
from cocge_pyg.utils.storage import Record


def load(name: str) -> Pretrained:
    import timm

    if not timm.is_model(name):
        cure = (
            "Give a feature file with --features."
            if name.endswith(".t7")
            else "Give a timm name such as resnet18.a1_in1k, a hub name such as facebook/dinov2-small, or a folder."
        )
        raise CocgeError(f"Unknown backbone {name!r}. {cure}")
    try:
        network: Any = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # The hub client raises many unrelated types.
        raise download_failed(name, error) from error
    settings = network.pretrained_cfg
    tagged = ".".join(filter(None, [settings["architecture"], settings.get("tag")]))
    return Pretrained(network, {"library": "timm", "name": tagged}, _preprocessing(settings))


def load_folder(folder: Path) -> Pretrained:
    import safetensors.torch
    import timm

    try:
        config = json.loads((folder / "config.json").read_bytes())
        architecture = {"library": "timm", "name": config["architecture"], "arguments": config.get("model_args", {})}
        network: Any = untrained(architecture)
        weights = safetensors.torch.load_file(folder / "model.safetensors")
        # The folder may also hold a classifier, which features do not need.
        network.load_state_dict({key: weights[key] for key in network.state_dict()})
        settings = {**network.pretrained_cfg, **config.get("pretrained_cfg", {})}
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise CocgeError(
            known_failure(str(folder), error)
            or f"{folder}: not a timm {timm.__version__} model folder ({reason(error)}). "
            "It needs the config.json and model.safetensors of a timm model's hub page."
        ) from error
    return Pretrained(network, architecture, _preprocessing(settings))


def _preprocessing(settings: Record) -> Preprocessing:
    crop = settings["input_size"][-1]
    resize = max(crop, int(crop / settings.get("crop_pct", 0.875)))
    colours, mode = (tuple(settings["mean"]), tuple(settings["std"])), settings.get("crop_mode") or "center"
    return Preprocessing(resize, crop, settings["interpolation"], *colours, crop_mode=mode)


def with_pooled_layers(loaded: Pretrained, pooled_layers: Sequence[int]) -> Pretrained:
    """Not every network of timm gives its layers' outputs, so it is tried."""
    if not pooled_layers:
        return loaded
    network: Any = loaded.network.eval()
    pixels = torch.rand(1, 3, loaded.preprocessing.crop, loaded.preprocessing.crop)
    refusal = f"{loaded.architecture['name']} does not give its layers' outputs. Add --set pooled_layers=."
    try:
        with torch.no_grad():
            last, layers = network.forward_intermediates(pixels)
            agrees = torch.allclose(network.forward_head(last), network(pixels), rtol=1e-3, atol=1e-4)
    except (AttributeError, AssertionError, RuntimeError, TypeError) as error:
        raise CocgeError(refusal) from error
    if not agrees:
        raise CocgeError(refusal)
    check_layers(pooled_layers, len(layers))
    if min(pooled_layers) < 1:
        raise CocgeError("pooled_layers counts from 1. Leave out the 0.")
    return loaded._replace(architecture=loaded.architecture | {"pooled_layers": list(pooled_layers)})


def pooled_features(network: Any, pixels: Tensor, pooled_layers: Sequence[int]) -> Tensor:
    """The network's own features, then the mean over the positions of each of ``pooled_layers``."""
    wanted = sorted(set(pooled_layers))
    last, layers = network.forward_intermediates(pixels, indices=[layer - 1 for layer in wanted])
    means = [mean_position(layers[wanted.index(layer)]) for layer in pooled_layers]
    return torch.cat([network.forward_head(last).flatten(1), *means], dim=1)


def untrained(architecture: Record) -> nn.Module:
    import timm

    arguments = checked_arguments(architecture) | {"pretrained": False, "num_classes": 0}
    network: nn.Module = timm.create_model(architecture["name"], **arguments)
    return network
