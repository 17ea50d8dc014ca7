"""CompCos (Mancini, Naeem, Xian and Akata, CVPR 2021)."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cocge_pyg.core.rho import Mix, feasibility
from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.link_rho import LinkRho, RhoSource
from cocge_pyg.models.margins import Margins
from cocge_pyg.models.parts import trainable
from cocge_pyg.models.registry import register_model
from cocge_pyg.nn.factored import MIN_SQUARED_NORM
from cocge_pyg.nn.heads import short_head
from cocge_pyg.utils.typed import Count, NonNegativeFloat, PositiveFloat


@register_model("compcos-cw")
class ClosedCompCos(CompositionModel):
    """The cosine between the image and a linear map of a pair's two trainable words, with a loss over seen pairs.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.
    """

    primitive_tensors: Mapping[str, str] = {"states": "state", "objects": "object"}

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        temperature: PositiveFloat = 0.05,
    ) -> None:
        super().__init__(space)
        width = state_features.shape[1]
        self.temperature = temperature
        self.states, self.objects = trainable(state_features), trainable(object_features)
        self.head = short_head(feature_dim, width)
        self.compose = nn.Linear(2 * width, width)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        return F.cross_entropy(self(features, self.seen_ids) / self.temperature, self.seen_position(labels))

    def scorer(self, features: Tensor) -> Scorer:
        """A pair's vector is ``a_s + b_o``, so its products and its length follow from the primitives'."""
        images = F.normalize(self.head(features), dim=1)
        for_states, for_objects = self.compose.weight.chunk(2, dim=1)
        a, b = F.linear(self.states, for_states, self.compose.bias), F.linear(self.objects, for_objects)
        squared = a.square().sum(dim=1, keepdim=True) + b.square().sum(dim=1) + 2 * a @ b.T
        inverse_norm = squared.clamp(min=MIN_SQUARED_NORM).rsqrt().flatten()
        by_state, by_object = a @ images.T, b @ images.T

        def score(ids: Tensor) -> Tensor:
            states, objects = self.space.factorize(ids)
            products = by_state.index_select(0, states) + by_object.index_select(0, objects)
            return products.T * inverse_norm.index_select(0, ids)

        return score

    def feasibility(self) -> Tensor:
        return feasibility(self.space, self.states, self.objects)


@register_model("compcos", hard_mask=True)
class CompCos(ClosedCompCos):
    """In an open space the loss covers all pairs, with margins from the words' feasibility. Settings are Co-CGE's.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.
    """

    primitive_tensors: Mapping[str, str] = {"states": "state", "objects": "object", "rho": "pair"}
    rho: Tensor

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        temperature: PositiveFloat = 0.05,
        alpha: NonNegativeFloat = 0.4,
        warmup: Count = 15,
        negatives: Count = 0,
        rho_mix: Mix = "mean",
        rho_source: RhoSource = "embeddings",
    ) -> None:
        super().__init__(space, state_features, object_features, feature_dim, temperature=temperature)
        self.rho_mix = rho_mix
        self._links = LinkRho(space, state_features, object_features) if rho_source == "links" else None
        self.margins = Margins(alpha=alpha, temperature=temperature, warmup=warmup, negatives=negatives)
        self.register_buffer("rho", feasibility(space, self.states, self.objects, mix=rho_mix))

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        ids, offset = self.margins.pairs(self.rho, self.seen_ids, self.seen_mask, is_open=self.space.is_open)
        if ids is None:
            ids, target = torch.arange(self.space.grid_size, device=labels.device), labels
        else:
            target = self.seen_position(labels)
        logits = self(features, ids) / self.temperature
        return F.cross_entropy(logits if offset is None else logits + offset, target)

    def takes_prior(self) -> bool:
        return self.space.is_open

    def observe(self, features: Tensor | None, labels: Tensor) -> None:
        if self._links is not None:
            self._links.observe(labels)

    def end_epoch(self) -> None:
        if self._links is None:
            rho = feasibility(self.space, self.states, self.objects, mix=self.rho_mix)
        else:
            rho = self._links().to(self.rho)
        self.rho = self.knowledge.adjust(self.space, rho)
        if self.space.is_open:
            self.margins.advance()

    def feasibility(self) -> Tensor:
        return self.rho

    def step_bytes(self, batch_size: int) -> tuple[int, str]:
        pairs = self.margins.most_pairs(self.space)
        return 4 * 6 * batch_size * pairs, "Lower batch_size, or sample pairs with negatives=4096."
