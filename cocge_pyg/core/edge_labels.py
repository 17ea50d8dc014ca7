"""Which family and which pair each edge belongs to, also after a PyG transform has changed the edges.

Transforms add, drop, sort and merge edges, and either leave other edge attributes behind or add them up. But they
treat node attributes well, and an edge's labels follow from its two ends. So each node has a ``node_code``: 1 plus its
place among the states, the objects and the S x O grid. The 0 that transforms fill in marks a node of their own.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from cocge_pyg.errors import CocgeError


class EdgeType(IntEnum):
    """The values of ``edge_type``. ``edge_index[0]`` sends the message, and ``edge_index[1]`` receives it."""

    SELF_LOOP = 0
    PRIMITIVE_TO_COMPOSITION = 1
    PRIMITIVE_TO_PRIMITIVE = 2
    COMPOSITION_TO_PRIMITIVE = 3
    EXTRA = 4


def grid_shape(graph: Data | HeteroData) -> tuple[int, int]:
    """``(S, O)`` of the space that a graph, a part of one or all graphs of a batch were built from."""
    shapes = graph.grid_shape.unique(dim=0).tolist()
    if len(shapes) != 1:
        raise CocgeError(
            f"This batch holds graphs of different spaces, with [states, objects] = {shapes}. "
            "Apply each graph's feasibility before batching."
        )
    return shapes[0][0], shapes[0][1]


def labels_by_ends(senders: Tensor, receivers: Tensor, shape: Sequence[int] | Tensor) -> tuple[Tensor, Tensor]:
    """``edge_type`` and ``edge_pair`` from the ends' node codes ``[E]`` and the S and O of all edges or of each."""
    num_states, num_objects = shape
    first_pair = num_states + num_objects
    # Of two nodes that belong together, the state comes before the object, and both before their composition.
    low, high = senders.minimum(receivers) - 1, senders.maximum(receivers) - 1
    pair = high - first_pair
    is_loop = (low == high) & (low >= 0)
    is_part = (pair >= 0) & ((low == pair // num_objects) | (low == num_states + pair % num_objects))
    is_partner = (low >= 0) & (low < num_states) & (high >= num_states) & (pair < 0)
    kind = torch.full_like(low, EdgeType.EXTRA).masked_fill_(is_loop, EdgeType.SELF_LOOP)
    kind.masked_fill_(is_part & (senders < receivers), EdgeType.PRIMITIVE_TO_COMPOSITION)
    kind.masked_fill_(is_part & (senders > receivers), EdgeType.COMPOSITION_TO_PRIMITIVE)
    kind.masked_fill_(is_partner, EdgeType.PRIMITIVE_TO_PRIMITIVE)
    pair = torch.where(is_partner, low * num_objects + high - num_states, pair.clamp_(min=-1))
    return kind, pair.masked_fill_(kind == EdgeType.EXTRA, -1)


def current_labels(graph: Data) -> tuple[Tensor, Tensor]:
    """``edge_type`` and ``edge_pair`` of the edges that the graph has now, whatever is stored under those names."""
    stored = graph.stores[0]
    edges, kind, pair = stored.edge_index, stored.get("edge_type"), stored.get("edge_pair")
    fits = kind is not None and pair is not None and len(kind) == len(pair) == edges.shape[1]
    if "node_code" not in stored:  # A graph that was put together by hand.
        if not fits or "node_type" not in stored:
            raise CocgeError("This graph does not say which pair each edge belongs to. Make it with build_graph().")
        return kind, pair
    shapes = stored.grid_shape
    shape = shapes[0] if len(shapes) == 1 else shapes[stored.batch[edges[0]]].T
    found_kind, found_pair = labels_by_ends(stored.node_code[edges[0]], stored.node_code[edges[1]], shape)
    if kind is None or pair is None or len(kind) != len(pair):
        return found_kind, found_pair
    # Only its label tells an extra edge from a pair's own edge between the same nodes.
    is_extra = (kind >= EdgeType.EXTRA) & (pair < 0)
    if fits and ((is_extra & (pair == -1)) | ((kind == found_kind) & (pair == found_pair))).all():
        return kind, pair
    if is_extra.sum() > (found_kind == EdgeType.EXTRA).sum():
        raise CocgeError(
            "A transform has changed the edges, and the extra ones can no longer be told from the graph's own. "
            "Apply AddEdges after the other transforms."
        )
    return found_kind, found_pair


class CompositionGraph(Data):
    """A ``Data`` that brings its edge attributes up to date when they are used after a transform.

    Transforms write ``edge_index`` to the graph's storage. Code that assigns ``graph.edge_index`` itself is left to
    keep the attributes in step, as with any ``Data``.
    """

    def __setattr__(self, key: str, value: Any) -> None:
        if key == "edge_index":
            self.__dict__["_known_edges"] = value
        super().__setattr__(key, value)

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "edge_index":
            self.__dict__["_known_edges"] = value
        super().__setitem__(key, value)

    def __getattr__(self, key: str) -> Any:
        if key in ("edge_type", "edge_pair"):
            self._catch_up()
        return super().__getattr__(key)

    def __getitem__(self, key: str) -> Any:
        self._catch_up()
        return super().__getitem__(key)

    def __copy__(self) -> Any:
        self._catch_up()
        copied = super().__copy__()  # Every transform works on such a copy.
        copied.__dict__["_copied_weights"] = self._store.get("edge_attr")
        return copied

    def __iter__(self) -> Any:
        self._catch_up()
        return super().__iter__()

    def to_dict(self) -> Any:
        self._catch_up()
        return super().to_dict()

    @property
    def edge_attr(self) -> Any:
        self._catch_up()
        return super().edge_attr

    @property
    def stores(self) -> Any:
        self._catch_up()
        return super().stores

    def _catch_up(self) -> None:
        store, known = self._store, self.__dict__.get("_known_edges")
        edges = store.get("edge_index")
        if edges is known or edges is None or not all(key in store for key in ("node_code", "edge_type", "edge_pair")):
            return
        old_pair, weights = store.edge_pair, store.get("edge_attr")
        store.edge_type, store.edge_pair = current_labels(Data.from_dict(store.to_dict()))
        left_behind = weights is not None and weights is self.__dict__.get("_copied_weights")
        if left_behind and known is not None and len(weights) == known.shape[1] and not store.edge_pair.equal(old_pair):
            store.edge_attr = _carried_over(weights, known.to(edges.device), edges)
        self.__dict__["_known_edges"] = edges


def _carried_over(weights: Tensor, old_edges: Tensor, new_edges: Tensor) -> Tensor:
    """The weights of the edges that are still there, and 1 for the others."""
    old, new = (edges[0] << 32 | edges[1] for edges in (old_edges, new_edges))
    old, order = old.sort(stable=True)
    first, end = torch.searchsorted(old, new), torch.searchsorted(old, new, right=True)
    # The n-th of several parallel edges gets the n-th one's weight.
    ranked, new_order = new.sort(stable=True)
    first[new_order] += torch.arange(len(new), device=new.device) - torch.searchsorted(ranked, ranked)
    padded = torch.cat([weights[order], weights.new_ones(1, *weights.shape[1:])])
    return padded[first.where(first < end, len(old))]
