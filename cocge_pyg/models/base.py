"""What the trainer and the evaluator ask of a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from cocge_pyg.core.knowledge import Knowledge
from cocge_pyg.core.space import CompositionSpace, require_two_factors
from cocge_pyg.core.tree import PriorTree
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.nn.derived import DerivingModule
from cocge_pyg.nn.embedder import Scorer
from cocge_pyg.nn.execution import Execution


class CompositionModel(DerivingModule, ABC):
    """Scores image features against pairs.

    A registered model's constructor takes ``(space, state_features, object_features, feature_dim, finetune)``.
    Its keyword-only arguments are its settings, and their annotations validate them.

    ``space`` holds the names and the pairs. ``state_features [S, D]`` and ``object_features [O, D]`` are the names'
    word vectors, ``feature_dim`` is the width of the image features, and ``finetune`` says whether the backbone is
    trained too.

    Attributes:
        space: Its names and pairs.
        execution: How it computes.
        seen_ids, seen_mask: The space's, on the model's device. With three or more factors there is no mask.
        possible: ``[S * O]`` bool, false for the pairs that are known to be impossible.
        primitive_tensors: For a model that can take new names without training: the entries of its state dict
            that have a row for each ``state`` or ``object``, or a cell for each ``pair``. A new name's
            row of a ``state classifier`` or an ``object classifier`` is mixed from those of names with like words.
    """

    primitive_tensors: ClassVar[Mapping[str, str] | None] = None
    # Whether it takes three or more factors, and labels with gaps or several true names.
    _takes_any_labels: ClassVar[bool] = False
    # Whether a new name's classifier is stretched to the usual length. As a mix of others it is too short to win.
    _stretches_new_classifiers: ClassVar[bool] = False
    possible: Tensor
    seen_ids: Tensor
    seen_mask: Tensor

    def __init__(self, space: CompositionSpace) -> None:
        super().__init__()
        self.space = space
        self.execution = Execution()
        self.register_constant("seen_ids", space.seen_ids.clone())
        if not self._takes_any_labels:
            require_two_factors(space, type(self).__name__, "Use the model cocge-prior.")
        if len(space.shape) == 2:
            self.register_constant("seen_mask", space.seen_mask)
            self.register_constant("possible", torch.ones_like(self.seen_mask))
        self.knowledge = Knowledge()

    def set_knowledge(self, knowledge: Knowledge) -> None:
        """Call it before training. A model that cannot use the edges or the prior refuses them."""
        if len(self.space.shape) > 2:
            knowledge.check(self.space)
            return
        if knowledge.edges(self.space).numel() and not self.takes_edges():
            raise CocgeError(f"{type(self).__name__} has no graph for related names. Leave them out, or train cocge.")
        if knowledge.prior and not self.takes_prior():
            raise CocgeError(
                "This model learns no feasibility from -1 to 1. Leave out the prior, or train cocge in the open world."
            )
        knowledge.check(self.space)  # A bad prior shows now, not after an epoch.
        self.knowledge, self.possible = knowledge, knowledge.possible(self.space).to(self.possible.device)

    def takes_edges(self) -> bool:
        """Whether it uses related names."""
        return False

    def takes_prior(self) -> bool:
        """Whether it uses a prior."""
        return False

    def observe(self, features: Tensor | None, labels: Tensor) -> None:
        """Called before training, also a resumed one, with all its ``labels [N]`` and any frozen ``features``."""

    @abstractmethod
    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """The batch's mean loss. Shapes: ``[B, F]``, ids of seen pairs ``[B]`` -> scalar."""

    @abstractmethod
    def scorer(self, features: Tensor) -> Scorer:
        """Do the work that all pairs share, and return a map from pair ids ``[T]`` to scores ``[B, T]``."""

    def forward(self, features: Tensor, ids: Tensor | None = None) -> Tensor:
        """Scores ``[B, P]`` of the pairs ``ids``, by default ``space.pair_ids``. Large spaces want :meth:`scorer`."""
        return self.scorer(features)((self.space.pair_ids if ids is None else ids).to(features.device))

    def _separable_prior(self) -> Tensor | None:
        """``[S, O]``, if every score is ``(by_state[s] + by_object[o]) + prior[s, o]``. Searches are then pruned."""
        return None

    def _prior_tree(self) -> PriorTree:
        """The prior of a model of three or more factors, whose score is the tree's."""
        raise NotImplementedError

    def _factor_logits(self, features: Tensor) -> Sequence[Tensor]:
        """``[B, names]`` for each factor, of a model that has a :meth:`_separable_prior` or a :meth:`_prior_tree`."""
        raise NotImplementedError

    def _pair_feasibilities(self) -> dict[tuple[int, int], Tensor]:
        """rho for each two factors i < j, of a model of three or more."""
        raise NotImplementedError

    def _is_seen(self, ids: Tensor) -> Tensor:
        return self.seen_mask[ids] if len(self.space.shape) == 2 else torch.isin(ids, self.seen_ids)

    def end_epoch(self) -> None:
        """Called after each epoch's steps, before validation."""

    def feasibility(self) -> Tensor | None:
        """rho ``[S, O]``, if the method has one."""
        return None

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """For the optimiser."""
        return [{"params": [weight for weight in self.parameters() if weight.requires_grad], "lr": lr}]

    def step_bytes(self, batch_size: int) -> tuple[int, str]:
        """An estimate of a training step's working memory, and the setting that lowers it."""
        return 16 * batch_size * len(self.seen_ids), "Lower batch_size."

    def seen_position(self, labels: Tensor) -> Tensor:
        """Ids of seen pairs -> their places in ``seen_ids``."""
        return torch.searchsorted(self.seen_ids, labels)

    def check_labels(self, labels: Tensor) -> None:
        """Refuse labels that are not seen pairs. On a GPU that would stall every step, so it is left to the caller."""
        if labels.dim() == 3:
            if not self._takes_any_labels:
                raise CocgeError(f"{type(self).__name__} takes no gaps or sets of names. Use the model cocge-prior.")
        elif labels.device.type == "cpu" and not (known := torch.isin(labels, self.space.seen_ids)).all():
            raise CocgeError(
                f"The training labels {listing(labels[~known].unique().tolist())} are not ids of seen pairs. "
                "Make labels with space.encode(pairs)."
            )
