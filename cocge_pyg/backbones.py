"""Image encoders by name or folder, each with the preprocessing that its weights expect."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cocge_pyg._storage import Record, fingerprint
from cocge_pyg.data.images import Preprocessing
from cocge_pyg.errors import CocgeError, reason

SMALL_CNN = "small-cnn"


class Backbone(nn.Module):
    """Maps uint8 pixels ``[B, crop, crop, 3]`` to features ``[B, width]``.

    ``architecture`` is enough to rebuild the network without a download, so a checkpoint needs nothing else.
    """

    def __init__(self, name: str, network: nn.Module, architecture: Record, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.name = name
        self.network = network
        self.architecture = architecture
        self.preprocessing = preprocessing
        self.eval()
        try:
            with torch.no_grad():
                self.width: int = self(torch.zeros(1, preprocessing.crop, preprocessing.crop, 3)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise CocgeError(
                f"The backbone {name!r} cannot take images of {preprocessing.crop} pixels ({reason(error)}). "
                "Set preprocessing=backbone and leave image_size out."
            ) from error

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.network(self.preprocessing.normalize(pixels))
        # Inception networks add auxiliary outputs while they train.
        features: Tensor = output[0] if isinstance(output, tuple) else output
        return features.flatten(1)

    def fingerprint(self) -> str:
        """Changes with the weights, the architecture or the preprocessing; not with the name."""
        return fingerprint(self.network.state_dict(), [self.architecture, asdict(self.preprocessing)])

    def describe(self) -> Record:
        return {"name": self.name, "architecture": self.architecture, "preprocessing": asdict(self.preprocessing)}

    @classmethod
    def from_description(cls, description: Record) -> "Backbone":
        """The network that :meth:`describe` recorded, with untrained weights."""
        architecture = description["architecture"]
        fields: Record = {k: tuple(v) if isinstance(v, list) else v for k, v in description["preprocessing"].items()}
        with torch.random.fork_rng(devices=[]):
            return cls(description["name"], _untrained(architecture), architecture, Preprocessing(**fields))


def load_backbone(name: str, *, preprocessing: Preprocessing | None = None, image_size: int | None = None) -> Backbone:
    """Load pretrained weights.

    Args:
        name: A timm name (``resnet18.a1_in1k``), ``torchvision/resnet18.IMAGENET1K_V1``, a folder with timm's
            ``config.json`` and ``model.safetensors``, or ``small-cnn``, which is untrained and needs no network.
        preprocessing: Replaces the weights' own.
        image_size: Scales the resize and the crop so that the crop has this side.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if name == SMALL_CNN:
            network, architecture, own = _small_cnn(), {"library": "cocge", "name": name}, Preprocessing(32, 32)
        elif Path(name).is_dir():
            network, architecture, own = _from_folder(Path(name))
        elif name.startswith("torchvision/"):
            network, architecture, own = _from_torchvision(name.removeprefix("torchvision/"))
        else:
            network, architecture, own = _from_timm(name.removeprefix("timm/"))
    chosen = preprocessing or own
    if image_size is not None:
        chosen = replace(chosen, resize=round(chosen.resize * image_size / chosen.crop), crop=image_size)
    return Backbone(name, network, architecture, chosen)


def _from_timm(name: str) -> tuple[nn.Module, Record, Preprocessing]:
    import timm

    if not timm.is_model(name):
        cure = (
            "Give a feature file with --features."
            if name.endswith(".t7")
            else "Give a timm name such as resnet18.a1_in1k, torchvision/NAME, or a folder."
        )
        raise CocgeError(f"Unknown backbone {name!r}. {cure}")
    try:
        network: Any = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # The hub client raises many unrelated types.
        raise _download_failed(name, error) from error
    settings = network.pretrained_cfg
    tagged = ".".join(filter(None, [settings["architecture"], settings.get("tag")]))
    return network, {"library": "timm", "name": tagged}, _timm_preprocessing(settings)


