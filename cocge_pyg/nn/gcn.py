"""The ``GCNConv`` stack: the definition that every fast path must equal."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn
from torch_geometric.nn import GCNConv
from torch_geometric.typing import Adj

from cocge_pyg.errors import CocgeError
from cocge_pyg.nn.adjacency import CsrProduct, MeanAdjacency, edge_list, mean_adjacency
from cocge_pyg.nn.dropout import dropout


class MeanGCNConv(GCNConv):
    r"""Eq. 2: :math:`x'_i = \Theta \, (\sum_j w_{ij} x_j / \sum_j w_{ij}) + b`.

    A ``GCNConv`` without its symmetric normalisation and self-loops. The mean and the linear map commute, so the
    mean is taken on the narrower side.

    Args:
        in_channels: The width of each node's input.
        out_channels: The width of each node's output.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, normalize=False, add_self_loops=False)

    def reset_parameters(self) -> None:
        """Draw new weights."""
        # nn.Linear's initialisation, not Glorot's, which is about twice as wide.
        bound = self.in_channels**-0.5
        nn.init.uniform_(self.lin.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor],
        adjacency: Adj | MeanAdjacency | None = None,
        edge_weight: Tensor | None = None,
        *,
        edge_index: Adj | None = None,
    ) -> Tensor:
        """The output ``[N, out_channels]`` of the receiving nodes.

        Args:
            x: ``[N, in_channels]``, or the senders' and the receivers' features in a bipartite graph.
            adjacency: ``edge_index [2, E]``, a sparse ``adj_t`` of raw weights, or what :func:`mean_adjacency` gave.
            edge_weight: ``[E]``, the raw weights of an ``edge_index``. By default each is 1.
            edge_index: PyG's name for ``adjacency``. Give one of the two.
        """
        if (adjacency is None) == (edge_index is None):
            raise CocgeError("MeanGCNConv needs the edges once. Call it as conv(x, edge_index, edge_weight).")
        edges = edge_index if adjacency is None else adjacency
        if isinstance(x, tuple):
            # The mean runs on a square matrix, so the senders are padded and the receivers cut out.
            receivers = len(x[1])
            return self.forward(F.pad(x[0], (0, 0, 0, max(0, receivers - len(x[0])))), edges, edge_weight)[:receivers]
        adjacency = _prepared(x, edges, edge_weight)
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
        in_channels: The width of each node's input.
        hidden_channels: The width between the two layers.
        out_channels: The width of each node's output.
        dropout: The dropout rate on every node's input.
        hidden_dropout: The dropout rate on the second layer's input.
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
        """Draw new weights for both layers."""
        self.conv1.reset_parameters()
        self.conv2.reset_parameters()

    @torch.no_grad()
    def start_as_projection(self, basis: Tensor) -> None:
        """Set the weights so that the output is the inputs' two-step mean in the orthonormal ``basis [out, in]``.

        The hidden layer must be as wide as the output. A shift keeps inputs above -1 off the ReLU's bend.
        """
        self.conv1.lin.weight.copy_(basis)
        nn.init.eye_(self.conv2.lin.weight)
        self.conv1.bias.fill_(1)
        self.conv2.bias.fill_(-1)

    def forward(self, x: Tensor, edge_index: Adj | MeanAdjacency, edge_weight: Tensor | None = None) -> Tensor:
        """The nodes' embeddings, ``[N, out_channels]``.

        Args:
            x: ``[N, in_channels]``, the nodes' features.
            edge_index: ``[2, E]``, or a sparse ``adj_t`` of raw weights. On a large graph, prepare the edges and their
                weights once with :func:`mean_adjacency`, and pass the result.
            edge_weight: ``[E]``, the raw weights of an ``edge_index``. By default each is 1.
        """
        if isinstance(x, fx.Proxy | dict):
            raise CocgeError(
                "GCNEncoder takes one mean over all that a node receives, so to_hetero cannot split it by relation. "
                "Run it on the homogeneous graph, or give to_hetero a model made of MeanGCNConv layers."
            )
        adjacency = _prepared(x, edge_index, edge_weight)
        hidden = torch.relu_(self.conv1(dropout(x, self.dropout, self.training), adjacency))
        z: Tensor = self.conv2(dropout(hidden, self.hidden_dropout, self.training), adjacency)
        return F.normalize(z, dim=1) if self.normalize else z


def _prepared(x: Tensor, edges: Adj | MeanAdjacency, edge_weight: Tensor | None) -> MeanAdjacency:
    if isinstance(edges, MeanAdjacency):
        return edges
    edge_index, weight = edge_list(edges, edge_weight, x)
    return mean_adjacency(edge_index, weight, len(x), "edge_index" if weight.requires_grad else "csr")
