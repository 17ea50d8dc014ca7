"""What the graph of seen pairs says about each cell of the grid: the inputs of link prediction."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import degree, scatter

SEEN = ("state", "seen_with", "object")
SIDES = ("state", "object")

_WORD_NEIGHBOURS = {"very_like": 6, "like": 40}
_USE_NEIGHBOURS = 30
_LEAST_LIFT = 0.5
_BLOCK_VALUES = 2**22


def word_graph(state_features: Tensor, object_features: Tensor) -> HeteroData:
    """States and objects as nodes. Each receives from the names of its own kind whose words are most like its own."""
    graph = HeteroData()
    for side, words in zip(SIDES, (state_features, object_features), strict=True):
        # All names of one kind share a direction, which says nothing about any of them.
        directions = F.normalize((words.double() - words.double().mean(dim=0)).float(), dim=1)
        graph[side].x = directions
        for relation, count in _WORD_NEIGHBOURS.items():
            graph[side, relation, side].update(_nearest(directions, count))
    return graph


def with_seen_pairs(words: HeteroData, edge_index: Tensor, counts: Tensor) -> HeteroData:
    """The graph ``words`` with the seen pairs ``[2, K]``, and with edges between names that have the same partners."""
    graph = words.clone()
    graph[SEEN].update({"edge_index": edge_index, "edge_attr": counts})
    for side, (own, partners), other in zip(SIDES, (edge_index, edge_index.flip(0)), SIDES[::-1], strict=True):
        size = graph[side].num_nodes, graph[other].num_nodes
        rarity = (degree(partners, size[1])[partners] + 1).pow(-0.25)
        length = scatter(rarity.square(), own, dim_size=size[0]).sqrt()
        uses = _sparse(own, partners, rarity / length[own], size)
        graph[side, "used_like", side].update(_nearest(uses, _USE_NEIGHBOURS))
    return graph


class LinkEvidence:
    """A vector for each pair of a state and an object, in which a larger entry always speaks for the pair.

    Six entries are messages along paths of two edges: from the state to a like state and on to its objects, or to
    the state's objects and on to like objects. Each is divided by what the receiver would get by chance. Three more
    compare words, and four say how many partners and images the two names have.
    """

    def __init__(self, graph: HeteroData) -> None:
        edge_index, counts = graph[SEEN].edge_index, graph[SEEN].edge_attr
        self.states = _Side(graph, "state", "object", edge_index, counts)
        self.objects = _Side(graph, "object", "state", edge_index.flip(0), counts)

    def __call__(self, rows: Tensor) -> Tensor:
        """``[D, R, O]`` for the states ``rows [R]`` and all objects."""
        states, objects = self.states, self.objects
        start = torch.zeros(len(states.degree), len(rows)).scatter_(0, rows[None], 1)
        partners = objects.seen @ start
        arrived = [(objects.seen @ (edges.T @ start / states.spread)).T / objects.share for edges in states.relations]
        arrived += [(edges @ (partners / objects.spread)).T / states.share[rows, None] for edges in objects.relations]
        signals = [(lift + _LEAST_LIFT).log() for lift in arrived]
        signals += [
            states.words[rows] @ objects.words.T,
            states.profile[rows] @ objects.words.T,
            states.words[rows] @ objects.profile.T,
        ]
        signals += [values[rows, None] for values in states.figures] + [values[None] for values in objects.figures]
        return torch.stack(torch.broadcast_tensors(*signals))


class _Side:
    """The states or the objects. ``edge_index [2, K]`` leads from them to their partners."""

    def __init__(self, graph: HeteroData, side: str, other: str, edge_index: Tensor, counts: Tensor) -> None:
        (own, partners), size = edge_index, (graph[side].num_nodes, graph[other].num_nodes)
        self.words: Tensor = graph[side].x
        self.degree: Tensor = degree(own, size[0])
        self.spread = self.degree.clamp(min=1)[:, None]
        self.share = self.spread[:, 0] / self.spread.sum()
        self.seen = _sparse(own, partners, torch.ones(len(own)), size)
        self.relations = [
            _sparse(graph[kind].edge_index[1], graph[kind].edge_index[0], graph[kind].edge_attr, (size[0], size[0]))
            for kind in graph.edge_types
            if kind[0] == kind[2] == side
        ]
        self.profile = F.normalize(self.seen @ graph[other].x, dim=1)
        self.figures = [self.spread[:, 0].log(), scatter(counts, own, dim_size=size[0]).clamp(min=1).log()]


def _sparse(rows: Tensor, columns: Tensor, values: Tensor, size: tuple[int, int]) -> Tensor:
    return torch.sparse_coo_tensor(torch.stack([rows, columns]), values, size, check_invariants=False).coalesce()


def _nearest(vectors: Tensor, count: int) -> dict[str, Tensor]:
    """Edges into each of the unit ``vectors [N, D]``, dense or sparse, from its ``count`` nearest others."""
    size, found = len(vectors), []
    for rows in torch.arange(size).split(max(1, _BLOCK_VALUES // max(vectors.shape))):
        cosines = (vectors @ vectors.index_select(0, rows).to_dense().T).T.contiguous()
        found.append(cosines.scatter_(1, rows[:, None], 0).topk(min(count, size), dim=1))
    cosines, sources = (torch.cat(part) for part in zip(*found, strict=True))
    weights = F.normalize(cosines.clamp(min=0).square(), p=1, dim=1)
    targets = torch.arange(size)[:, None].expand_as(sources)
    return {"edge_index": torch.stack([sources.flatten(), targets.flatten()]), "edge_attr": weights.flatten()}
