"""The pairs that compete for a sample, in a form that stays small on any grid."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from cocge_pyg.core.space import CompositionSpace, contains
from cocge_pyg.errors import CocgeError

T = TypeVar("T")

# For each factor, the index of a name that is known, or None.
Given = Sequence[int | None]


class Candidates:
    """Either the ``listed`` pairs, or all pairs that have the ``given`` names but for the ``excluded`` ones.

    Args:
        space: The names and the seen pairs.
        listed, excluded: Pair ids.
        given: For each factor, the index of a name that every candidate has, or ``None``.
    """

    def __init__(
        self, space: CompositionSpace, listed: Tensor | None = None, excluded: Tensor | None = None, given: Given = ()
    ) -> None:
        self.space, self.given = space, [(side, name) for side, name in enumerate(given) if name is not None]
        self._given = given or [None] * len(space.shape)
        self.excluded = self._with_given(space.seen_ids[:0] if excluded is None else excluded)
        self.listed = None if listed is None else self._with_given(listed)
        if self.listed is not None:
            self.listed, self.excluded = self.listed[~contains(self.excluded, self.listed)], self.excluded[:0]
        self._prepared: tuple[object, Any] | None = None

    @classmethod
    def of(cls, space: CompositionSpace, mask: Tensor | None = None) -> "Candidates":
        """Those of a bool ``mask`` over all ids; by default the space's own pairs."""
        if mask is None:
            return cls(space, None if space.is_open else space.pair_ids)
        if mask.dtype != torch.bool or mask.numel() != space.grid_size:
            raise CocgeError(
                f"candidates is {mask.dtype} of shape {tuple(mask.shape)}. Give one boolean for each "
                f"of the {space.grid_size:,} pairs, such as space.mask(space.encode(pairs))."
            )
        if 2 * int((mask := mask.flatten().cpu()).count_nonzero()) < len(mask):
            return cls(space, mask.nonzero()[:, 0])
        return cls(space, None, (~mask).nonzero()[:, 0])

    def without(self, ids: Tensor) -> "Candidates":
        """Less the pairs ``ids``."""
        return Candidates(self.space, self.listed, torch.cat([self.excluded, ids.cpu()]), self._given)

    def with_names(self, given: Given) -> "Candidates":
        """Only those that have the ``given`` names."""
        return Candidates(self.space, self.listed, self.excluded, given) if given else self

    @cached_property
    def count(self) -> int:
        """How many there are."""
        if self.listed is not None:
            return len(self.listed)
        free = (size for size, name in zip(self.space.shape, self._given, strict=True) if name is None)
        return math.prod(free) - len(self.excluded)

    def has(self, ids: Tensor) -> Tensor:
        """Whether each of the pairs ``ids`` competes."""
        found = ~contains(self.excluded, ids) if self.listed is None else contains(self.listed, ids)
        return found & self._has_given(ids)

    def ids(self) -> Tensor:
        """All of them, ascending."""
        if self.listed is not None:
            return self.listed
        cells = self.space.cells(self._given)
        return cells[~contains(self.excluded, cells)] if len(self.excluded) else cells

    def mask(self) -> Tensor:
        """A bool mask over all ids."""
        return (
            ~self.space.mask(self.excluded) if self.listed is None and not self.given else self.space.mask(self.ids())
        )

    @cached_property
    def seen(self) -> Tensor:
        """The ascending ids of the seen ones."""
        ids: Tensor = self.space.seen_ids
        return ids[self.has(ids)]

    @cached_property
    def unseen(self) -> Tensor:
        """The ascending ids of the others. They take 8 bytes each."""
        ids = self.ids()
        return ids[~self.space.is_seen(ids)]

    def prepared(self, source: object, make: Callable[[], T]) -> T:
        """What ``make()`` derives from these candidates and a ``source``, kept until another source is given."""
        if self._prepared is None or self._prepared[0] is not source:
            self._prepared = None  # Frees the old one first.
            self._prepared = source, make()
        value: T = self._prepared[1]
        return value

    def _with_given(self, ids: Tensor) -> Tensor:
        kept: Tensor = ids[self._has_given(ids)].cpu().unique()
        return kept

    def _has_given(self, ids: Tensor) -> Tensor:
        names, found = self.space.factorize(ids) if self.given else (), torch.ones_like(ids, dtype=torch.bool)
        for side, name in self.given:
            found &= names[side] == name
        return found
