"""The compositional graph as a plain PyG ``Data``."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import BaseTransform

from cocge_pyg.core.rho import check_feasibility, check_primitive_rows
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.errors import CocgeError


class NodeType(IntEnum):
    """The values of ``node_type``."""

    STATE = 0
    OBJECT = 1
    COMPOSITION = 2


class EdgeType(IntEnum):
    """Named by the direction of the message: ``edge_index[0]`` sends, ``edge_index[1]`` receives."""

    SELF_LOOP = 0
    PRIMITIVE_TO_COMPOSITION = 1
    PRIMITIVE_TO_PRIMITIVE = 2
    COMPOSITION_TO_PRIMITIVE = 3
    EXTRA = 4


Weighting = Literal["rho", "one", "zero"]


@dataclass(frozen=True, kw_only=True)
class EdgeWeights:
    """What each family of edges weighs. The defaults are Eq. 13; the paper's Tables III and V vary them."""

    primitive_to_primitive: Weighting = "rho"
    composition_to_primitive: Weighting = "rho"
    primitive_to_composition: Literal["rho", "one"] = "one"
    composition_self_loop: bool = True


def weigh(weighting: Weighting, rho: Tensor) -> Tensor:
    """One family's weights, in the shape of ``rho``."""
    return rho.clamp(min=0) if weighting == "rho" else torch.full_like(rho, float(weighting == "one"))


def build_graph(
    space: CompositionSpace, state_features: Tensor, object_features: Tensor, feasibility: Tensor | None = None
) -> Data:
    """The graph of Eq. 3, 4 and 13. Nodes are the states, the objects, then ``space.pair_ids``.

    Args:
        state_features: ``[S, F]``, in the order of ``space.states``.
        object_features: ``[O, F]``, in the order of ``space.objects``.
        feasibility: rho ``[S, O]``. Without it every weight is 1.

    Returns:
        ``x [N, F]``, ``edge_index [2, E]``, the raw weights ``edge_attr [E]``, ``node_type [N]``, ``edge_type [E]``,
        and ``edge_pair [E]``: the id of the pair that an edge belongs to, or -1.
    """
    check_primitive_rows(space, state_features, object_features)
    if feasibility is not None:
        check_feasibility(space, feasibility)
    graph = build_topology(space, state_features.device)
    graph.x = node_features(space, state_features, object_features)
    graph.edge_attr = graph.x.new_ones(graph.num_edges)
    return graph if feasibility is None else ApplyFeasibility(feasibility)(graph)


def build_topology(space: CompositionSpace, device: torch.device) -> Data:
    """The graph without features and weights."""
    ids = space.pair_ids.to(device)
    states, objects = space.factorize(ids)
    objects = objects + len(space.states)
    nodes = torch.arange(space.num_primitives + len(ids), device=device)
    pairs = nodes[space.num_primitives :]
    senders = [nodes, states, objects, objects, states, pairs, pairs]
    receivers = [nodes, pairs, pairs, states, objects, states, objects]

    def runs(*lengths: int) -> Tensor:
        return torch.cat([ids.new_full((length,), value) for value, length in enumerate(lengths)])

    return Data(
        edge_index=torch.cat(senders + receivers).view(2, -1),
        node_type=runs(*space.shape, len(ids)),
        edge_type=runs(len(nodes), *[2 * len(ids)] * 3),
        edge_pair=torch.cat([ids.new_full((space.num_primitives,), -1), *[ids] * 7]),
    )


def node_features(space: CompositionSpace, state_features: Tensor, object_features: Tensor) -> Tensor:
    """Eq. 3: ``[S, F]``, ``[O, F]`` -> ``[S + O + P, F]``."""
    primitives = torch.cat([state_features, object_features])
    half_states, half_objects = state_features / 2, object_features / 2
    if not space.is_open:
        states, objects = space.factorize(space.pair_ids.to(primitives.device))
        return torch.cat([primitives, half_states.index_select(0, states) + half_objects.index_select(0, objects)])
    if half_states.requires_grad or half_objects.requires_grad:
        return torch.cat([primitives, (half_states[:, None] + half_objects).flatten(0, 1)])
    # Writing in place halves the time and the memory, but autograd cannot follow it.
    x = half_states.new_empty(space.num_primitives + space.num_pairs, primitives.shape[1])
    x[: space.num_primitives] = primitives
    torch.add(half_states[:, None], half_objects, out=x[space.num_primitives :].view(*space.shape, -1))
    return x


