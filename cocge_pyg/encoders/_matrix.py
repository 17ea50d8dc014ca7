"""Room for a split's features, on disk if memory is too small."""

import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cocge_pyg.errors import CocgeError
from cocge_pyg.nn.execution import device_memory

logger = logging.getLogger(__name__)

# The other splits, the model and other programs need memory too.
_SHARE_OF_MEMORY = 0.25


def zero_matrix(rows: int, width: int, folder: Path) -> Tensor:
    """Float32 zeros. A large matrix maps a nameless file, in ``folder`` if it can, which vanishes with the tensor."""
    size = 4 * rows * width
    if size <= _SHARE_OF_MEMORY * device_memory(torch.device("cpu")):
        return torch.zeros(rows, width)
    for place in folder, Path(tempfile.gettempdir()):
        with suppress(OSError):
            place.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=place) as file:
                if hasattr(os, "posix_fallocate"):  # A disk that filled up later would kill the process.
                    os.posix_fallocate(file.fileno(), 0, size)
                mapped = np.memmap(file, np.float32, "w+", shape=(rows, width))
            logger.info("The features take %.1f GiB, so they are read from disk, in %s.", size / 2**30, place)
            return torch.from_numpy(mapped)
    if size <= device_memory(torch.device("cpu")):
        return torch.zeros(rows, width)
    raise CocgeError(
        f"The features take {size / 2**30:,.1f} GiB, which fits neither in memory nor in {folder}. "
        "Set COCGE_CACHE to a folder with room."
    )
