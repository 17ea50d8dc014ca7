"""The default model: a classifier for each factor, and a prior over the pairs from link prediction."""

import logging
from typing import ClassVar

import torch
from torch import Tensor, nn

from cocge_pyg._utils.typed import Count, NonNegativeFloat, PositiveFloat, PositiveInt, Rate
from cocge_pyg.core.knowledge import Knowledge
from cocge_pyg.core.links import estimate_feasibility, feasibility_is_neutral
from cocge_pyg.core.pair_prior import log_pair_prior
from cocge_pyg.core.rho import check_primitive_rows
from cocge_pyg.core.separable import GridSoftmax, separable_scorer
from cocge_pyg.core.space import CompositionSpace
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.cosine_branch import CosineBranch
from cocge_pyg.models.parts import directions_from_mean, seen_counts, standardisation
from cocge_pyg.models.registry import model_options, register_model
from cocge_pyg.nn.dropout import Dropout
from cocge_pyg.nn.embedder import Scorer
from cocge_pyg.nn.whitening import Whitening
from cocge_pyg.nn.word_classifier import WordClassifier, with_relatives

logger = logging.getLogger(__name__)

_GELU_DEVIATION = 0.6
# Among few names a word has no near neighbour to learn from, and a tie only adds noise.
_NAMES_FOR_A_FULL_TIE = 300


class _HalfGELU(nn.Module):
    """Half of the units stay linear, since a linear classifier is hard to beat on pretrained features."""

    def forward(self, hidden: Tensor) -> Tensor:
        bent, straight = hidden.tensor_split(2, dim=-1)
        return torch.cat([nn.functional.gelu(bent), _GELU_DEVIATION * straight], dim=-1)


