"""Eq. 2's weighted mean, in the sparse layouts that ``GCNConv`` can run on."""

import warnings
from dataclasses import dataclass
from typing import Any, get_args

import torch
import torch_geometric.typing
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.utils import is_sparse

from cocge_pyg.errors import CocgeError, unknown
from cocge_pyg.utils.choices import Backend


@dataclass(frozen=True)
class MeanAdjacency:
    """Edges whose weights sum to 1 at every receiver. Prepare it once for each rho and reuse it in every step.

    Attributes:
        edges: ``edge_index``, or the sparse matrix with a row for each receiver.
        weight: The normalised weights ``[E]``, on the ``edge_index`` back end only.
        transposed: The transposed matrix, for ``csr`` only. Without it, every backward pass would sort the edges again.
    """

    edges: Any
    weight: Tensor | None = None
    transposed: Tensor | None = None


def mean_adjacency(edge_index: Tensor, edge_weight: Tensor, num_nodes: int, backend: Backend = "csr") -> MeanAdjacency:
    """Divide each edge's weight by the sum of those that its receiver gets.

    Args:
        edge_index: ``[2, E]``, the sending and the receiving nodes.
        edge_weight: ``[E]``, raw weights. Gradients reach them on the ``edge_index`` back end only.
        num_nodes: The number of nodes in the graph.
        backend: The layout of the result: ``csr``, ``edge_index``, or ``torch_sparse`` where that is installed.
    """
    if backend not in get_args(Backend):
        raise CocgeError(unknown("back end", backend, get_args(Backend)))
    sender, receiver = edge_index
    if edge_weight.shape != sender.shape:
        raise CocgeError(
            f"The weights have the shape {tuple(edge_weight.shape)}, for {len(sender)} edges. Give one for each edge."
        )
    total = edge_weight.new_zeros(num_nodes).index_add(0, receiver, edge_weight)
    weight = edge_weight / total.masked_fill(total == 0, 1)[receiver]
    if backend == "edge_index":
        return MeanAdjacency(edge_index, weight)
    if weight.requires_grad:
        raise CocgeError(f"The {backend!r} back end cannot learn edge weights. Use backend='edge_index'.")
    if backend == "csr":
        return MeanAdjacency(_csr(receiver, sender, weight, num_nodes), None, _csr(sender, receiver, weight, num_nodes))
    if not torch_geometric.typing.WITH_TORCH_SPARSE:
        raise CocgeError(
            "torch-sparse is not installed. Create the environment of environment.yml, or set backend=csr."
        )
    sizes = (num_nodes, num_nodes)
    return MeanAdjacency(
        torch_geometric.typing.SparseTensor(row=receiver, col=sender, value=weight, sparse_sizes=sizes)
    )


def edge_list(edges: Any, edge_weight: Tensor | None, like: Tensor) -> tuple[Tensor, Tensor]:
    """``edge_index`` and raw weights in the type of ``like``, from an ``edge_index`` or a sparse ``adj_t``."""
    if is_sparse(edges):
        if edge_weight is not None:
            raise CocgeError(
                "A sparse adj_t holds its own weights. Make it with ToSparseTensor('edge_attr'), and give no others."
            )
        if isinstance(edges, Tensor):
            matrix = edges.to_sparse_coo().coalesce()
            edges, edge_weight = matrix.indices().flip(0), matrix.values()
        else:
            receiver, sender, edge_weight = edges.coo()
            edges = torch.stack([sender, receiver])
    elif edges.dim() != 2 or len(edges) != 2 or edges.is_floating_point():
        raise CocgeError(
            f"The edges are {edges.dtype} of shape {tuple(edges.shape)}. Give edge_index [2, E], or a sparse adj_t."
        )
    elif isinstance(edges, EdgeIndex):
        edges = edges.as_tensor()
    return edges, like.new_ones(edges.shape[1]) if edge_weight is None else edge_weight.to(like.dtype)


def _csr(rows: Tensor, columns: Tensor, values: Tensor, size: int) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        matrix = torch.sparse_coo_tensor(torch.stack([rows, columns]), values, (size, size), check_invariants=True)
        return matrix.coalesce().to_sparse_csr()


class CsrProduct(torch.autograd.Function):
    """``matrix @ x``, with the transposed matrix at hand for the gradient."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, transposed: Tensor, x: Tensor) -> Tensor:
        ctx.transposed, ctx.dtype = transposed, x.dtype
        return _product(matrix, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor]:
        return None, None, _product(ctx.transposed, gradient).to(ctx.dtype)


def _product(matrix: Tensor, x: Tensor) -> Tensor:
    # Sums over hundreds of neighbours stay in full precision under autocast.
    with torch.autocast(x.device.type, enabled=False):
        out = torch.empty(x.shape, dtype=matrix.dtype, device=x.device)
        return torch.addmm(out, matrix, x.to(matrix.dtype), beta=0, out=out)
