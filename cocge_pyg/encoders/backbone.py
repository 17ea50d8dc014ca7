"""An image encoder with its preprocessing, and the choice of a library to load it with."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from cocge_pyg.data.images import each_image
from cocge_pyg.encoders import _timm, _torchvision, _transformers
from cocge_pyg.encoders._pretrained import Pretrained
from cocge_pyg.encoders.base import Encoder, Reader
from cocge_pyg.encoders.features import FeatureCache, features_and_errors
from cocge_pyg.errors import CocgeError, reason, unknown
from cocge_pyg.pixels.reading import ImageSource
from cocge_pyg.pixels.views import Preprocessing
from cocge_pyg.utils.choices import Extraction
from cocge_pyg.utils.distributed import ALONE, Team
from cocge_pyg.utils.storage import Record, fingerprint, without_places

SMALL_CNN = "small-cnn"


class Backbone(Encoder):
    """Maps uint8 pixels ``[B, crop, crop, 3]`` to features ``[B, width]``.

    ``architecture`` is enough to rebuild the network without a download, so a checkpoint needs nothing else.
    ``extraction`` says how frozen features are computed: ``exact`` in float32, or with 8 bits. Calling the module
    itself always computes in float32.
    """

    input = "image"
    extraction: Extraction = "exact"

    def __init__(self, name: str, network: nn.Module, architecture: Record, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.name = name
        self.network = network
        self.architecture = architecture
        self.preprocessing = preprocessing
        self.eval()
        try:
            with torch.no_grad():
                self.width = self(torch.zeros(1, preprocessing.crop, preprocessing.crop, 3)).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise CocgeError(
                f"The backbone {name!r} cannot take images of {preprocessing.crop} pixels ({reason(error)}). "
                "Leave out image_size and any preprocessing setting."
            ) from error

    def forward(self, pixels: Tensor) -> Tensor:
        inputs = self.preprocessing.normalize(pixels)
        if self.architecture.get("library") == "timm" and (layers := self.architecture.get("pooled_layers")):
            return _timm.pooled_features(self.network, inputs, layers)
        output = self.network(inputs)
        # Inception networks add auxiliary outputs while they train.
        features: Tensor = output[0] if isinstance(output, tuple) else output
        return features.flatten(1)

    def encode(self, inputs: Sequence[Path], *, progress: bool = False, team: Team = ALONE) -> Tensor:
        return FeatureCache(self).get(inputs, progress=progress, team=team)

    def each(self, inputs: ImageSource | Iterable[ImageSource]) -> Iterator[ImageSource]:
        return each_image(inputs)

    def read(self, inputs: Sequence[ImageSource], start: int) -> tuple[Tensor, dict[int, str]]:
        return features_and_errors(self, inputs, start=start)

    def cached_reader(self) -> Reader:
        caches = [FeatureCache(part) for part in self.parts]

        def read(paths: Sequence[Path], start: int) -> tuple[Tensor, dict[int, str]]:
            errors: dict[int, str] = {}
            features = torch.cat([cache.read(paths, errors) for cache in caches], dim=1)
            return features[[row not in errors for row in range(len(paths))]], {start + r: e for r, e in errors.items()}

        return read

    @property
    def parts(self) -> "Sequence[Backbone]":
        """The networks whose features it joins."""
        return [self]

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return next(self.parameters()).device

    def fingerprint(self) -> str:
        """Changes with the weights, the architecture, the preprocessing or the extraction; not with the name."""
        return fingerprint(self.weights(), self._identity())

    def _identity(self) -> list[object]:
        # transformers spells its arguments out differently from release to release; "source" stands for them.
        lasting = self.architecture | ({"arguments": None} if "source" in self.architecture else {})
        return [lasting, self.preprocessing.to_record(), *self._unless_exact().values()]

    def weights(self, prefix: str = "") -> dict[str, Tensor]:
        """Under names that other releases of the network's library can read."""
        network = self.network
        is_renamed = isinstance(network, _transformers.ImageEncoder)
        state = _transformers.hub_weights(network.model) if is_renamed else network.state_dict()
        return {prefix + name: value for name, value in state.items()}

    def lasting_names(self) -> dict[str, str]:
        """From the keys of its state dict to those of :meth:`weights`."""
        by_place = {value.data_ptr(): name for name, value in self.weights().items()}
        return {name: by_place.get(value.data_ptr(), name) for name, value in self.state_dict().items()}

    def describe(self) -> Record:
        """All but the weights, for JSON."""
        view = self.preprocessing.to_record()
        record = {"name": self.name, "architecture": self.architecture, "preprocessing": view, **self._unless_exact()}
        return without_places(record, ["name"])

    def _unless_exact(self) -> Record:
        """Descriptions and fingerprints that were stored without an extraction mean the exact one."""
        return {} if self.extraction == "exact" else {"extraction": self.extraction}

    @classmethod
    def restore(cls, description: Record, weights: Mapping[str, Tensor]) -> "Backbone":
        """From :meth:`describe` and :meth:`weights`, with no download."""
        architecture = description["architecture"]
        fields: Record = {k: tuple(v) if isinstance(v, list) else v for k, v in description["preprocessing"].items()}
        with torch.random.fork_rng(devices=[]):
            if architecture["library"] == "transformers":
                network = _transformers.rebuild(architecture, weights)
            else:
                builders = {"timm": _timm.untrained, "torchvision": _torchvision.untrained, "cocge": _small_cnn}
                network = builders[architecture["library"]](architecture)
                network.load_state_dict(weights)
            backbone = cls(description["name"], network, architecture, Preprocessing(**fields))
        backbone.extraction = _checked_extraction(description.get("extraction", "exact"))
        return backbone


