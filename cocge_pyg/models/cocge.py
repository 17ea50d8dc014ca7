"""Co-CGE (Mancini, Naeem, Xian and Akata, TPAMI 2022)."""

from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from cocge_pyg._typed import Count, NonNegativeFloat, PositiveFloat, PositiveInt, Rate
from cocge_pyg.graph import EdgeWeights, Weighting
from cocge_pyg.models.graph_model import GraphModel
from cocge_pyg.models.margins import Margins
from cocge_pyg.models.registry import register_model
from cocge_pyg.nn.embedder import DropoutOn, GraphEmbedder
from cocge_pyg.nn.encoder import GCNEncoder
from cocge_pyg.rho import Mix, feasibility
from cocge_pyg.space import CompositionSpace


@register_model("cocge")
class CoCGE(GraphModel):
    """Cosines between images and the pairs of a graph.

    In an open space, feasibility weights the graph and sets the margins of a loss over all pairs. In a closed
    one, every weight is 1 and the loss covers the seen pairs.

    Args:
        hidden: By default the word vectors' width in the open world, and 4096 in the closed.
        embedding: The output width; with ``finetune`` it is ``feature_dim``.
        alpha: The margin, reached after ``warmup`` epochs.
        negatives: Unseen pairs sampled in each step; 0 is the exact loss.
        dropout_on: The paper draws a mask for all ``nodes``, which only the slow ``gcnconv`` path can do.
        hidden_dropout: By default 0 in the open world, and ``dropout`` in the closed.
        rho_mix: How Eq. 7 and 8 combine.
        primitive_to_primitive, composition_to_primitive, primitive_to_composition: See :class:`EdgeWeights`.
    """

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        hidden: PositiveInt | None = None,
        embedding: PositiveInt = 512,
        temperature: PositiveFloat = 0.05,
        alpha: NonNegativeFloat = 0.4,
        warmup: Count = 15,
        negatives: Count = 0,
        dropout: Rate = 0.5,
        dropout_on: DropoutOn = "primitives",
        hidden_dropout: Rate | None = None,
        rho_mix: Mix = "mean",
        primitive_to_primitive: Weighting = "rho",
        composition_to_primitive: Weighting = "rho",
        primitive_to_composition: Literal["rho", "one"] = "one",
    ) -> None:
        words = state_features.shape[-1]
        hidden = hidden or (words if space.is_open else 4096)
        embedding = feature_dim if finetune else embedding
        if hidden_dropout is None:
            hidden_dropout = 0.0 if space.is_open else dropout
        graph = GraphEmbedder(
            space,
            state_features,
            object_features,
            GCNEncoder(words, hidden, embedding, hidden_dropout=hidden_dropout, normalize=False),
            dropout=dropout,
            dropout_on=dropout_on,
            weights=EdgeWeights(primitive_to_primitive, composition_to_primitive, primitive_to_composition),
        )
        super().__init__(graph, feature_dim, finetune, hidden, embedding)
        self.temperature = temperature
        self.rho_mix = rho_mix
        self.margins = Margins(alpha=alpha, temperature=temperature, warmup=warmup, negatives=negatives)
        if space.is_open:
            graph.set_feasibility(space.seen_mask.view(space.shape))

    def embed_images(self, features: Tensor) -> Tensor:
        return F.normalize(self.head(features), dim=1)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        ids, offset = self.margins.pairs(self.graph.rho, self.seen_ids, self.seen_mask)
        images = self.embed_images(features) / self.temperature
        return self.graph.cross_entropy(images, labels, ids, offset, self.execution)

    def end_epoch(self) -> None:
        if self.space.is_open:
            embeddings = self.graph.embed_primitives(self.execution)
            self.graph.set_feasibility(feasibility(self.space, *embeddings, mix=self.rho_mix))
            self.margins.advance()

    def feasibility(self) -> Tensor:
        return self.graph.rho if self.space.is_open else super().feasibility()

    def loss_pairs(self) -> int:
        if not self.space.is_open:
            return len(self.seen_ids)
        return min(self.space.grid_size, len(self.seen_ids) + (self.margins.negatives or self.space.grid_size))
