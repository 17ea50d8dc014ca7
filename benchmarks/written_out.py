"""The baseline: the paper's equations over all nodes and all logits, in plain PyTorch.

It gets what a careful author would give it: the adjacency is normalised once, the mean is taken on the narrow side
of each layer, dropout is drawn on the primitives as in the fast path, and the temperature divides the small operand.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg import CompositionSpace, build_graph
from cocge_pyg.nn.heads import frozen_head


class WrittenOut(nn.Module):
    words: Tensor
    adjacency: Tensor
    margin: Tensor

    def __init__(
        self,
        space: CompositionSpace,
        words: Tensor,
        rho: Tensor,
        features: int,
        hidden: int,
        embedding: int,
        layout: str,
    ) -> None:
        super().__init__()
        self.sizes = list(space.shape)
        self.head = frozen_head(features, embedding)
        self.layer1, self.layer2 = nn.Linear(words.shape[1], hidden), nn.Linear(hidden, embedding)
        states, objects = words[:, :1].split(self.sizes)
        graph = build_graph(space, states, objects, rho)
        nodes, receiver = graph.num_nodes, graph.edge_index[1]
        weight = graph.edge_attr / words.new_zeros(nodes).index_add(0, receiver, graph.edge_attr)[receiver]
        adjacency = torch.sparse_coo_tensor(graph.edge_index.flip(0), weight, (nodes, nodes), check_invariants=True)
        convert = {"csr": Tensor.to_sparse_csr, "coo": Tensor.coalesce, "dense": Tensor.to_dense}[layout]
        self.register_buffer("adjacency", convert(adjacency.coalesce()))
        self.register_buffer("words", words)
        self.register_buffer("margin", rho.flatten() * ~space.seen_mask)

    def loss(self, features: Tensor, labels: Tensor, alpha: float, temperature: float) -> Tensor:
        primitives = F.dropout(self.words, 0.25, self.training)
        states, objects = (primitives / 2).split(self.sizes)
        x = torch.cat([primitives, (states[:, None] + objects).flatten(0, 1)])
        multiply = torch.mm if self.adjacency.layout == torch.strided else torch.sparse.mm
        hidden = self.layer1(multiply(self.adjacency, x)).relu_()
        pairs = F.normalize(self.layer2(multiply(self.adjacency, hidden)[len(primitives) :]), dim=1)
        images = F.normalize(self.head(features), dim=1) / temperature
        return F.cross_entropy(torch.addmm(self.margin * (-alpha / temperature), images, pairs.T), labels)