def _from_folder(folder: Path) -> tuple[nn.Module, Record, Preprocessing]:
    import safetensors.torch
    import timm

    try:
        config = json.loads((folder / "config.json").read_bytes())
        architecture = {"library": "timm", "name": config["architecture"], "arguments": config.get("model_args", {})}
        network: Any = _untrained(architecture)
        weights = safetensors.torch.load_file(folder / "model.safetensors")
        # The folder may also hold a classifier, which features do not need.
        network.load_state_dict({key: weights[key] for key in network.state_dict()})
        settings = {**network.pretrained_cfg, **config.get("pretrained_cfg", {})}
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise CocgeError(
            f"{folder}: not a timm {timm.__version__} model folder ({reason(error)}). "
            "It needs the config.json and model.safetensors of a timm model's hub page."
        ) from error
    return network, architecture, _timm_preprocessing(settings)


def _timm_preprocessing(settings: Record) -> Preprocessing:
    crop = settings["input_size"][-1]
    resize = max(crop, int(crop / settings.get("crop_pct", 0.875)))
    return Preprocessing(resize, crop, settings["interpolation"], tuple(settings["mean"]), tuple(settings["std"]))


def _from_torchvision(name: str) -> tuple[nn.Module, Record, Preprocessing]:
    from torchvision import models

    model_name, _, tag = name.partition(".")
    try:
        weights = models.get_model_weights(model_name)[tag or "DEFAULT"]
    except (ValueError, KeyError) as error:
        raise CocgeError(
            f"Unknown backbone 'torchvision/{name}'. Write it like torchvision/resnet18.IMAGENET1K_V1."
        ) from error
    # These two rescale their input, but only when built with pretrained weights.
    arguments = {"transform_input": True, "init_weights": False} if model_name in ("googlenet", "inception_v3") else {}
    architecture = {"library": "torchvision", "name": model_name, "arguments": arguments}
    network = _untrained(architecture)
    try:
        state = weights.get_state_dict(progress=False, check_hash=True, weights_only=True)
    except Exception as error:
        raise _download_failed(f"torchvision/{name}", error) from error
    # Only the classifier, which was cut off, may be left over.
    if network.load_state_dict(state, strict=False).missing_keys:
        raise CocgeError(f"torchvision/{name} stores its weights under old names. Use timm's {model_name}.tv_in1k.")
    view = weights.transforms()
    own = Preprocessing(view.resize_size[0], view.crop_size[0], view.interpolation.value, (*view.mean,), (*view.std,))
    return network, architecture, own


def _download_failed(name: str, error: Exception) -> CocgeError:
    return CocgeError(
        f"Cannot get the weights of {name!r} ({reason(error)}). "
        "Check the name and the network, or give another name or a folder with --backbone."
    )


def _untrained(architecture: Record) -> nn.Module:
    library, name, arguments = architecture["library"], architecture["name"], architecture.get("arguments", {})
    if library == "cocge":
        return _small_cnn()
    # A description may come from somebody else's file, and these arguments would load another one.
    if {"checkpoint_path", "pretrained_cfg", "pretrained_cfg_overlay", "weights"} & set(arguments) or ":" in name:
        raise CocgeError(f"The description of the backbone {name!r} points to another file. Remove that entry.")
    network: nn.Module
    if library == "timm":
        import timm

        network = timm.create_model(name, **{**arguments, "pretrained": False, "num_classes": 0})
        return network

    from torchvision import models

    network = models.get_model(name, **arguments)
    linear = [key for key, module in network.named_modules() if isinstance(module, nn.Linear)]
    if not linear:
        raise CocgeError(f"torchvision/{name} has no linear classifier to take features from. Choose another backbone.")
    parent, _, child = linear[-1].rpartition(".")
    setattr(network.get_submodule(parent), child, nn.Identity())
    return network


def _small_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in [(3, 16, 1), (16, 32, 2), (32, 64, 2), (64, 128, 2)]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))
