"""What the trainer and the evaluator ask of a model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from cocge_pyg.core.knowledge import Knowledge
from cocge_pyg.core.label_sets import are_plain
from cocge_pyg.core.scores import Scorer, Scores
from cocge_pyg.core.space import CompositionSpace, require_two_factors
from cocge_pyg.errors import CocgeError, listing
from cocge_pyg.nn.derived import DerivingModule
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
        seen_ids: The space's, on the model's device.
        takes_any_labels: Set it in a class that takes three or more factors, gaps and several true names. The rows of
            further factors then follow those of ``object_features``.
        primitive_tensors: For a model that can take new names without training: the entries of its state dict
            that have a row for each ``state``, ``object``, ``factor 3`` and so on, or a cell for each ``pair``, or
            for each ``state x factor 3`` and the like. A new name's row of a ``state classifier`` and the like is
            mixed from those of names with like words.
    """

    primitive_tensors: Mapping[str, str] | None = None
    takes_any_labels: ClassVar[bool] = False
    # Whether a new name's classifier is stretched to the usual length. As a mix of others it is too short to win.
    stretches_new_classifiers: ClassVar[bool] = False
    seen_ids: Tensor

    def __init__(self, space: CompositionSpace) -> None:
        super().__init__()
        self.space = space
        self.execution = Execution()
        self.register_constant("seen_ids", space.seen_ids.clone())
        if not self.takes_any_labels:
            require_two_factors(space, type(self).__name__, "Use the model cocge-prior.")
        self.knowledge = Knowledge()

    @property
    def seen_mask(self) -> Tensor:
        """The space's, on the model's device."""
        return self.derived("seen_mask", lambda: self.space.mask(self.seen_ids))

    @property
    def possible(self) -> Tensor:
        """``[S * O]`` bool, false for the pairs that are known to be impossible."""
        return self.knowledge.possible(self.space).to(self.seen_ids.device)

    def set_knowledge(self, knowledge: Knowledge) -> None:
        """Call it before training. A model that cannot use the edges or the prior refuses them."""
        if knowledge.edges(self.space).numel() and not self.takes_edges():
            raise CocgeError(f"{type(self).__name__} has no graph for related names. Leave them out, or train cocge.")
        if knowledge.prior and not self.takes_prior():
            raise CocgeError(
                "This model learns no feasibility from -1 to 1. Leave out the prior, or train cocge in the open world."
            )
        knowledge.check(self.space)  # A bad prior shows now, not after an epoch.
        self.knowledge = knowledge

    def takes_edges(self) -> bool:
        """Whether it uses related names."""
        return False

    def takes_prior(self) -> bool:
        """Whether it uses a prior."""
        return False

    def observe(self, features: Tensor | None, labels: Tensor) -> None:
        """Called before training, also a resumed one, with all its ``labels [N]`` and any frozen ``features``."""

    def condensed(self, features: Tensor) -> Tensor:
        """Frozen ``features [N, F]`` in a form that :meth:`loss` also takes, and that spares each step some work."""
        return features

    @abstractmethod
    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """The batch's mean loss. Shapes: ``[B, F]``, ids of seen pairs ``[B]`` -> scalar."""

    @abstractmethod
    def scorer(self, features: Tensor) -> Scorer:
        """Do the work that all pairs share, and return a map from pair ids ``[T]`` to scores ``[B, T]``.

        If that map is a :class:`SeparableScores`, or another subclass of :class:`Scores`, its own searches are used.
        """

    def forward(self, features: Tensor, ids: Tensor | None = None) -> Tensor:
        """Scores ``[B, P]`` of the pairs ``ids``, by default ``space.pair_ids``. Large spaces want :meth:`scorer`."""
        return self.scorer(features)((self.space.pair_ids if ids is None else ids).to(features.device))

    def scores(self, features: Tensor) -> Scores:
        """What :meth:`scorer` gives for ``features [B, F]``, as an object that knows its best pairs and its totals."""
        scorer = self.scorer(features := features.to(self.seen_ids.device))
        scores = scorer if isinstance(scorer, Scores) else Scores(self.space, scorer, features)
        scores.team = self.execution.team
        return scores

    def end_epoch(self) -> None:
        """Called after each epoch's steps, before validation."""

    def feasibility(self) -> Tensor | None:
        """rho ``[S, O]``, if the method has one."""
        return None

    def feasibility_between(self, first: int, second: int) -> Tensor | None:
        """rho for the pairs of the factors ``first < second``, if the method has one."""
        return self.feasibility() if (first, second) == (0, 1) else None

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
        if not are_plain(labels):
            if not self.takes_any_labels:
                raise CocgeError(f"{type(self).__name__} takes no gaps or sets of names. Use the model cocge-prior.")
        elif labels.device.type == "cpu" and not (known := torch.isin(labels, self.space.seen_ids)).all():
            raise CocgeError(
                f"The training labels {listing(labels[~known].unique().tolist())} are not ids of seen pairs. "
                "Make labels with space.encode(pairs)."
            )
