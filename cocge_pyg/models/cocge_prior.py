"""The default model: a classifier for each factor, and a prior over the pairs from link prediction."""

import logging
import math
from functools import partial
from itertools import combinations
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from cocge_pyg.core.factor_graph import build_factor_graph
from cocge_pyg.core.knowledge import Knowledge
from cocge_pyg.core.label_sets import are_plain, as_sets
from cocge_pyg.core.scores import Scorer
from cocge_pyg.core.separable_scores import SeparableScores
from cocge_pyg.core.space import CompositionSpace, factor_names, require_two_factors
from cocge_pyg.core.tree import PriorTree, strongest_tree
from cocge_pyg.errors import CocgeError
from cocge_pyg.models.base import CompositionModel
from cocge_pyg.models.cosine_branch import CosineBranch
from cocge_pyg.models.parts import directions_from_mean
from cocge_pyg.models.registry import model_options, register_model
from cocge_pyg.nn.adjacency import MeanAdjacency, mean_adjacency
from cocge_pyg.nn.dropout import Dropout
from cocge_pyg.nn.language_classifier import LanguageClassifier
from cocge_pyg.nn.name_graph import WeightSharing, build_name_graph
from cocge_pyg.nn.pair_prior import PairPrior
from cocge_pyg.nn.whitening import Whitening, standardisation
from cocge_pyg.nn.word_classifier import WordClassifier, with_relatives
from cocge_pyg.utils.typed import Count, NonNegativeFloat, PositiveFloat, PositiveInt, Rate

logger = logging.getLogger(__name__)

