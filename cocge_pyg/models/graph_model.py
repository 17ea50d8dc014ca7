"""What the models that embed pairs with a graph have in common."""

from abc import abstractmethod
from collections.abc import Mapping

from torch import Tensor, nn

from cocge_pyg.core.knowledge import Knowledge
from cocge_pyg.core.rho import feasibility
from cocge_pyg.core.scores import Scorer
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.nn.embedder import GraphEmbedder
from cocge_pyg.nn.gcn import GCNEncoder
from cocge_pyg.nn.heads import frozen_head


class GraphModel(CompositionModel):
    """An image head and a :class:`GraphEmbedder`.

    Args:
        graph: Embeds the pairs.
        feature_dim: The width of the image features.
        finetune: Whether the backbone is trained too. Its features are then the image's embedding as they are.
        hidden, embedding: The widths of the graph network's two layers.
    """

    primitive_tensors: Mapping[str, str] = {
        "graph.state_features": "state",
        "graph.object_features": "object",
        "graph.rho": "pair",
    }

    def __init__(self, graph: GraphEmbedder, feature_dim: int, finetune: bool, hidden: int, embedding: int) -> None:
        super().__init__(graph.space)
        self.graph = graph
        self.head: nn.Module = nn.Identity() if finetune else frozen_head(feature_dim, embedding)
        self._widths = graph.state_features.shape[1], hidden, embedding

    @abstractmethod
    def embed_images(self, features: Tensor) -> Tensor:
        """``[B, F]`` -> ``[B, D]``."""

    def set_knowledge(self, knowledge: Knowledge) -> None:
        super().set_knowledge(knowledge)
        self.graph.set_extra_edges(knowledge.edges(self.space))

    def takes_edges(self) -> bool:
        return True

    def scorer(self, features: Tensor) -> Scorer:
        return self.graph.scorer(self.embed_images(features), self.execution)

    def feasibility(self) -> Tensor:
        return feasibility(self.space, *self.graph.embed_primitives(self.execution))

    def loss_pairs(self) -> int:
        """How many pairs a step's loss covers, at most."""
        return len(self.seen_ids)

    def step_bytes(self, batch_size: int) -> tuple[int, str]:
        words, hidden, embedding = self._widths
        pairs = self.loss_pairs()
        if not self.graph.is_factored(self.execution, training=True, all_pairs=pairs > len(self.seen_ids)):
            on_edges = self.execution.backend == "edge_index" or not isinstance(self.graph.encoder, GCNEncoder)
            # Messages on edge_index take a row for each of a pair's seven edges, twice.
            messages = 14 * max(hidden, words) if on_edges else 0
            per_node = 2 * words + 3 * hidden + 3 * embedding + messages + 100
            cure = "Use the factored path (path=auto, encoder=gcn, no extra edges or node dropout), or world=closed."
            return 4 * (self.space.num_pairs * per_node + 4 * pairs * batch_size), cure
        listed = 4 * len(self.seen_ids) * (4 * hidden + 3 * embedding + 3 * batch_size)
        kept = min(
            4 * pairs * batch_size // self.execution.team.size, self.execution.budget_bytes(self.seen_ids.device)
        )
        return listed + kept, "Lower memory_budget_mib, hidden or batch_size."
