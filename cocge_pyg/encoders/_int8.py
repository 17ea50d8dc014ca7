"""Rewrite the linear layers of an ONNX graph to multiply 8-bit integers.

onnxruntime's own dynamic quantisation takes one scale for a whole batch, so an image's features would depend on the
other images in it. Here each patch has its own scale, which is also more accurate.

A few channels of a transformer are far larger than the rest, and would leave those few bits. Turning blocks of
channels by a Hadamard matrix, and the weights with them, spreads them out and keeps the product (Ashkboos et al.,
QuaRot, 2024). That more than halves the error of SigLIP's features, and needs no sample of photos.
"""

import math
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

_RUNTIME = "com.microsoft"
_TOP = 127
_BLOCK = 32


def quantise(model: ModelProto, *, rotated: bool) -> int:
    """Replace each product with a constant matrix, in place, and return how many there were."""
    graph, rewriter = model.graph, _Rewriter(_BLOCK if rotated else 1)
    matrices = {
        tensor.name: tensor
        for tensor in graph.initializer
        if len(tensor.dims) == 2 and tensor.data_type == TensorProto.FLOAT
    }
    replaced = 0
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in matrices:
            rewriter.product(node.input[0], numpy_helper.to_array(matrices[node.input[1]]), node.output[0])
            replaced += 1
        else:
            rewriter.nodes.append(node)
    if replaced:
        unused = matrices.keys() - {name for node in rewriter.nodes for name in node.input}
        _assign(graph.initializer, [each for each in graph.initializer if each.name not in unused] + rewriter.constants)
        _assign(graph.value_info, [each for each in graph.value_info if each.name not in unused])
        _assign(graph.node, rewriter.nodes)
        model.opset_import.append(helper.make_opsetid(_RUNTIME, 1))
    return replaced


def integer_weights(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``[K, N]`` -> int8 ``[K, N]`` and each column's scale ``[N]``.

    Processors without VNNI add the products of two neighbouring rows in 16 bits. Keeping each such pair of weights
    within 128 rules out an overflow.
    """
    pairs = weights[0:-1:2] + weights[1::2]
    largest = np.abs(np.concatenate([weights, pairs])).max(axis=0)
    scales = np.where(largest > 0, largest / _TOP, 1).astype(np.float32)
    return (weights / scales).round().astype(np.int8), scales


def hadamard(size: int) -> np.ndarray:
    """Orthogonal and symmetric, for a ``size`` that is a power of two."""
    matrix: np.ndarray = np.full((1, 1), 1 / math.sqrt(size), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix


class _Rewriter:
    def __init__(self, block: int) -> None:
        self.block = block
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._rows: dict[str, tuple[str, str]] = {}
        self._one, self._zero_point = self._constant(np.float32(1)), self._constant(np.uint8(128))
        self._top, self._least = self._constant(np.float32(_TOP)), self._constant(np.float32(1e-20))
        self._last_axis = self._constant(np.array([-1], np.int64))

    def product(self, rows: str, weights: np.ndarray, output: str) -> None:
        turn = hadamard(math.gcd(self.block, len(weights)))
        weights = (turn @ weights.reshape(-1, len(turn), weights.shape[1])).reshape(weights.shape)
        if rows not in self._rows:  # Queries, keys and values share their input.
            self._rows[rows] = self._integer_rows(self._turned(rows, turn) if len(turn) > 1 else rows)
        integers, row_scales = self._rows[rows]
        matrix, column_scales = map(self._constant, integer_weights(weights))
        inputs = integers, matrix, self._one, column_scales, self._zero_point
        self._node("Mul", self._node("MatMulIntegerToFloat", *inputs, domain=_RUNTIME), row_scales, output=output)

    def _turned(self, rows: str, turn: np.ndarray) -> str:
        blocks = self._node("Reshape", rows, self._constant(np.array([-1, len(turn)], np.int64)))
        return self._node("Reshape", self._node("MatMul", blocks, self._constant(turn)), self._node("Shape", rows))

    def _integer_rows(self, rows: str) -> tuple[str, str]:
        node, axis = self._node, self._last_axis
        largest = node("Max", node("ReduceMax", rows, axis), node("Neg", node("ReduceMin", rows, axis)), self._least)
        scaled = node("Mul", rows, node("Div", self._top, largest))
        return node("QuantizeLinear", scaled, self._one, self._zero_point), node("Div", largest, self._top)

    def _constant(self, value: Any) -> str:
        name = f"int8_constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _node(self, operation: str, *inputs: str, output: str | None = None, domain: str | None = None) -> str:
        name = f"int8_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, inputs, [output or name], name=f"node_{name}", domain=domain))
        return output or name


def _assign(field: Any, items: list[Any]) -> None:
    del field[:]
    field.extend(items)
