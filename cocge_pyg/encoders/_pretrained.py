"""What each library's loader returns, and the errors that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.pixels.views import Preprocessing
from cocge_pyg.utils.hub import known_failure
from cocge_pyg.utils.storage import Record


class Pretrained(NamedTuple):
    network: nn.Module
    architecture: Record
    preprocessing: Preprocessing


def download_failed(name: str, error: Exception) -> CocgeError:
    return CocgeError(
        known_failure(name, error)
        or f"Cannot get the weights of {name!r} ({reason(error)}). "
        "Check the name and the network, or give another name or a folder with --backbone."
    )


def checked_arguments(architecture: Record) -> Record:
    """A description may come from somebody else's file, and some arguments would load another one."""
    name, arguments = architecture["name"], architecture.get("arguments", {})
    if {"checkpoint_path", "pretrained_cfg", "pretrained_cfg_overlay", "weights"} & set(arguments) or ":" in name:
        raise CocgeError(f"The description of the backbone {name!r} points to another file. Remove that entry.")
    return dict(arguments)


def mean_position(hidden: Tensor) -> Tensor:
    """Tokens ``[B, T, C]`` or a map ``[B, C, H, W]`` -> ``[B, C]``."""
    positions = hidden.flatten(2).transpose(1, 2) if hidden.dim() == 4 else hidden
    # A few tokens have huge values, and would otherwise be the whole mean.
    return F.layer_norm(positions, positions.shape[-1:]).mean(dim=1)


def check_layers(pooled_layers: Sequence[int], last: int) -> None:
    for layer in pooled_layers:
        if not 0 <= layer <= last:
            raise CocgeError(
                f"pooled_layers has {layer}, but the backbone's last layer is {last}. "
                "Give lower numbers, or none with --set pooled_layers=."
            )