def load_backbone(
    name: str,
    *,
    preprocessing: Preprocessing | Literal["backbone", "paper", "whole"] = "backbone",
    image_size: int | None = None,
    pooled_layers: Sequence[int] = (),
    extraction: Extraction = "exact",
    draft: bool = False,
) -> Backbone:
    """Load pretrained weights.

    Args:
        name: A timm name (``resnet18.a1_in1k``); the hub name of a ViT, DINOv2, DINOv3, ConvNeXt, ResNet, SigLIP or
            CLIP of the transformers library (``facebook/dinov2-small``); a folder with either kind's files;
            ``torchvision/resnet18.IMAGENET1K_V1``; or ``small-cnn``, which is untrained and needs no network.
        preprocessing: The weights' own, the paper's resize and crop, or the ``whole`` image with no crop.
        image_size: Scales the resize and the crop so that the crop has this side.
        pooled_layers: Layers of a transformers or timm model, counted from 1, whose mean patch joins the features.
        extraction: Whether frozen features are ``exact``, or are computed with 8 bits, which is quicker on a CPU.
        draft: Decode large JPEGs at a fraction of their size.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network, architecture, own = _pretrained(name, pooled_layers)
    paper = Preprocessing(mean=own.mean, std=own.std)
    named = {"backbone": own, "paper": paper, "whole": replace(own, resize=own.crop, whole=True, crop_mode="center")}
    chosen = named[preprocessing] if isinstance(preprocessing, str) else preprocessing
    if image_size is not None:
        chosen = replace(chosen, resize=round(chosen.resize * image_size / chosen.crop), crop=image_size)
    backbone = Backbone(name, network, architecture, replace(chosen, draft=True) if draft else chosen)
    backbone.extraction = _checked_extraction(extraction)
    return backbone


def _checked_extraction(extraction: Extraction) -> Extraction:
    if extraction not in get_args(Extraction):
        raise CocgeError(unknown("extraction", extraction, get_args(Extraction)))
    return extraction


def _pretrained(name: str, pooled_layers: Sequence[int]) -> Pretrained:
    folder = Path(name).expanduser()
    if name != SMALL_CNN and folder.is_dir():
        if any((folder / f"{prefix}processor_config.json").is_file() for prefix in ("pre", "")):
            return _transformers.load(str(folder), pooled_layers)
        if (config := folder / "config.json").is_file() and b'"model_type"' in config.read_bytes():
            raise CocgeError(
                f"{folder / 'preprocessor_config.json'} is missing. Copy it from the model's source, or save the "
                "model's image processor into that folder."
            )
    elif re.fullmatch(r"(?!timm/|torchvision/)\w[\w.-]*/[\w.-]+(?<!\.t7)", name):
        return _transformers.load(name, pooled_layers)
    if name != SMALL_CNN and folder.is_dir():
        return _timm.with_pooled_layers(_timm.load_folder(folder), pooled_layers)
    if name != SMALL_CNN and not name.startswith("torchvision/"):
        return _timm.with_pooled_layers(_timm.load(name.removeprefix("timm/")), pooled_layers)
    if pooled_layers:
        raise CocgeError(
            f"pooled_layers needs a transformers or timm model, unlike {name!r}. Add --set pooled_layers=."
        )
    if name == SMALL_CNN:
        architecture = {"library": "cocge", "name": name}
        return Pretrained(_small_cnn(architecture), architecture, Preprocessing(32, 32))
    return _torchvision.load(name.removeprefix("torchvision/"))


def _small_cnn(_: Record) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in [(3, 16, 1), (16, 32, 2), (32, 64, 2), (64, 128, 2)]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1))
