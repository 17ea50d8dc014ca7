"""A baseline for feasibility.py: a graph network that learns the names' embeddings along the seen pairs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import degree, to_undirected

from cocge_pyg import CompositionSpace

WIDTH, DROPOUT, HIDDEN_SHARE = 64, 0.5, 0.2
STEPS, RATE, DECAY = 100, 0.01, 1e-3


class LinkNetwork(nn.Module):
    """Two GraphSAGE layers. A pair's score is the product of its names' embeddings, plus their log degrees."""

    def __init__(self, words: int, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape, self.degree_weights = list(shape), nn.Parameter(torch.ones(2))
        self.inputs = nn.ModuleList(nn.Linear(words, WIDTH) for _ in shape)
        self.layers = nn.ModuleList(SAGEConv(WIDTH, WIDTH) for _ in range(2))

    def forward(self, words: Tensor, edge_index: Tensor) -> Tensor:
        """``[S + O, D]`` and the edges in both directions -> ``[S, O]``."""
        x = torch.cat([layer(part) for layer, part in zip(self.inputs, words.split(self.shape), strict=True)])
        for layer in self.layers:
            x = x + layer(F.dropout(x, DROPOUT, self.training), edge_index).tanh()
        states, objects = F.dropout(x, DROPOUT, self.training).split(self.shape)
        by_state, by_object = degree(edge_index[0], len(x)).log1p().split(self.shape)
        degrees = self.degree_weights[0] * by_state[:, None] + self.degree_weights[1] * by_object
        scores: Tensor = states @ objects.T / WIDTH**0.5 + degrees
        return scores


def learned_scores(space: CompositionSpace, states: Tensor, objects: Tensor) -> Tensor:
    """``[S, O]``. Each step hides some seen pairs, and looks for them in one softmax over the cells without an edge."""
    torch.manual_seed(0)
    words = torch.cat([F.normalize(side - side.mean(dim=0), dim=1) for side in (states, objects)])
    edges = torch.stack(space.factorize(space.seen_ids)) + torch.tensor([[0], [len(states)]])
    network = LinkNetwork(words.shape[1], space.shape)
    optimizer = torch.optim.Adam(network.parameters(), RATE, weight_decay=DECAY)
    for _ in range(STEPS):
        hidden = torch.rand(edges.shape[1]) < HIDDEN_SHARE
        scores = network(words, to_undirected(edges[:, ~hidden])).flatten()
        chances = scores.index_fill(0, space.seen_ids[~hidden], -torch.inf).log_softmax(dim=0)
        optimizer.zero_grad()
        chances[space.seen_ids[hidden]].mean().neg().backward()
        optimizer.step()
    found: Tensor = network.eval()(words, to_undirected(edges)).detach()
    return found
