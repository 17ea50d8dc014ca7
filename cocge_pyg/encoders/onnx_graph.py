"""A backbone as an ONNX graph, from uint8 pixels to features."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import torch

from cocge_pyg.errors import CocgeError, reason

if TYPE_CHECKING:
    from onnx import ModelProto

    from cocge_pyg.encoders.backbone import Backbone

logger = logging.getLogger(__name__)

OPSET = 20
PIXELS, FEATURES = "pixels", "features"
# One ONNX file holds at most 2 GiB.
_MOST_BYTES = 2**31 - 2**24
_TOLERANCE = 1e-3


def backbone_graph(backbone: "Backbone") -> "ModelProto":
    """The graph from ``pixels``, uint8 ``[batch, crop, crop, 3]``, to ``features``, float32 ``[batch, width]``.

    It computes in int8 if the backbone's ``extraction`` says so, and then only onnxruntime can run it.
    """
    if sum(weight.nbytes for weight in backbone.state_dict().values()) > _MOST_BYTES:
        raise CocgeError(f"The backbone {backbone.name!r} is too large for one ONNX file. Choose a smaller one.")
    on_cpu = backbone if backbone.device.type == "cpu" and not backbone.training else deepcopy(backbone).cpu().eval()
    crop = backbone.preprocessing.crop
    pixels = torch.randint(256, (3, crop, crop, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    try:
        graph = module_graph(on_cpu, {PIXELS: pixels[:2]}, [FEATURES])
        found = torch.from_numpy(open_session(graph.SerializeToString()).run(None, {PIXELS: pixels.numpy()})[0])
    except Exception as error:  # The exporter and the runtime raise many unrelated types.
        cause = reason(error.__cause__ or error)
        raise CocgeError(f"The backbone {backbone.name!r} has no ONNX form ({cause}). Choose another one.") from error
    with torch.no_grad():
        expected = on_cpu(pixels)
    if found.shape != expected.shape or not (found - expected).abs().max() <= _TOLERANCE * expected.abs().max():
        raise CocgeError(f"The backbone {backbone.name!r} gives other features in ONNX. Choose another one.")
    if backbone.extraction != "exact":
        from cocge_pyg.encoders._int8 import quantise

        if not quantise(graph, rotated=backbone.extraction == "rotated-int8"):
            logger.warning("%s has no linear layers over patches, so int8 leaves it in float32.", backbone.name)
    return graph


def open_session(graph: bytes) -> Any:
    """An onnxruntime session on the CPU, with as many threads as PyTorch uses."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Threads that spin between batches would take the cores from those that decode images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def module_graph(
    module: torch.nn.Module, examples: Mapping[str, torch.Tensor], outputs: Sequence[str], *, check_batch: bool = False
) -> "ModelProto":
    """The graph of a module whose inputs are like the named ``examples``, with the batch as their first axis.

    The exporter quietly limits the batch to the sizes that take the example's steps. ``check_batch`` refuses that.
    """
    with torch.no_grad(), _quiet_exporter():
        program: Any = torch.onnx.export(
            module,
            tuple(examples.values()),
            input_names=list(examples),
            output_names=list(outputs),
            dynamic_shapes=({0: "batch"},) * len(examples),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    limits = [float(sizes.upper) for sizes in program.exported_program.range_constraints.values()]
    if check_batch and min(limits, default=0) < 2**31:
        raise ValueError("its steps depend on the number of images")
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # They hold stack traces, with this machine's paths.
    return graph


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns about its own internals, which a user can do nothing about."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")]
    levels = [each.level for each in loggers]
    try:
        for each in loggers:
            each.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)
