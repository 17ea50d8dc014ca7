"""The quickest way to run a frozen backbone: PyTorch in float32, or onnxruntime in int8."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.encoders.onnx_graph import PIXELS, backbone_graph, open_session
from cocge_pyg.errors import CocgeError
from cocge_pyg.utils.kernels import QuickLinear
from cocge_pyg.utils.storage import cache_root, write_atomically

if TYPE_CHECKING:
    from cocge_pyg.encoders.backbone import Backbone

logger = logging.getLogger(__name__)

# Larger activations get fresh pages from the system each time, which takes a fifth of the time.
_CPU_BATCH_SIZE = 8
_GRAPHS = "int8-graphs-v1"
_sessions: WeakKeyDictionary["Backbone", tuple[object, Any]] = WeakKeyDictionary()


def engine(backbone: "Backbone") -> Callable[[Tensor], Tensor]:
    """A function from uint8 ``[B, crop, crop, 3]`` to ``[B, width]``, both on the CPU. It holds for these weights."""
    backbone.eval()
    if backbone.extraction != "exact":
        session = _int8_session(backbone)
        return lambda pixels: torch.cat(
            [torch.from_numpy(session.run(None, {PIXELS: part.numpy()})[0]) for part in pixels.split(_CPU_BATCH_SIZE)]
        )
    on_cpu = backbone.device.type == "cpu"
    kernels = QuickKernels() if on_cpu else nullcontext()

    @torch.no_grad()
    def run(pixels: Tensor) -> Tensor:
        parts = pixels.split(_CPU_BATCH_SIZE) if on_cpu else [pixels.to(backbone.device)]
        with kernels, _without_tf32():
            return torch.cat([backbone(part) for part in parts]).cpu()

    return run


@contextmanager
def _without_tf32() -> Iterator[None]:
    """By default, cuDNN rounds a convolution's inputs to 10 bits on newer cards. The cache is shared with the CPU."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


class QuickKernels(QuickLinear):
    """Also resizes a position embedding once and not for every batch, so that embedding must not change."""

    def __init__(self) -> None:
        super().__init__()
        self._resized: dict[object, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.interpolate and isinstance(args[0]._base, nn.Parameter):
            key = args[0].data_ptr(), args[0].shape, args[0].stride(), repr((args[1:], kwargs))
            if key not in self._resized:
                self._resized[key] = func(*args, **kwargs).detach()
            return self._resized[key].clone()
        return super().__torch_function__(func, types, args, kwargs)


def _int8_session(backbone: "Backbone") -> Any:
    weights = [(weight.data_ptr(), weight._version) for weight in backbone.state_dict().values()]
    state = weights, backbone.preprocessing, torch.get_num_threads()
    if backbone not in _sessions or _sessions[backbone][0] != state:
        _sessions[backbone] = state, open_session(_int8_graph(backbone))
    return _sessions[backbone][1]


def _int8_graph(backbone: "Backbone") -> bytes:
    """Making it takes many seconds, so it is kept in the cache, under a name that ends with its checksum."""
    folder, fingerprint = cache_root() / _GRAPHS, backbone.fingerprint()

    def name(graph: bytes) -> str:
        return f"{fingerprint}-{hashlib.sha256(graph).hexdigest()[:16]}.onnx"

    with suppress(OSError):
        for path in sorted(folder.glob(f"{fingerprint}-*.onnx")):
            if name(kept := path.read_bytes()) == path.name:
                return kept
    logger.info("Converting %s to int8.", backbone.name)
    graph: bytes = backbone_graph(backbone).SerializeToString()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name(graph), graph)
    except (OSError, CocgeError):
        if not os.access(folder / name(graph), os.R_OK):  # Another process may have written it at the same time.
            logger.warning("Cannot keep the int8 backbone in %s. Set COCGE_CACHE to a folder with room.", folder)
    return graph
