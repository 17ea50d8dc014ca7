"""CGE (Naeem, Xian, Tombari and Akata, CVPR 2021)."""

from typing import Literal

from torch import Tensor

from cocge_pyg.core.graph import EdgeWeights
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.graph_model import GraphModel
from cocge_pyg.models.registry import register_model
from cocge_pyg.nn.embedder import DropoutOn, GraphEmbedder
from cocge_pyg.nn.encoders import create_encoder
from cocge_pyg.utils.typed import PositiveInt, Rate


@register_model("cge")
class CGE(GraphModel):
    """Dot products between images and the pairs of a graph whose weights are all 1, with a loss over seen pairs.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.

    Args:
        unit_pairs: Scale the pairs' embeddings to unit length. The paper does not say so, but its figures are for that.
        primitive_to_primitive, composition_self_loop: Table III's switches; see :class:`EdgeWeights`.
    """

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        encoder: str = "gcn",
        hidden: PositiveInt = 4096,
        embedding: PositiveInt = 512,
        dropout: Rate = 0.5,
        dropout_on: DropoutOn = "primitives",
        unit_pairs: bool = False,
        primitive_to_primitive: Literal["one", "zero"] = "one",
        composition_self_loop: bool = True,
    ) -> None:
        embedding = feature_dim if finetune else embedding
        graph = GraphEmbedder(
            space,
            state_features,
            object_features,
            create_encoder(encoder, state_features.shape[-1], hidden, embedding, dropout),
            dropout=dropout,
            dropout_on=dropout_on,
            weights=EdgeWeights(
                primitive_to_primitive=primitive_to_primitive, composition_self_loop=composition_self_loop
            ),
            unit_pairs=unit_pairs,
        )
        super().__init__(graph, feature_dim, finetune, hidden, embedding)

    def embed_images(self, features: Tensor) -> Tensor:
        images: Tensor = self.head(features)
        return images

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        return self.graph.cross_entropy(self.embed_images(features), labels, self.seen_ids, None, self.execution)