class ApplyFeasibility(BaseTransform):
    """Give a graph the weights of a new rho ``[S, O]``. The result shares all else with the input, which is kept."""

    def __init__(self, feasibility: Tensor, weights: EdgeWeights | None = None) -> None:
        self.feasibility = feasibility
        self.weights = weights or EdgeWeights()

    def forward(self, data: Data) -> Data:
        shape = tuple(int((data.node_type == kind).sum()) for kind in (NodeType.STATE, NodeType.OBJECT))
        if tuple(self.feasibility.shape) != shape:
            raise CocgeError(
                f"The feasibility has the shape {tuple(self.feasibility.shape)}. Give [states, objects] = {shape}."
            )
        rho = self.feasibility.flatten().to(data.edge_index.device, None if data.x is None else data.x.dtype)
        by_type = torch.stack([
            weigh("one" if self.weights.composition_self_loop else "zero", rho),
            weigh(self.weights.primitive_to_composition, rho),
            weigh(self.weights.primitive_to_primitive, rho),
            weigh(self.weights.composition_to_primitive, rho),
        ])  # fmt: skip
        weights = by_type[data.edge_type.clamp(max=len(by_type) - 1), data.edge_pair]
        data.edge_attr = torch.where(data.edge_pair < 0, 1 if data.edge_attr is None else data.edge_attr, weights)
        return data


class AddEdges(BaseTransform):
    """Append ``edge_index [2, E]``, with ``edge_weight [E]`` or 1. Their type is ``EXTRA``; no rho changes them."""

    def __init__(self, edge_index: Tensor, edge_weight: Tensor | None = None) -> None:
        if (
            edge_index.dim() != 2
            or len(edge_index) != 2
            or (edge_weight is not None and edge_weight.shape != edge_index.shape[1:])
        ):
            raise CocgeError(
                f"The edges have the shape {tuple(edge_index.shape)}. Give [2, E], and any weights as [E]."
            )
        self.edge_index, self.edge_weight = edge_index, edge_weight

    def forward(self, data: Data) -> Data:
        edges, nodes = self.edge_index.to(data.edge_index), len(data.node_type)
        if ((edges < 0) | (edges >= nodes)).any():
            raise CocgeError(f"An extra edge ends outside the graph. Its nodes are 0 to {nodes - 1}.")
        weights = torch.ones_like(edges[0]) if self.edge_weight is None else self.edge_weight
        data.edge_index = torch.cat([data.edge_index, edges], dim=1)
        data.edge_attr = torch.cat([data.edge_attr, weights.to(data.edge_attr)])
        data.edge_type = torch.cat([data.edge_type, torch.full_like(edges[0], EdgeType.EXTRA)])
        data.edge_pair = torch.cat([data.edge_pair, torch.full_like(edges[0], -1)])
        return data


def to_heterogeneous(graph: Data) -> HeteroData:
    """The same graph with the node types ``state``, ``object`` and ``composition``.

    Relations are named ``self``, ``part_of``, ``paired_with``, ``composed_of`` and ``extra``, in ``EdgeType``'s order.
    """
    relations, kinds = (
        ("self", "part_of", "paired_with", "composed_of", "extra"),
        [kind.name.lower() for kind in NodeType],
    )
    result, within_type = HeteroData(), torch.empty_like(graph.node_type)
    for index, kind in enumerate(kinds):
        members = graph.node_type == index
        result[kind].x = graph.x[members]
        within_type[members] = torch.arange(len(result[kind].x), device=members.device)
    sender, receiver = graph.node_type[graph.edge_index]
    family = (graph.edge_type * len(kinds) + sender) * len(kinds) + receiver
    for code in family.unique().tolist():
        chosen, (relation, ends) = family == code, divmod(code, len(kinds) ** 2)
        store = result[kinds[ends // len(kinds)], relations[relation], kinds[ends % len(kinds)]]
        store.edge_index, store.edge_attr = within_type[graph.edge_index[:, chosen]], graph.edge_attr[chosen]
    return result
