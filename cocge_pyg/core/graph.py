"""The compositional graph as a PyG ``Data``."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import EdgeStorage
from torch_geometric.transforms import BaseTransform

from cocge_pyg.core.edge_labels import CompositionGraph, EdgeType, current_labels, grid_shape, labels_by_ends
from cocge_pyg.core.rho import check_feasibility, check_primitive_rows
from cocge_pyg.core.space import CompositionSpace, require_two_factors
from cocge_pyg.errors import CocgeError


class NodeType(IntEnum):
    """The values of ``node_type``."""

    STATE = 0
    OBJECT = 1
    COMPOSITION = 2


Weighting = Literal["rho", "one", "zero"]

_RELATIONS = "self", "part_of", "paired_with", "composed_of", "extra"


@dataclass(frozen=True, kw_only=True)
class EdgeWeights:
    """What each family of edges weighs. The defaults are Eq. 13; the paper's Tables III and V vary them.

    A family weighs ``"rho"``, which is its pair's feasibility or 0 if that is negative, or ``"one"`` or ``"zero"``.

    Attributes:
        primitive_to_primitive: The weight between a pair's state and its object, in both directions.
        composition_to_primitive: The weight with which a state and an object receive their composition.
        primitive_to_composition: The weight with which a composition receives its state and its object.
        composition_self_loop: Whether a composition receives itself at weight 1, or else at 0.
    """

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
        space: The states, the objects and the pairs that get a node.
        state_features: ``[S, F]``, in the order of ``space.states``.
        object_features: ``[O, F]``, in the order of ``space.objects``.
        feasibility: rho ``[S, O]``. Without it every weight is 1.

    Returns:
        ``x [N, F]``, ``edge_index [2, E]``, the raw weights ``edge_attr [E]``, ``node_type [N]``, ``edge_type [E]``,
        and ``edge_pair [E]``: the id of the pair that an edge belongs to, or -1. With ``node_code [N]`` and
        ``grid_shape``, these are found again after a transform has changed the edges.
    """
    check_primitive_rows(space, state_features, object_features)
    if feasibility is not None:
        check_feasibility(space, feasibility)
    graph = build_topology(space, state_features.device)
    graph.x = node_features(space, state_features, object_features)
    graph.edge_attr = graph.x.new_ones(graph.num_edges)
    if feasibility is not None:  # The labels are fresh, so they need none of the transform's checks.
        graph.edge_attr = ApplyFeasibility(feasibility)._weigh(graph.edge_type, graph.edge_pair, None, graph.x)
    return graph


