"""Co-CGE (Mancini, Naeem, Xian and Akata, TPAMI 2022)."""

from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.core.graph import EdgeWeights, Weighting
from cocge_pyg.core.rho import Mix, Similarity, feasibility
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.errors import CocgeError
from cocge_pyg.models.graph_model import GraphModel
from cocge_pyg.models.link_rho import LinkRho, RhoSource
from cocge_pyg.models.margins import Margins
from cocge_pyg.models.parts import directions_from_mean
from cocge_pyg.models.registry import register_model
from cocge_pyg.nn.embedder import DropoutOn, GraphEmbedder
from cocge_pyg.nn.encoders import create_encoder
from cocge_pyg.nn.gcn import GCNEncoder
from cocge_pyg.nn.heads import LanguageHead, short_head
from cocge_pyg.utils.typed import Count, NonNegativeFloat, PositiveFloat, PositiveInt, Rate

_LARGE_SPACE, _NEGATIVES = 50_000, 4096
_TEXT_LENGTH = 8.0


@register_model("cocge")
class CoCGE(GraphModel):
    """Cosines between images and the pairs of a graph.

    In an open space, feasibility weights the graph and sets the margins of a loss over all pairs. In a closed
    one, every weight is 1 and the loss covers the seen pairs.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.

    Args:
        encoder: ``gcn``, ``gcnii``, ``sage``, ``gat``, or a name given to :func:`register_encoder`.
        hidden: By default the word vectors' width in the open world, and 4096 in the closed.
        embedding: The output width; with ``finetune`` it is ``feature_dim``.
        alpha: The margin, reached after ``warmup`` epochs.
        negatives: Unseen pairs sampled in each step; 0 is the exact loss. By default 4096 above 50,000 pairs.
        dropout_on: The paper draws a mask for all ``nodes``, which only the slow ``gcnconv`` path can do.
            ``prefer-nodes`` is that form, unless the factored path is asked for.
        hidden_dropout: By default 0 in the open world, and ``dropout`` in the closed.
        rho_mix, similarity: See :func:`feasibility`. With ``distance``, edges weigh exp(rho), and the score is
            the dot product of unnormalised vectors.
        primitive_to_primitive, composition_to_primitive, primitive_to_composition: See :class:`EdgeWeights`.
        rho_source: The paper takes rho from the graph's ``embeddings`` after each epoch. With ``links`` it is
            :func:`estimate_feasibility`'s throughout.
        head_layers: The paper's frozen image head has 3, and a final ReLU. With 2 it is CompCos'.
        from_language: The word vectors are a vision-language encoder's text vectors, and the features begin with its
            image vector. The graph and the head then start as one projection of those, which is ``hidden`` wide.
    """

    # True for a subclass that projects the features itself.
    _gets_embeddings: ClassVar[bool] = False

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        encoder: str = "gcn",
        hidden: PositiveInt | None = None,
        embedding: PositiveInt = 512,
        temperature: PositiveFloat = 0.05,
        alpha: NonNegativeFloat = 0.4,
        warmup: Count = 15,
        negatives: Count | None = None,
        dropout: Rate = 0.5,
        dropout_on: DropoutOn = "primitives",
        hidden_dropout: Rate | None = None,
        rho_mix: Mix = "mean",
        similarity: Similarity = "cosine",
        primitive_to_primitive: Weighting = "rho",
        composition_to_primitive: Weighting = "rho",
        primitive_to_composition: Literal["rho", "one"] = "one",
        rho_source: RhoSource = "embeddings",
        head_layers: Literal[2, 3] = 3,
        from_language: bool = False,
    ) -> None:
        words, is_open = state_features.shape[-1], self.learns_feasibility(space)
        # Stored runs keep None for these, so the rules must not change.
        hidden = hidden or (words if is_open else 4096)
        has_head = not (finetune or self._gets_embeddings)
        embedding = embedding if has_head else feature_dim
        if from_language:
            if feature_dim < words or finetune or encoder != "gcn":
                raise CocgeError(
                    f"from_language needs encoder=gcn, and frozen features that begin with an image vector of {words} "
                    "numbers. Set from_language=false."
                )
            hidden = embedding = min(hidden, words)
            sides = zip((state_features, object_features), space.factorize(space.seen_ids), strict=True)
            state_features, object_features = (_TEXT_LENGTH * directions_from_mean(x, ids.unique()) for x, ids in sides)
        if negatives is None:
            negatives = _NEGATIVES if space.num_pairs > _LARGE_SPACE else 0
        if hidden_dropout is None:
            hidden_dropout = 0.0 if is_open else dropout
        graph = GraphEmbedder(
            space,
            state_features,
            object_features,
            create_encoder(encoder, words, hidden, embedding, hidden_dropout),
            dropout=dropout,
            dropout_on=dropout_on,
            weights=EdgeWeights(
                primitive_to_primitive=primitive_to_primitive,
                composition_to_primitive=composition_to_primitive,
                primitive_to_composition=primitive_to_composition,
            ),
            unit_pairs=similarity != "distance",
        )
        super().__init__(graph, feature_dim, not has_head, hidden, embedding)
        if from_language:
            self.head = LanguageHead(feature_dim, words, embedding)
        elif has_head and head_layers == 2:
            self.head = short_head(feature_dim, embedding)
        self.temperature = temperature
        self.rho_mix, self.similarity = rho_mix, similarity
        self.margins = Margins(alpha=alpha, temperature=temperature, warmup=warmup, negatives=negatives)
        if rho_source == "links" and (similarity == "distance" or not is_open):
            raise CocgeError("rho_source=links needs the open world, and a similarity other than distance.")
        self._links = LinkRho(space, state_features, object_features) if rho_source == "links" else None
        if is_open:
            graph.set_feasibility(space.seen_mask.view(space.shape))

    @staticmethod
    def learns_feasibility(space: CompositionSpace) -> bool:
        return space.is_open

    def takes_prior(self) -> bool:
        """A prior runs from -1 to 1, and a distance has no such scale."""
        return self.learns_feasibility(self.space) and self.similarity != "distance"

    def observe(self, features: Tensor | None, labels: Tensor) -> None:
        if self._links is not None:
            self._links.observe(labels)
        if isinstance(self.head, LanguageHead) and isinstance(self.graph.encoder, GCNEncoder) and features is not None:
            texts = torch.cat([self.graph.state_features, self.graph.object_features])
            basis = torch.linalg.svd(texts).Vh[: self.head.projection.out_features]
            self.graph.encoder.start_as_projection(basis)
            self.head.start(basis, features)

    def embed_images(self, features: Tensor) -> Tensor:
        images: Tensor = self.head(features)
        return F.normalize(images, dim=1) if self.graph.unit_pairs else images

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        ids, offset = self.margins.pairs(
            self._rho(), self.seen_ids, self.seen_mask, is_open=self.learns_feasibility(self.space)
        )
        images = self.embed_images(features) / self.temperature
        return self.graph.cross_entropy(images, labels, ids, offset, self.execution)

    def end_epoch(self) -> None:
        if self.learns_feasibility(self.space):
            if self._links is None:
                embeddings = self.graph.embed_primitives(self.execution)
                rho = feasibility(self.space, *embeddings, mix=self.rho_mix, similarity=self.similarity)
            else:
                rho = self._links().to(self.graph.rho)
            self.graph.set_feasibility(
                rho.exp() if self.similarity == "distance" else self.knowledge.adjust(self.space, rho)
            )
            self.margins.advance()

    def feasibility(self) -> Tensor:
        return self._rho() if self.learns_feasibility(self.space) else super().feasibility()

    def loss_pairs(self) -> int:
        return self.margins.most_pairs(self.space) if self.learns_feasibility(self.space) else super().loss_pairs()

    def _rho(self) -> Tensor:
        weights = self.graph.rho
        if self.similarity != "distance":
            return weights
        return self.graph.derived("log_rho", lambda: weights.clamp(min=torch.finfo(weights.dtype).tiny).log())
