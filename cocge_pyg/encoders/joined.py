"""Two frozen backbones whose features stand side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn

from cocge_pyg.encoders.backbone import Backbone
from cocge_pyg.utils.distributed import ALONE, Team
from cocge_pyg.utils.storage import Record, section


class JoinedBackbone(Backbone):
    """Both see the ``first`` one's pixels, each with its own colour statistics, and each has its own cache."""

    def __init__(self, first: Backbone, extra: Backbone) -> None:
        own = extra.preprocessing
        extra.preprocessing = replace(first.preprocessing, mean=own.mean, std=own.std)
        super().__init__(first.name, nn.ModuleList([first, extra]), first.architecture, first.preprocessing)
        self.extraction = first.extraction

    @property
    def parts(self) -> list[Backbone]:
        return cast("list[Backbone]", list(self.network.children()))

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat([part(pixels) for part in self.parts], dim=1)

    def encode(self, inputs: Sequence[Path], *, progress: bool = False, team: Team = ALONE) -> Tensor:
        return torch.cat([part.encode(inputs, progress=progress, team=team) for part in self.parts], dim=1)

    def weights(self, prefix: str = "") -> dict[str, Tensor]:
        return self.parts[0].weights(f"{prefix}first.") | self.parts[1].weights(f"{prefix}extra.")

    def describe(self) -> Record:
        return {"first": self.parts[0].describe(), "extra": self.parts[1].describe()}

    @classmethod
    def restore(cls, description: Record, weights: Mapping[str, Tensor]) -> "JoinedBackbone":
        return cls(*(Backbone.restore(description[part], section(weights, f"{part}.")) for part in ("first", "extra")))
