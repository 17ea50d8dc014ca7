"""Co-CGE with a classifier for the states and one for the objects."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn

from cocge_pyg.core.knowledge import Knowledge
from cocge_pyg.core.rho import check_primitive_rows
from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.cocge import CoCGE
from cocge_pyg.models.parts import directions_from_mean, primitive_cross_entropy
from cocge_pyg.models.registry import register_model
from cocge_pyg.nn.dropout import Dropout
from cocge_pyg.nn.whitening import standardisation
from cocge_pyg.utils.typed import Count, NonNegativeFloat, PositiveFloat, PositiveInt, Rate

_WORD_LENGTH = 4.0
# A pair that training lacks counts as a tenth as common as its two names would make it.
_SMOOTHING = 0.1
_LEAST_ODDS = 0.01


@register_model("cocge-plus", lr=1e-3)
class CoCGEPlus(CoCGE):
    """A pair's score is its state's logit, its object's logit, and a share of its cosine in the graph.

    The three have their own losses on one hidden layer, so the graph's stays factored.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.

    Args:
        width: Of that layer.
        input_dropout, head_dropout: Before and after it.
        adjustment: In training, each classifier is told how much its classes go with the image's other label. It
            then gains nothing by learning that, which would mislead it on unseen pairs. 0 turns it off.
        graph_weight: The share. At 0 the graph is still trained, and gives the feasibility.
        standardise: Whether frozen features get the mean 0 and the deviation 1.
    """

    primitive_tensors: Mapping[str, str] = dict(CoCGE.primitive_tensors) | {
        f"{side}_head.{part}": f"{side} classifier" for side in ("state", "object") for part in ("weight", "bias")
    }
    _gets_embeddings: ClassVar = True
    mean: Tensor
    deviation: Tensor
    association: Tensor
    log_prior: Tensor

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        width: PositiveInt = 256,
        input_dropout: Rate = 0.2,
        head_dropout: Rate = 0.5,
        adjustment: NonNegativeFloat = 1.0,
        graph_weight: NonNegativeFloat = 0.25,
        standardise: bool = True,
        encoder: str = "gcn",
        hidden: PositiveInt = 256,
        embedding: PositiveInt = 128,
        temperature: PositiveFloat = 0.1,
        alpha: NonNegativeFloat = 0.2,
        warmup: Count = 2,
        negatives: Count | None = None,
    ) -> None:
        check_primitive_rows(space, state_features, object_features)
        seen_states, seen_objects = space.factorize(space.seen_ids)
        super().__init__(
            space,
            _WORD_LENGTH * directions_from_mean(state_features, seen_states.unique()),
            _WORD_LENGTH * directions_from_mean(object_features, seen_objects.unique()),
            feature_dim=embedding,
            encoder=encoder,
            hidden=hidden,
            temperature=temperature,
            alpha=alpha,
            warmup=warmup,
            negatives=negatives,
            # Runs do not store these, so they must not follow Co-CGE's defaults.
            dropout=0.5,
            dropout_on="primitives",
            rho_mix="mean",
            similarity="cosine",
        )
        self.adjustment, self.graph_weight, self.standardise = adjustment, graph_weight, standardise
        self.shared = nn.Sequential(
            Dropout(input_dropout), nn.Linear(feature_dim, width), nn.LayerNorm(width), nn.GELU(), Dropout(head_dropout)
        )
        self.state_head, self.object_head, self.projection = (nn.Linear(width, n) for n in (*space.shape, embedding))
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("deviation", torch.ones(feature_dim))
        self.register_buffer("association", _association(space, space.seen_ids), persistent=False)
        self.register_buffer("log_prior", torch.zeros(space.grid_size), persistent=False)

    def set_knowledge(self, knowledge: Knowledge) -> None:
        """The classifiers would outvote a prior in the graph alone, so it also scales a pair's odds."""
        super().set_knowledge(knowledge)
        odds = (1 + knowledge.adjust(self.space, torch.ones(self.space.shape))) / 2
        self.log_prior = odds.clamp(min=_LEAST_ODDS).log().flatten().to(self.log_prior)

    def observe(self, features: Tensor | None, labels: Tensor) -> None:
        self.association = _association(self.space, labels).to(self.association)
        if self.standardise and features is not None:
            for buffer, value in zip((self.mean, self.deviation), standardisation(features), strict=True):
                buffer.copy_(value)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        hidden = self._hidden(features)
        of_graph = super().loss(self.projection(hidden), labels)
        states, objects = self.space.factorize(labels)
        by_state = self.state_head(hidden) + self.adjustment * self.association.index_select(1, objects).T
        by_object = self.object_head(hidden) + self.adjustment * self.association.index_select(0, states)
        return of_graph + primitive_cross_entropy(self.space, by_state, by_object, labels)

    def scorer(self, features: Tensor) -> Scorer:
        logits, cosines = self.part_scorers(features)
        return lambda ids: (
            logits(ids).add(cosines(ids), alpha=self.graph_weight / self.temperature) + self.log_prior[ids]
        )

    def part_scorers(self, features: Tensor) -> tuple[Scorer, Scorer]:
        """The classifiers' summed logits, and the graph's cosines."""
        hidden = self._hidden(features)
        by_state: Tensor = self.state_head(hidden)
        by_object: Tensor = self.object_head(hidden)

        def logits(ids: Tensor) -> Tensor:
            states, objects = self.space.factorize(ids)
            return by_state.index_select(1, states) + by_object.index_select(1, objects)

        return logits, super().scorer(self.projection(hidden))

    def _hidden(self, features: Tensor) -> Tensor:
        hidden: Tensor = self.shared((features - self.mean) / self.deviation)
        return hidden


def _association(space: CompositionSpace, labels: Tensor) -> Tensor:
    """``[S, O]``: the smoothed pointwise mutual information of the states and objects in ``labels [N]``."""
    counts = torch.bincount(labels, minlength=space.grid_size).view(space.shape).float()
    independent = counts.sum(dim=1, keepdim=True) * counts.sum(dim=0) / len(labels)
    return ((counts / independent).nan_to_num(1) + _SMOOTHING).log()
