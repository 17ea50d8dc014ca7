"""What training and prediction ask of anything that turns inputs into features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cocge_pyg.data.feature_files import read_matrix
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.arrays import feature_matrix
from cocge_pyg.utils.choices import InputKind
from cocge_pyg.utils.distributed import ALONE, Team
from cocge_pyg.utils.storage import Record

Reader = Callable[[Sequence[Any], int], tuple[Tensor, dict[int, str]]]


class Encoder(nn.Module, ABC):
    """Turns inputs of the kind ``input`` into features that are ``width`` wide."""

    input: ClassVar[InputKind]
    width: int

    @abstractmethod
    def encode(self, inputs: Any, *, progress: bool = False, team: Team = ALONE) -> Tensor:
        """Features ``[N, width]`` of labelled inputs, through the cache. One that cannot be read is an error."""

    @abstractmethod
    def each(self, inputs: Any) -> Iterator[Any]:
        """The single inputs in whatever a caller gives to ``predict``."""

    def in_files(self, paths: Sequence[Path]) -> Iterable[Any]:
        """The inputs in the files that the command line names."""
        return paths

    def read(self, inputs: Sequence[Any], start: int) -> tuple[Tensor, dict[int, str]]:
        """Without the cache: the readable inputs' features, and the others' errors by position from ``start``."""
        return self.encode(inputs), {}

    def cached_reader(self) -> Reader:
        """As :meth:`read`, through the cache, for one batch after another."""
        return lambda inputs, _: (self.encode(inputs), {})

    def fingerprint(self) -> str | None:
        """Changes with anything that changes the features."""
        return None

    def describe(self) -> Record | None:
        """All but the weights, for JSON."""
        return None

    def weights(self, prefix: str = "") -> dict[str, Tensor]:
        return {}


class GivenFeatures(Encoder):
    """The inputs are their own features."""

    input = "features"

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def encode(self, inputs: Any, *, progress: bool = False, team: Team = ALONE) -> Tensor:
        if isinstance(first := next(iter(inputs), None), str | Path | bytes):
            raise CocgeError(
                "This model was trained on given features and cannot read images. "
                "Give features with --features, or use predict_features()."
            )
        is_rows = isinstance(inputs, list) and isinstance(first, Tensor)
        if (features := feature_matrix(torch.stack(inputs) if is_rows else inputs)).shape[1] != self.width:
            raise CocgeError(f"The features have the shape {tuple(features.shape)}. Give [N, {self.width}].")
        return features

    def each(self, inputs: Any) -> Iterator[Tensor]:
        return iter(self.encode([inputs] if isinstance(inputs, str | Path) else inputs).unbind())

    def in_files(self, paths: Sequence[Path]) -> Tensor:
        return torch.cat([self.encode(read_matrix(path)) for path in paths])