@register_model("cocge-prior", lr=2e-3)
class CoCGEPrior(CompositionModel):
    """A pair's score is its state's logit, plus its object's logit, plus the log of the pair's prior probability.

    The loss is one exact softmax over all pairs, so the classifiers learn only what the image adds to the prior.
    Call :meth:`observe` before training: it counts the labels and estimates the feasibility.

    Args:
        width: Of the hidden layer that both classifiers share.
        input_dropout, head_dropout: Before and after it.
        standardise: Whether frozen features get the mean 0 and the deviation 1.
        whiten: How many directions of the standardised features are kept and scaled alike. 0 leaves them as they are.
        word_weight: How strongly the classifiers of names with like words are tied, in a factor of 300 names or more.
            With fewer it is scaled down, and 0 leaves them apart.
        link_prior: Whether unseen pairs get their prior from :func:`estimate_feasibility`, or only from how common
            their two names are.
        adjustment: The prior's weight in the training loss.
        graph_weight: Above 0, Co-CGE's graph is trained as well, and this share of its logit is added to the score.
            The score is then not separable, and every pair must be scored.
        encoder, hidden, embedding, temperature, alpha, warmup, negatives: That graph's settings, as in ``cocge``.
    """

    primitive_tensors: ClassVar = {
        "rho": "pair",
        **{
            f"{side}_head.own.{part}": f"{side} classifier"
            for side in ("state", "object")
            for part in ("weight", "bias")
        },
        **{f"cosines.{name}": axis for name, axis in CosineBranch.primitive_tensors.items()},
    }
    mean: Tensor
    deviation: Tensor
    rho: Tensor
    counts: Tensor
    words: Tensor

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        width: PositiveInt = 256,
        input_dropout: Rate = 0.5,
        head_dropout: Rate = 0.5,
        standardise: bool = True,
        whiten: Count = 640,
        word_weight: NonNegativeFloat = 2.0,
        link_prior: bool = True,
        adjustment: NonNegativeFloat = 1.0,
        graph_weight: NonNegativeFloat = 0.0,
        encoder: str = "gcn",
        hidden: PositiveInt = 256,
        embedding: PositiveInt = 128,
        temperature: PositiveFloat = 0.1,
        alpha: NonNegativeFloat = 0.2,
        warmup: Count = 2,
        negatives: Count | None = None,
    ) -> None:
        super().__init__(space)
        check_primitive_rows(space, state_features, object_features)
        self.standardise, self.link_prior = standardise, link_prior
        self.adjustment, self.graph_weight = adjustment, graph_weight
        known = [names.unique() for names in space.factorize(space.seen_ids)]
        states, objects = map(directions_from_mean, (state_features.detach(), object_features.detach()), known)
        self.whitening = Whitening(feature_dim, whiten) if whiten and standardise and not finetune else None
        inputs = feature_dim if self.whitening is None else whiten
        self.shared = nn.Sequential(
            Dropout(input_dropout), nn.Linear(inputs, width), nn.LayerNorm(width), _HalfGELU(), Dropout(head_dropout)
        )
        self.state_head, self.object_head = (
            WordClassifier(width, words, word_weight * min(1, len(names) / _NAMES_FOR_A_FULL_TIE))
            for words, names in zip((states, objects), known, strict=True)
        )
        self.register_constant("words", torch.cat([states, objects]))
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("deviation", torch.ones(feature_dim))
        self.register_buffer("rho", self.seen_mask.view(space.shape).float())
        self.register_buffer("counts", torch.ones(len(space.seen_ids)))
        graph = {"encoder": encoder, "hidden": hidden, "embedding": embedding, "temperature": temperature}
        graph |= {"alpha": alpha, "warmup": warmup, "negatives": negatives}
        self.cosines = CosineBranch(space, states, objects, width, graph) if graph_weight else None
        defaults = model_options("cocge-prior")
        self._idle_settings = [name for name in graph if not graph_weight and graph[name] != defaults[name]]

    def takes_edges(self) -> bool:
        return True

    def takes_prior(self) -> bool:
        return True

    def set_knowledge(self, knowledge: Knowledge) -> None:
        """Related names draw their word vectors together, for the classifiers and for the link prediction."""
        super().set_knowledge(knowledge)
        words = with_relatives(self.words, knowledge.edges(self.space).to(self.words.device))
        for head, part in zip((self.state_head, self.object_head), words.split(list(self.space.shape)), strict=True):
            head.words.copy_(part)
        if self.cosines is not None:
            self.cosines.take_related(knowledge)
        self.forget()

    def observe(self, features: Tensor | None, labels: Tensor) -> None:
        if self._idle_settings:
            logger.warning("%s: no effect, unless graph_weight is above 0.", ", ".join(self._idle_settings))
        self.check_labels(labels.cpu())
        self.counts.copy_(seen_counts(self.space, labels))
        if self.link_prior:
            self.rho.copy_(estimate_feasibility(self.space, self.state_head.words, self.object_head.words, self.counts))
        if self.standardise and features is not None:
            for buffer, value in zip((self.mean, self.deviation), standardisation(features), strict=True):
                buffer.copy_(value)
            if self.whitening is not None:
                self.whitening.fit(features, self.mean, self.deviation)

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        softmax, seen_prior = self.derived("softmax", self._training_prior)
        hidden = self._hidden(features)
        by_state, by_object = (head(hidden).to(seen_prior) for head in (self.state_head, self.object_head))
        states, objects = self.space.factorize(labels[:, None])
        true = (by_state.gather(1, states) + by_object.gather(1, objects))[:, 0] + seen_prior[
            self.seen_position(labels)
        ]
        loss: Tensor = (softmax.log_total(by_state, by_object) - true).mean()
        return loss if self.cosines is None else loss + self._branch().loss(hidden, labels)

    def scorer(self, features: Tensor) -> Scorer:
        logits = separable_scorer(*self._factor_logits(features), self._prior())
        if self.cosines is None:
            return logits
        cosines, weight = self._branch().scorer(self._hidden(features)), self.graph_weight / self.cosines.temperature
        return lambda ids: logits(ids).add(cosines(ids), alpha=weight)

    def end_epoch(self) -> None:
        if self.cosines is not None:
            self._branch().end_epoch()

    def feasibility(self) -> Tensor:
        if self.knowledge.prior or self.knowledge.impossible:
            return self.knowledge.adjust(self.space, self.rho)
        return self.rho

    def step_bytes(self, batch_size: int) -> tuple[int, str]:
        if self.cosines is not None:
            return self._branch().step_bytes(batch_size)
        return 64 * batch_size * self.space.num_primitives, "Lower batch_size."

    def _separable_prior(self) -> Tensor | None:
        return self._prior() if self.cosines is None else None

    def _factor_logits(self, features: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self._hidden(features)
        return self.state_head(hidden), self.object_head(hidden)

    def _hidden(self, features: Tensor) -> Tensor:
        features = (features - self.mean) / self.deviation
        hidden: Tensor = self.shared(features if self.whitening is None else self.whitening(features))
        return hidden

    def _prior(self) -> Tensor:
        return self.derived("prior", lambda: self._prior_from(self.feasibility()))

    def _training_prior(self) -> tuple[GridSoftmax, Tensor]:
        """The training images did not follow the user's knowledge, so only the predictions do."""
        prior = self._prior_from(self.rho).mul_(self.adjustment)
        return GridSoftmax(prior), prior.take(self.seen_ids)

    def _prior_from(self, rho: Tensor) -> Tensor:
        return log_pair_prior(self.space, self.counts, rho, independent=feasibility_is_neutral(self.space, self.rho))

    def _branch(self) -> CosineBranch:
        assert self.cosines is not None
        self.cosines.execution = self.execution
        return self.cosines