def build_topology(space: CompositionSpace, device: torch.device) -> Data:
    """The graph without features and weights."""
    require_two_factors(space, "Co-CGE's graph", "Use build_factor_graph.")
    ids = space.pair_ids.to(device)
    states, objects = space.factorize(ids)
    objects = objects + len(space.states)
    nodes = torch.arange(space.num_primitives + len(ids), device=device)
    pairs = nodes[space.num_primitives :]
    senders = [nodes, states, objects, objects, states, pairs, pairs]
    receivers = [nodes, pairs, pairs, states, objects, states, objects]

    def runs(*lengths: int) -> Tensor:
        return torch.cat([ids.new_full((length,), value) for value, length in enumerate(lengths)])

    return CompositionGraph(
        edge_index=torch.cat(senders + receivers).view(2, -1),
        node_type=runs(*space.shape, len(ids)),
        edge_type=runs(len(nodes), *[2 * len(ids)] * 3),
        edge_pair=torch.cat([ids.new_full((space.num_primitives,), -1), *[ids] * 7]),
        node_code=1 + torch.cat([nodes[: space.num_primitives], space.num_primitives + ids]),
        grid_shape=ids.new_tensor([space.shape]),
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
    """Give a graph the weights of a new rho. The result shares all else with the input, which is kept.

    It takes the result of :func:`build_graph` or :func:`to_heterogeneous`, also after other transforms, a subgraph
    of one, or a ``Batch`` of graphs of one space. Edges that belong to no pair keep their weights.

    Args:
        feasibility: rho ``[S, O]``, for the whole space even if the graph is a part of it.
        weights: What each family of edges weighs. By default this is the paper's Eq. 13.
    """

    def __init__(self, feasibility: Tensor, weights: EdgeWeights | None = None) -> None:
        self.feasibility = feasibility
        self.weights = weights or EdgeWeights()

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        """The graph ``data`` with the new weights."""
        if isinstance(data, HeteroData):
            return self._weigh_relations(data)
        _check_edge_list(data)
        data.edge_type, data.edge_pair = current_labels(data)
        if "grid_shape" in data:
            self._check_shape(grid_shape(data))
        else:
            self._check_shape(tuple(int((data.node_type == kind).sum()) for kind in (NodeType.STATE, NodeType.OBJECT)))
        data.edge_attr = self._weigh(data.edge_type, data.edge_pair, data.edge_attr, data.x)
        return data

    def _weigh_relations(self, data: HeteroData) -> HeteroData:
        if "grid_shape" not in data:
            raise CocgeError("This graph does not say which pair each node is. Make it with to_heterogeneous(graph).")
        self._check_shape(shape := grid_shape(data))
        for (sender, relation, receiver), store in data.edge_items():
            if relation.removeprefix("rev_") in _RELATIONS[: EdgeType.EXTRA]:
                _check_edge_list(store)
                ends = data[sender].node_code[store.edge_index[0]], data[receiver].node_code[store.edge_index[1]]
                store.edge_attr = self._weigh(
                    *labels_by_ends(*ends, shape), store.get("edge_attr"), data[sender].get("x")
                )
        return data

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if tuple(self.feasibility.shape) != shape:
            raise CocgeError(
                f"The feasibility has the shape {tuple(self.feasibility.shape)}. Give [states, objects] = {shape}."
            )

    def _weigh(self, kind: Tensor, pair: Tensor, old: Tensor | None, x: Tensor | None) -> Tensor:
        rho = self.feasibility.flatten().to(kind.device, None if x is None else x.dtype)
        by_type = torch.stack([
            weigh("one" if self.weights.composition_self_loop else "zero", rho),
            weigh(self.weights.primitive_to_composition, rho),
            weigh(self.weights.primitive_to_primitive, rho),
            weigh(self.weights.composition_to_primitive, rho),
        ])  # fmt: skip
        if old is not None and old.shape != kind.shape:
            if old.dim() != 1 or (kind >= EdgeType.EXTRA).any():
                raise CocgeError(
                    f"edge_attr has the shape {tuple(old.shape)}, for {len(kind)} edges. Give one weight an edge."
                )
            old = None
        return torch.where(pair < 0, 1 if old is None else old, by_type[kind.clamp(max=len(by_type) - 1), pair])


def _check_edge_list(graph: Data | EdgeStorage) -> None:
    if "edge_index" not in graph or "adj_t" in graph:
        raise CocgeError("This needs a graph with edge_index and without adj_t. Apply ToSparseTensor last.")


class AddEdges(BaseTransform):
    """Append edges of your own to a graph. Their type is ``EdgeType.EXTRA``, and no rho changes their weights.

    Args:
        edge_index: ``[2, E]``, the sending and the receiving nodes. Give both directions for a mutual link.
        edge_weight: ``[E]``, raw weights. By default each is 1.
    """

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
        """The graph ``data`` with the further edges."""
        if isinstance(data, HeteroData):
            raise CocgeError("AddEdges numbers the nodes of a homogeneous graph. Apply it before to_heterogeneous().")
        _check_edge_list(data)
        data.edge_type, data.edge_pair = current_labels(data)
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

    Args:
        graph: The result of :func:`build_graph`, also after transforms. It is left as it is.
    """
    _check_edge_list(graph)
    kinds, edge_type = [kind.name.lower() for kind in NodeType], current_labels(graph)[0].clamp(max=EdgeType.EXTRA)
    result, within_type = HeteroData(), torch.empty_like(graph.node_type)
    if "grid_shape" in graph:
        result.grid_shape = graph.grid_shape
    for index, kind in enumerate(kinds):
        members = graph.node_type == index
        result[kind].x = graph.x[members]
        if "node_code" in graph:
            result[kind].node_code = graph.node_code[members]
        within_type[members] = torch.arange(len(result[kind].x), device=members.device)
    sender, receiver = graph.node_type[graph.edge_index]
    family = (edge_type * len(kinds) + sender) * len(kinds) + receiver
    for code in family.unique().tolist():
        chosen, (relation, ends) = family == code, divmod(code, len(kinds) ** 2)
        store = result[kinds[ends // len(kinds)], _RELATIONS[relation], kinds[ends % len(kinds)]]
        store.edge_index, store.edge_attr = within_type[graph.edge_index[:, chosen]], graph.edge_attr[chosen]
    return result
