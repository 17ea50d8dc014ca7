"""The ``GCNConv`` stack: the definition that every fast path must equal."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import GCNConv

from cocge_pyg.nn.adjacency import CsrProduct, MeanAdjacency, mean_adjacency
from cocge_pyg.nn.dropout import dropout


class MeanGCNConv(GCNConv):
    r"""Eq. 2: :math:`x'_i = \Theta \, (\sum_j w_{ij} x_j / \sum_j w_{ij}) + b`.

    A ``GCNConv`` without its symmetric normalisation and self-loops. The mean and the linear map commute, so the
    mean is taken on the narrower side.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, normalize=False, add_self_loops=False)

    def reset_parameters(self) -> None:
        # nn.Linear's initialisation, not Glorot's, which is about twice as wide.
        bound = self.in_channels**-0.5
        nn.init.uniform_(self.lin.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor, adjacency: MeanAdjacency) -> Tensor:
        out: Tensor
        if self.in_channels <= self.out_channels:
            out = F.linear(self._mean(x, adjacency), self.lin.weight, self.bias)
        else:
            out = self._mean(self.lin(x), adjacency) + self.bias
        return out

    def _mean(self, x: Tensor, adjacency: MeanAdjacency) -> Tensor:
        if adjacency.transposed is not None:
            return cast(Tensor, CsrProduct.apply(adjacency.edges, adjacency.transposed, x))
        # propagate_type: (x: Tensor, edge_weight: OptTensor)
        return cast(Tensor, self.propagate(adjacency.edges, x=x.to(self.bias.dtype), edge_weight=adjacency.weight))


class GCNEncoder(nn.Module):
    """Two :class:`MeanGCNConv` layers with a ReLU between them.

    Args:
        dropout: On every node's input.
        hidden_dropout: On the second layer's input.
        normalize: Whether the output has unit length.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        dropout: float = 0.0,
        hidden_dropout: float = 0.0,
        normalize: bool = True,
    ) -> None:
        super().__init__()
        self.conv1 = MeanGCNConv(in_channels, hidden_channels)
        self.conv2 = MeanGCNConv(hidden_channels, out_channels)
        self.dropout = dropout
        self.hidden_dropout = hidden_dropout
        self.normalize = normalize

    def reset_parameters(self) -> None:
        self.conv1.reset_parameters()
        self.conv2.reset_parameters()

    def forward(self, x: Tensor, edge_index: Tensor | MeanAdjacency, edge_weight: Tensor | None = None) -> Tensor:
        """Shapes: ``[N, F]``, ``[2, E]``, raw weights ``[E]`` -> ``[N, D]``.

        On a large graph, pass the result of :func:`mean_adjacency` in place of the edges and weights.
        """
        adjacency = edge_index
        if isinstance(adjacency, Tensor):
            weight = x.new_ones(adjacency.shape[1]) if edge_weight is None else edge_weight.to(x.dtype)
            adjacency = mean_adjacency(adjacency, weight, len(x), "edge_index" if weight.requires_grad else "csr")
        hidden = torch.relu_(self.conv1(dropout(x, self.dropout, self.training), adjacency))
        z: Tensor = self.conv2(dropout(hidden, self.hidden_dropout, self.training), adjacency)
        return F.normalize(z, dim=1) if self.normalize else z
