"""What each library's loader returns, and the errors that they share."""

from typing import NamedTuple

from torch import nn

from cocge_pyg._utils.storage import Record
from cocge_pyg.data.images import Preprocessing
from cocge_pyg.errors import CocgeError, reason


class Pretrained(NamedTuple):
    network: nn.Module
    architecture: Record
    preprocessing: Preprocessing


def download_failed(name: str, error: Exception) -> CocgeError:
    return CocgeError(
        f"Cannot get the weights of {name!r} ({reason(error)}). "
        "Check the name and the network, or give another name or a folder with --backbone."
    )


def checked_arguments(architecture: Record) -> Record:
    """A description may come from somebody else's file, and some arguments would load another one."""
    name, arguments = architecture["name"], architecture.get("arguments", {})
    if {"checkpoint_path", "pretrained_cfg", "pretrained_cfg_overlay", "weights"} & set(arguments) or ":" in name:
        raise CocgeError(f"The description of the backbone {name!r} points to another file. Remove that entry.")
    return dict(arguments)
