"""The graph with its encoder: pair embeddings, scores and cross-entropy, on whichever path is exact and cheapest."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data

from cocge_pyg.core.edge_labels import EdgeType
from cocge_pyg.core.graph import AddEdges, ApplyFeasibility, EdgeWeights, build_topology, node_features, weigh
from cocge_pyg.core.rho import check_feasibility, check_primitive_rows
from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.errors import CocgeError
from cocge_pyg.nn.adjacency import MeanAdjacency, mean_adjacency
from cocge_pyg.nn.derived import DerivingModule
from cocge_pyg.nn.dropout import dropout
from cocge_pyg.nn.execution import Execution
from cocge_pyg.nn.factored import Factors, PairWeights, PrimitiveMean
from cocge_pyg.nn.gcn import GCNEncoder
from cocge_pyg.nn.grid_scorer import GridScorer
from cocge_pyg.nn.tiled import Workspace, tiled_cross_entropy
from cocge_pyg.nn.tiles import Tile, default_tile_size, grid_tiles, list_tiles
from cocge_pyg.utils.choices import ComputePath
from cocge_pyg.utils.distributed import ALONE

DropoutOn = Literal["primitives", "nodes", "prefer-nodes"]

_MIN_NORM = 1e-12


def primitive_rate(node_rate: float) -> float:
    """The rate on the primitives that stands in for a rate on all nodes: 0.25 for the paper's 0.5.

    The graph's means average the nodes' independent masks, but not one mask that all of a primitive's nodes share.
    At equal rates the pairs' embeddings vary about three times as much, so the odds of dropping are divided by 3.
    """
    return node_rate / (3 - 2 * node_rate)


def dropout_form(setting: str, path: ComputePath) -> str:
    """Where the masks are drawn. ``prefer-nodes`` gives way to a request for the one path that cannot draw them."""
    if setting == "prefer-nodes":
        return "primitives" if path == "factored" else "nodes"
    return setting


class GraphEmbedder(DerivingModule):
    """Embeds a space's pairs with a graph encoder.

    Args:
        encoder: A :class:`GCNEncoder`, or any module from ``(x, edge_index, raw edge weights)`` to ``[N, D]``.
        dropout: The rate on every node's input. With ``dropout_on="primitives"`` it is drawn before Eq. 3 instead,
            at the lower rate that disturbs the embeddings as much; see :func:`primitive_rate`.
            ``"prefer-nodes"`` does so only under ``path="factored"``.
        unit_pairs: Whether pair embeddings are scaled to unit length.
    """

    state_features: Tensor
    object_features: Tensor
    rho: Tensor
    extra_edges: Tensor

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        encoder: nn.Module,
        *,
        dropout: float = 0.0,
        dropout_on: DropoutOn = "primitives",
        weights: EdgeWeights | None = None,
        unit_pairs: bool = True,
    ) -> None:
        super().__init__()
        check_primitive_rows(space, state_features, object_features)
        self.space, self.encoder = space, encoder
        self.dropout, self.dropout_on = dropout, dropout_on
        self.weights, self.unit_pairs = weights or EdgeWeights(), unit_pairs
        self.register_buffer("state_features", state_features.detach().clone())
        self.register_buffer("object_features", object_features.detach().clone())
        self.register_buffer("rho", state_features.new_ones(space.shape))
        self.register_constant("extra_edges", state_features.new_empty(2, 0, dtype=torch.long))

    def set_extra_edges(self, edge_index: Tensor) -> None:
        """More edges ``[2, E]`` between primitives, at weight 1. With any, the ``gcnconv`` path runs."""
        self.extra_edges = edge_index.to(self.extra_edges, copy=True)
        self.forget()

    def set_feasibility(self, rho: Tensor) -> None:
        """Weigh the edges by ``rho [S, O]`` from now on."""
        check_feasibility(self.space, rho)
        self.rho = rho.detach().to(self.rho, copy=True)
        self.forget()

    def is_factored(self, execution: Execution, *, training: bool, all_pairs: bool = False) -> bool:
        """Whether the factored path runs. ``all_pairs`` asks about a loss over the whole grid."""
        obstacle = self._obstacle(execution.path, training, all_pairs)
        if obstacle and execution.path == "factored":
            raise CocgeError(f"path='factored' cannot apply {obstacle}, or use path='auto'.")
        return not obstacle and execution.path != "gcnconv"

    def cross_entropy(
        self, images: Tensor, labels: Tensor, ids: Tensor | None, offset: Tensor | None, execution: Execution
    ) -> Tensor:
        """The mean cross-entropy of the logits ``images @ z.T + offset``.

        Args:
            images: ``[B, D]``, already divided by the temperature.
            labels: ``[B]`` ids of seen pairs.
            ids: ``[P]`` pairs in the denominator, starting with ``space.seen_ids``; ``None`` for the whole grid.
            offset: ``[P]``, zero at the seen pairs.
        """
        if not self.is_factored(execution, training=self.training, all_pairs=ids is None):
            return self._plain_cross_entropy(images, labels, ids, offset, execution)
        with torch.autocast(images.device.type if images.is_cuda else "cpu", enabled=False):
            images, factors = images.to(self.rho.dtype), self._factors()
            rate = self._hidden_dropout if self.training else 0.0
            if ids is not None and (rate or not self.unit_pairs or offset is None or self._receives_at_rho):
                logits = images @ self._scaled(factors.embed_pairs(ids, rate)).T
                return F.cross_entropy(logits if offset is None else logits + offset, self._seen_position(labels))
            tiles = self._tiles(ids, offset, execution.tile or default_tile_size(images.device, factors.a.shape[1]))
            return tiled_cross_entropy(
                factors,
                images,
                (images * self._scaled(factors.embed_pairs(labels))).sum(dim=1),
                labels if ids is None else self._seen_position(labels),
                tiles,
                budget=execution.budget_bytes(images.device),
                workspace=self.derived("workspace", Workspace),
                product_dtype=execution.half_dtype,
                team=execution.team if len(tiles) >= execution.team.size else ALONE,
            )

    def scorer(self, images: Tensor, execution: Execution) -> Scorer:
        """A map from pair ids ``[T]`` to the scores ``[B, T]`` of ``images [B, D]``.

        A pair outside the graph is embedded as a node that receives from its primitives and sends nothing.
        """
        if self.is_factored(execution, training=self.training) and not (self.training and self._hidden_dropout):
            if self._keeps_norms(images) and not self._receives_at_rho:
                return self._grid_scorer().scorer(images)
            return self._factors().scorer(images, unit_pairs=self.unit_pairs)
        nodes = self._embed_nodes(execution)

        def score(ids: Tensor) -> Tensor:
            if self.space.is_open or bool(torch.isin(ids, self._pair_ids()).all()):
                return images @ self._scaled(nodes.index_select(0, self._node_of(ids))).T
            return images @ self._scaled(self._embed_guests(ids)).T

        return score

    @torch.no_grad()
    def embed_primitives(self, execution: Execution) -> tuple[Tensor, Tensor]:
        """The output embeddings ``[S, D]`` and ``[O, D]``, without dropout."""
        was_training = self.training
        self.eval()
        try:
            if self.is_factored(execution, training=False):
                return self._factors().embed_primitives(self._mean())
            states, objects = self._embed_nodes(execution)[: self.space.num_primitives].split(list(self.space.shape))
            return states, objects
        finally:
            self.train(was_training)

    @property
    def _hidden_dropout(self) -> float:
        return self.encoder.hidden_dropout if isinstance(self.encoder, GCNEncoder) else 0.0

    @property
    def _receives_at_rho(self) -> bool:
        return self.weights.primitive_to_composition == "rho"

    def _obstacle(self, path: ComputePath, training: bool, all_pairs: bool) -> str | None:
        """What breaks the factored algebra, and how to remove it."""
        if type(self.encoder) is not GCNEncoder:
            return f"the encoder {type(self.encoder).__name__}. Set encoder=gcn"
        if self.extra_edges.numel():
            return "extra edges. Leave out related_states and related_objects"
        if (all_pairs and self._receives_at_rho) or not self.weights.composition_self_loop:
            return "other weights than 1 for what a composition receives. Restore them"
        if training and (self.encoder.dropout or (self.dropout and dropout_form(self.dropout_on, path) == "nodes")):
            return "per-node dropout. Set dropout_on=primitives"
        if all_pairs and ((training and self._hidden_dropout) or not self.unit_pairs):
            return "hidden dropout or raw pair vectors in a loss over all pairs. Set hidden_dropout=0"
        return None

    def _scaled(self, z: Tensor) -> Tensor:
        return F.normalize(z, dim=1, eps=_MIN_NORM) if self.unit_pairs else z

    def _inputs(self, path: ComputePath) -> tuple[Tensor, Tensor]:
        rate = primitive_rate(self.dropout) if dropout_form(self.dropout_on, path) == "primitives" else 0.0
        return dropout(self.state_features, rate, self.training), dropout(self.object_features, rate, self.training)

    def _pair_ids(self) -> Tensor:
        return self.derived("pair_ids", lambda: self.space.pair_ids.to(self.rho.device))

    def _seen_position(self, labels: Tensor) -> Tensor:
        return torch.searchsorted(self.derived("seen_ids", lambda: self.space.seen_ids.to(self.rho.device)), labels)

    def _node_of(self, ids: Tensor) -> Tensor:
        return self.space.num_primitives + (ids if self.space.is_open else torch.searchsorted(self._pair_ids(), ids))

    # The factored path

    def _mean(self) -> PrimitiveMean:
        def make() -> PrimitiveMean:
            member = self.space.mask(self._pair_ids()).view(self.space.shape)
            families = self.weights.primitive_to_primitive, self.weights.composition_to_primitive
            return PrimitiveMean(PairWeights(*(weigh(family, self.rho) * member for family in families)))

        return self.derived("mean", make)

    def _factors(self) -> Factors:
        assert isinstance(self.encoder, GCNEncoder)
        receives = self.derived("receives", lambda: weigh("rho", self.rho)) if self._receives_at_rho else None
        return Factors.of(self.encoder, *self._inputs("factored"), self._mean(), receives)

    def _keeps_norms(self, images: Tensor) -> bool:
        """A GPU would wait for each of the small bands, and a traced program cannot branch on the ids."""
        plain_inference = not (self.training or torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined]
        return plain_inference and images.is_cpu and not traced

    def _grid_scorer(self) -> GridScorer:
        weights = list(self.encoder.parameters())

        def make() -> GridScorer:
            return GridScorer(self._factors(), weights, unit_pairs=self.unit_pairs)

        if not self.derived("grid_scorer", make).is_of(weights):
            self.forget()
        return self.derived("grid_scorer", make)

    def _tiles(self, ids: Tensor | None, offset: Tensor | None, size: int) -> Sequence[Tile]:
        if offset is None:
            offset = torch.zeros_like(self.rho)
        if ids is None:
            return grid_tiles(offset.view(self.space.shape), size)
        return list_tiles(ids, offset, len(self.space.objects), size)

    # The plain path

    def _edges(self, space: CompositionSpace) -> Data:
        graph: Data = ApplyFeasibility(self.rho, self.weights)(build_topology(space, self.rho.device))
        return AddEdges(self.extra_edges)(graph) if self.extra_edges.numel() else graph

    def _node_inputs(self, space: CompositionSpace) -> Tensor:
        x = node_features(space, *self._inputs("gcnconv"))
        return dropout(x, self.dropout if dropout_form(self.dropout_on, "gcnconv") == "nodes" else 0.0, self.training)

    def _embed_nodes(self, execution: Execution) -> Tensor:
        def arguments() -> tuple[MeanAdjacency] | tuple[Tensor, Tensor]:
            graph = self._edges(self.space)
            used = graph.edge_attr > 0
            edge_index, weight = graph.edge_index[:, used], graph.edge_attr[used]
            if not isinstance(self.encoder, GCNEncoder):
                return edge_index, weight
            return (mean_adjacency(edge_index, weight, len(graph.node_type), execution.backend),)

        z: Tensor = self.encoder(self._node_inputs(self.space), *self.derived(execution.backend, arguments))
        return z

    def _embed_guests(self, ids: Tensor) -> Tensor:
        space = self.space
        wider = CompositionSpace(space.states, space.objects, space.seen_ids, torch.cat([space.pair_ids, ids.cpu()]))
        graph = self._edges(wider)
        to_primitive = (graph.edge_type >= EdgeType.PRIMITIVE_TO_PRIMITIVE) & (graph.edge_pair >= 0)
        used = (graph.edge_attr > 0) & ~(to_primitive & ~torch.isin(graph.edge_pair, self._pair_ids()))
        z: Tensor = self.encoder(self._node_inputs(wider), graph.edge_index[:, used], graph.edge_attr[used])
        return z.index_select(0, space.num_primitives + torch.searchsorted(wider.pair_ids.to(ids.device), ids))

    def _plain_cross_entropy(
        self, images: Tensor, labels: Tensor, ids: Tensor | None, offset: Tensor | None, execution: Execution
    ) -> Tensor:
        z = self._embed_nodes(execution)
        if ids is None:
            skipped, target = self.space.num_primitives, self._node_of(labels) - self.space.num_primitives
        else:
            z, skipped, target = z.index_select(0, self._node_of(ids)), 0, self._seen_position(labels)
        offset = self.rho.new_zeros(len(z) - skipped) if offset is None else offset
        offset = offset.clamp(min=torch.finfo(offset.dtype).min / 2)  # A piece of nothing but -inf has no gradient.
        # A CPU takes as long to get the memory of all logits from the system as to compute them. Pieces reuse theirs.
        offsets = offset.split(execution.tile or default_tile_size(z.device, z.shape[1]))
        starts = accumulate(map(len, offsets), initial=0)
        own, others = [], []
        for part, shift, start in zip(z.split([skipped, *map(len, offsets)])[1:], offsets, starts, strict=False):
            logits = images @ part.T
            if self.unit_pairs:  # The logits are fewer than z's values, so they are the cheaper ones to divide.
                logits = logits / torch.linalg.vector_norm(part, dim=1, dtype=self.rho.dtype).clamp(min=_MIN_NORM)
            logits = logits + shift
            is_label = target[:, None] == torch.arange(start, start + len(part), device=z.device)
            own.append(logits.where(is_label, 0).sum(dim=1))
            others.append(logits.masked_fill(is_label, torch.finfo(logits.dtype).min).logsumexp(dim=1))
        return -F.logsigmoid(torch.stack(own).sum(dim=0) - torch.stack(others).logsumexp(dim=0)).mean()