_GELU_DEVIATION = 0.6
_PARTS, _LANGUAGE_PARTS = ("weight", "bias"), ("weight", "bias", "has_photos", "is_named")
# Among few names a word has no near neighbour to learn from, and a tie only adds noise.
_NAMES_FOR_A_FULL_TIE = 300
# Whitening helps to learn rare names. Few names have many images each, and then its cut costs accuracy.
_NAMES_FOR_WHITENING, _WHITE_DIRECTIONS = 100, 640
# A linear classifier has no dropout to keep it from the faint directions.
_DAMPING_FOR_EACH_DIRECTION = 0.02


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

    With three or more factors, the prior is a product of pairs' priors along the tree that joins the most dependent
    factors. A label with a gap or with several true names has the log of a sum over its cells as its loss.

    The first five arguments are those of every :class:`CompositionModel`, and ``docs/methods.md`` has the settings.

    Args:
        from_language: The word vectors are a vision-language encoder's text vectors, and the features begin with its
            image vector. Each classifier then starts from their cosine, and is linear: there is no hidden layer.
        penalty: How strongly such a classifier's own weights are drawn to 0.
        sharing: How much of its neighbours' weights each ``GCNConv`` layer over the names' graph adds to them.
        width: Of the hidden layer that both classifiers share.
        input_dropout, head_dropout: Before and after it.
        standardise: Whether frozen features get the mean 0 and the deviation 1.
        whiten: How many directions of the standardised features are kept and scaled alike. 0 leaves them as they are.
            By default it is 640 if there are 100 names or more, and otherwise 0.
        word_weight: How strongly the classifiers of names with like words are tied, in a factor of 300 names or more.
            With fewer it is scaled down, and 0 leaves them apart.
        link_prior: Whether unseen pairs get their prior from :func:`estimate_feasibility`, or only from how common
            their two names are.
        adjustment: The prior's weight in the training loss.
        graph_weight: Above 0, Co-CGE's graph is trained as well, and this share of its logit is added to the score.
            The score is then not separable, and every pair must be scored.
        encoder, hidden, embedding, temperature, alpha, warmup, negatives: That graph's settings, as in ``cocge``.
    """

    takes_any_labels: ClassVar = True
    stretches_new_classifiers: ClassVar = True
    mean: Tensor
    deviation: Tensor
    edges: Tensor
    words: Tensor
    centre: Tensor
    rows: Tensor

    def __init__(
        self,
        space: CompositionSpace,
        state_features: Tensor,
        object_features: Tensor,
        feature_dim: int,
        finetune: bool = False,
        *,
        from_language: bool = False,
        penalty: NonNegativeFloat = 0.15,
        sharing: Rate = 0.85,
        width: PositiveInt = 256,
        input_dropout: Rate = 0.5,
        head_dropout: Rate = 0.5,
        standardise: bool = True,
        whiten: Count | None = None,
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
        self.standardise, self.link_prior = standardise, link_prior
        self.adjustment, self.graph_weight = adjustment, graph_weight
        words = _split_words(space, state_features.detach(), object_features.detach())
        # Names that are added after training must not move the others.
        known = [
            names.unique() if len(names) else torch.arange(size)
            for names, size in zip(space.factorize(space.seen_ids), space.shape, strict=True)
        ]
        texts, words = words, list(map(directions_from_mean, words, known))
        if whiten is None:
            whiten = _WHITE_DIRECTIONS if sum(map(len, known)) >= _NAMES_FOR_WHITENING else 0
        whitening = partial(Whitening, damping=_DAMPING_FOR_EACH_DIRECTION * whiten) if from_language else Whitening
        self.whitening = whitening(feature_dim, whiten) if whiten and standardise and not finetune else None
        inputs = feature_dim if self.whitening is None else whiten
        self.from_language, self.penalty, narrow = from_language, penalty, texts[0].shape[1] + inputs
        self._condensed_width = narrow if from_language and narrow < feature_dim else None
        if from_language:
            if feature_dim < (joint := texts[0].shape[1]) or graph_weight or finetune:
                raise CocgeError(
                    f"from_language needs frozen features that begin with an image vector of {joint} numbers, and no "
                    "graph_weight. Set from_language=false."
                )
            self.register_buffer("centre", torch.zeros(joint))
            self.register_buffer("rows", torch.ones(()))
            self.heads = nn.ModuleList(map(partial(LanguageClassifier, inputs), texts, words))
            self.sharing = WeightSharing(sharing)
        else:
            self.shared = nn.Sequential(
                Dropout(input_dropout),
                nn.Linear(inputs, width),
                nn.LayerNorm(width),
                _HalfGELU(),
                Dropout(head_dropout),
            )
            self.heads = nn.ModuleList(
                WordClassifier(width, vectors, word_weight * min(1, len(names) / _NAMES_FOR_A_FULL_TIE))
                for vectors, names in zip(words, known, strict=True)
            )
        self._sides = list(combinations(range(len(words)), 2))
        self.pairs = nn.ModuleList(PairPrior(space.between(*sides)) for sides in self._sides)
        self.register_constant("words", torch.cat(words))
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("deviation", torch.ones(feature_dim))
        # As floats, which weight averaging leaves as they are.
        self.register_buffer("edges", torch.tensor(self._sides[: len(words) - 1], dtype=torch.float32))
        if graph_weight:
            require_two_factors(space, "The setting graph_weight")
        graph = {"encoder": encoder, "hidden": hidden, "embedding": embedding, "temperature": temperature}
        graph |= {"alpha": alpha, "warmup": warmup, "negatives": negatives}
        self.cosines = CosineBranch(space, words[0], words[1], width, graph) if graph_weight else None
        kinds = factor_names(len(words))
        self.primitive_tensors = {
            **{f"pairs.{at}.rho": f"{kinds[one]} x {kinds[other]}" for at, (one, other) in enumerate(self._sides)},
            **{f"heads.{at}.own.{part}": f"{kind} classifier" for at, kind in enumerate(kinds) for part in _PARTS},
            **{f"heads.{at}.{part}": kind for at, kind in enumerate(kinds) for part in _LANGUAGE_PARTS},
            **{f"cosines.{name}": axis for name, axis in CosineBranch.primitive_tensors.items()},
        }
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
        for head, part in zip(self._heads(), words.split(list(self.space.shape)), strict=True):
            head.words.copy_(part)
        if self.cosines is not None:
            self.cosines.take_related(knowledge)
        self.forget()

    def observe(self, features: Tensor | None, labels: Tensor) -> None:
        if self._idle_settings:
            logger.warning("%s: no effect, unless graph_weight is above 0.", ", ".join(self._idle_settings))
        self.check_labels(labels.cpu())
        if self.cosines is not None and not are_plain(labels):
            raise CocgeError("The setting graph_weight takes no gaps or sets of names. Leave it out.")
        graph = build_factor_graph(self.space, [head.words for head in self._heads()], labels)
        listed, counts = self.knowledge.listed(self.space)
        for (first, relation, second), (sides, pair) in zip(graph.edge_types, self._pairs().items(), strict=True):
            ids = pair.space.combine([self.space.factorize(listed)[side] for side in sides])
            photos = graph[first, relation, second].edge_attr
            pair.counts.copy_(photos.index_add(0, torch.searchsorted(pair.space.seen_ids, ids), counts))
            if self.link_prior:
                pair.predict_links(graph[first].x, graph[second].x)
        tree = strongest_tree({sides: pair.dependence() for sides, pair in self._pairs().items()})
        self.edges.copy_(torch.tensor(tree))
        if self.standardise and features is not None:
            for buffer, value in zip((self.mean, self.deviation), standardisation(features), strict=True):
                buffer.copy_(value)
            if self.whitening is not None:
                self.whitening.fit(features, self.mean, self.deviation)
        if self.from_language:
            self._observe_language(features, labels.cpu())

    def _observe_language(self, features: Tensor | None, labels: Tensor) -> None:
        if features is not None:
            images = nn.functional.normalize(features[:, : len(self.centre)], dim=1)
            self.centre.copy_(centre := images.mean(dim=0))
            for head in () if len(labels) or len(self.seen_ids) else self._language_heads():
                head.guess_shares(images - centre)
        self.rows.fill_(max(1, len(labels)))
        shown, named = as_sets(self.space, labels), self.knowledge.named(self.space)
        for side, head in enumerate(self._language_heads()):
            names = torch.arange(len(head.texts))
            head.has_photos.copy_(has_photos := torch.isin(names, shown[:, side]))
            head.is_named.copy_(has_photos | torch.isin(names, named[:, side]))

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        self.check_labels(labels)
        hidden = self._hidden(features)
        # The training images did not follow the user's knowledge, so only the predictions do.
        prior = self.derived(
            "training", lambda: self._tree(informed=False).scaled(self.adjustment), *self.pairs.buffers()
        )
        logits, penalty = [part.to(self.mean) for part in self._logits(hidden)], hidden.new_zeros(())
        for side, head in enumerate(self._language_heads()):
            logits[side] = logits[side].masked_fill(head.has_photos == 0, -math.inf)
            penalty = penalty + head.penalty(self.penalty) / self.rows
        loss = SeparableScores(self.space, logits, prior).cross_entropy(labels) + penalty
        return loss if self.cosines is None else loss + self._branch().loss(hidden, labels)

    def scorer(self, features: Tensor) -> Scorer:
        hidden, prior = self._hidden(features), self.derived("prior", self._tree, *self.pairs.buffers())
        logits = SeparableScores(self.space, self._logits(hidden), prior)
        if self.cosines is None:
            return logits
        cosines, weight = self._branch().scorer(hidden), self.graph_weight / self.cosines.temperature
        return lambda ids: logits(ids).add(cosines(ids), alpha=weight)

    def end_epoch(self) -> None:
        if self.cosines is not None:
            self._branch().end_epoch()

    def feasibility(self) -> Tensor:
        return self.feasibility_between(0, 1)

    def feasibility_between(self, first: int, second: int) -> Tensor:
        pair, known = self._pairs()[first, second], self.knowledge.between(first, second)
        return known.adjust(pair.space, pair.rho) if known.prior or known.impossible else pair.rho

    def step_bytes(self, batch_size: int) -> tuple[int, str]:
        if self.cosines is not None:
            return self._branch().step_bytes(batch_size)
        return 64 * batch_size * self.space.num_primitives, "Lower batch_size."

    def train(self, mode: bool = True) -> "CoCGEPrior":
        if mode:  # A fused optimiser does not count its writes to the weights.
            self._derived.pop("shared", None)
        return super().train(mode)

    def condensed(self, features: Tensor) -> Tensor:
        return self._hidden(features) if self._condensed_width else features

    def _logits(self, hidden: Tensor) -> list[Tensor]:
        if not (heads := self._language_heads()):
            return [head(hidden) for head in self.heads]
        own, sources = [head.weight for head in heads], [*self.pairs.buffers(), *self.heads.buffers()]

        def shared() -> Tensor:
            weights: Tensor = self.sharing(torch.cat([*own]), self.derived("names", self._name_adjacency, *sources))
            return weights

        learns = self.training or torch.is_grad_enabled()
        weights = shared() if learns else self.derived("shared", shared, *own, *sources)
        return [head(hidden, part) for head, part in zip(heads, weights.split(list(self.space.shape)), strict=True)]

    def _name_adjacency(self) -> MeanAdjacency:
        heads = self._language_heads()
        has_photos = torch.cat([head.has_photos for head in heads]) > 0
        with torch.autocast(has_photos.device.type, enabled=False):
            graph = build_name_graph([head.words for head in heads], self._pairs(), has_photos)
        return mean_adjacency(graph.edge_index, graph.edge_attr, graph.num_nodes)

    def _hidden(self, features: Tensor) -> Tensor:
        if features.shape[1] == self._condensed_width:
            return features  # They are condensed already.
        standard = (features - self.mean) / self.deviation
        hidden: Tensor = standard if self.whitening is None else self.whitening(standard)
        if self.from_language:
            images = nn.functional.normalize(features[:, : len(self.centre)], dim=1) - self.centre
            return torch.cat([images, hidden], dim=1)
        shared: Tensor = self.shared(hidden)
        return shared

    def _tree(self, *, informed: bool = True) -> PriorTree:
        edges, pairs = self.edges.round().long().tolist(), self._pairs()
        used = [(min(edge), max(edge)) for edge in edges]
        rho = {sides: self.feasibility_between(*sides) if informed else pairs[sides].rho for sides in used}
        if self.from_language:
            is_listed = len(self.knowledge.listed(self.space)[0]) > 0
            joints = {sides: pairs[sides].smoothed_log_prior(rho[sides], sides, is_listed) for sides in used}
        else:
            joints = {sides: pairs[sides].log_prior(rho[sides]) for sides in used}
        return PriorTree.of(joints, edges)

    def _heads(self) -> list[WordClassifier]:
        return cast("list[WordClassifier]", list(self.heads))

    def _language_heads(self) -> list[LanguageClassifier]:
        return [head for head in self.heads if isinstance(head, LanguageClassifier)]

    def _pairs(self) -> dict[tuple[int, int], PairPrior]:
        return dict(zip(self._sides, cast("list[PairPrior]", list(self.pairs)), strict=True))

    def _branch(self) -> CosineBranch:
        assert self.cosines is not None
        self.cosines.execution = self.execution
        return self.cosines


def _split_words(space: CompositionSpace, states: Tensor, others: Tensor) -> list[Tensor]:
    if states.dim() != 2 or (len(states), *others.shape) != (space.shape[0], sum(space.shape[1:]), states.shape[1]):
        raise CocgeError(
            f"The word vectors have the shapes {tuple(states.shape)} and {tuple(others.shape)}. Give "
            f"[{space.shape[0]}, D] for the first factor, and [{sum(space.shape[1:])}, D] for all the others."
        )
    return [states, *others.split(list(space.shape[1:]))]
