"""A backbone that also gives a grid of regions."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.encoders import Backbone
from cocge_pyg.encoders.features import FeatureCache
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.storage import fingerprint


class RegionBackbone(Backbone):
    """The backbone's features, then the ``grid x grid`` cells of its last map, in one row for the feature cache.

    Attributes:
        shape: ``(1 + R, F)``, which a row unfolds to. The narrower of the two kinds is padded with zeros.
    """

    def __init__(self, backbone: Backbone, grid: int) -> None:
        self.grid = grid
        super().__init__(backbone.name, backbone.network, backbone.architecture, backbone.preprocessing)
        self.shape = 1 + grid**2, self.width // (1 + grid**2)

    def forward(self, pixels: Tensor) -> Tensor:
        whole, last = self._with_last_map(pixels)
        if not isinstance(last, Tensor) or (last.dim() == 3 and last.shape[1] < 4):
            raise self._no_map()
        if last.dim() == 3:  # A transformer's patches come after its class and register tokens.
            side = math.isqrt(last.shape[1])
            last = last[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
        parts = whole[:, None], F.adaptive_avg_pool2d(last, self.grid).flatten(2).transpose(1, 2)
        width = max(part.shape[2] for part in parts)
        return torch.cat([F.pad(part, (0, width - part.shape[2])) for part in parts], dim=1).flatten(1)

    def fingerprint(self) -> str:
        return fingerprint({}, [super().fingerprint(), self.grid])

    def cached_features(self, paths: Sequence[Path], progress: bool) -> Tensor:
        """``[N, 1 + R, F]``."""
        return FeatureCache(self).get(paths, progress=progress).view(-1, *self.shape)

    def _no_map(self) -> CocgeError:
        return CocgeError(f"{self.name} has no map to take regions from. Choose another --backbone.")

    def _with_last_map(self, pixels: Tensor) -> tuple[Tensor, Any]:
        network: Any = self.network
        if self.architecture["library"] == "timm":
            last = network.forward_features(self.preprocessing.normalize(pixels))
            channels_last = getattr(network, "output_fmt", None) == "NHWC"
            return network.forward_head(last).flatten(1), last.permute(0, 3, 1, 2) if channels_last else last
        maps: list[Tensor] = []
        if self.architecture["library"] == "transformers":
            hook = network.model.register_forward_hook(lambda _, __, output: maps.append(output.last_hidden_state))
        elif pools := [module for module in network.modules() if isinstance(module, nn.AdaptiveAvgPool2d)]:
            hook = pools[-1].register_forward_pre_hook(lambda _, inputs: maps.append(inputs[0]))
        else:
            raise self._no_map()
        with hook:
            return super().forward(pixels), maps[-1]
