"""The image encoders of the timm library."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from cocge_pyg._utils.storage import Record
from cocge_pyg.backbones._pretrained import Pretrained, checked_arguments, download_failed
from cocge_pyg.data.images import Preprocessing
from cocge_pyg.errors import CocgeError, reason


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
            f"{folder}: not a timm {timm.__version__} model folder ({reason(error)}). "
            "It needs the config.json and model.safetensors of a timm model's hub page."
        ) from error
    return Pretrained(network, architecture, _preprocessing(settings))


def _preprocessing(settings: Record) -> Preprocessing:
    crop = settings["input_size"][-1]
    resize = max(crop, int(crop / settings.get("crop_pct", 0.875)))
    return Preprocessing(resize, crop, settings["interpolation"], tuple(settings["mean"]), tuple(settings["std"]))


def untrained(architecture: Record) -> nn.Module:
    import timm

    arguments = checked_arguments(architecture) | {"pretrained": False, "num_classes": 0}
    network: nn.Module = timm.create_model(architecture["name"], **arguments)
    return network
