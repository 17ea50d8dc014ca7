"""The label space: which states and objects exist, and which of their pairs are seen."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from cocge_pyg.errors import CocgeError, listing

# A name for each factor. With three or more, the docs call it a combination.
Pair = tuple[str, ...]

MAX_PAIRS = 2**31 - 1
_MAX_COMBINATIONS = 2**62


class CompositionSpace:
    """S states, O objects, and the pairs of them that a graph holds.

    A pair's **id** is ``state * O + object``, its cell in the S x O grid. Labels, candidates and predictions are
    ids, so they mean the same in the open and in the closed world.

    With ``further`` factors, a pair is a combination of one name from each, and its id goes on in the same way:
    ``(state * O + object) * T + third``. Only a model with ``takes_any_labels`` takes such a space.

    Most programs build one with :meth:`from_pairs`.

    Args:
        states: The names of the states, each once.
        objects: The names of the objects, each once. A name may be both a state and an object.
        seen_ids: The ids of the pairs that training shows.
        unseen_ids: The ids of the other pairs that may occur. Without them the world is open: every pair may.
        further: The names of each factor beyond the second.

    Attributes:
        states, objects: The names, in the order that ids and feature rows follow. :meth:`from_pairs` sorts them.
        names: The names of every factor, starting with ``states`` and ``objects``.
        seen_ids: ``[K]``, the ids of the seen pairs in ascending order.
        is_open: Whether every pair of the grid may occur.

    >>> space = CompositionSpace.from_pairs([("ripe", "apple"), ("sliced", "pear")])
    >>> space.num_pairs, space.encode([("sliced", "apple")]).tolist(), space.decode([1])
    (4, [2], [('ripe', 'pear')])
    """

    def __init__(
        self,
        states: Sequence[str],
        objects: Sequence[str],
        seen_ids: Tensor,
        unseen_ids: Tensor | None = None,
        *,
        further: Sequence[Sequence[str]] = (),
    ) -> None:
        self.names = tuple(tuple(names) for names in (states, objects, *further))
        self.states, self.objects = self.names[:2]
        if self.grid_size > (most := _MAX_COMBINATIONS if further else MAX_PAIRS):
            raise CocgeError(f"{describe_grid(self)} is more than {most:,} pairs. Merge rare labels.")
        for kind, names in zip(factor_names(len(self.names)), self.names, strict=True):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise CocgeError(f"The {kind} {listing(map(repr, repeated))} is listed twice. Give each name once.")
        self.seen_ids = self._checked_ids("seen_ids", seen_ids).unique()
        self.is_open = unseen_ids is None
        self._listed = None
        if unseen_ids is not None:
            self._listed = torch.cat([self.seen_ids, self._checked_ids("unseen_ids", unseen_ids)]).unique()
        self._places = [{name: index for index, name in enumerate(names)} for names in self.names]

    @classmethod
    def from_pairs(cls, seen: Iterable[Pair], unseen: Iterable[Pair] | None = None) -> "CompositionSpace":
        """Build a space from ``(state, object)`` names. Repeats are ignored, and a pair in both lists is seen.

        Longer tuples give a space of more factors.

        Args:
            seen: The pairs that training shows. Their names become the states and the objects.
            unseen: The other pairs that may occur. Without them the world is open: every pair may.
        """
        seen_pairs = checked_pairs(seen)
        if not seen_pairs:
            raise CocgeError("There are no seen pairs. Give at least one (state, object) pair.")
        return space_of([sorted(set(names)) for names in zip(*seen_pairs, strict=True)], seen_pairs, unseen)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of names of each factor, ``(S, O)``."""
        return tuple(map(len, self.names))

    @property
    def grid_size(self) -> int:
        """``S * O``: the number of ids, whether or not the world allows their pairs."""
        return math.prod(self.shape)

    @property
    def num_primitives(self) -> int:
        """``S + O``: states and objects together are called primitives."""
        return sum(self.shape)

    @property
    def num_pairs(self) -> int:
        """P, the number of pairs that may occur: the whole grid, or the seen and the listed unseen ones."""
        return self.grid_size if self._listed is None else len(self._listed)

    @property
    def pair_ids(self) -> Tensor:
        """``[P]``, ascending: the graph's compositions, in the order of their nodes."""
        return torch.arange(self._formable_size()) if self._listed is None else self._listed

    @property
    def seen_mask(self) -> Tensor:
        """A ``[S * O]`` bool mask that is true at the ids of the seen pairs."""
        return self.mask(self.seen_ids)

    def mask(self, ids: Tensor) -> Tensor:
        """A ``[S * O]`` bool mask that is true at the pair ids ``ids``, on their device."""
        return torch.zeros(self._formable_size(), dtype=torch.bool, device=ids.device).index_fill_(0, ids, True)

    def is_seen(self, ids: Tensor) -> Tensor:
        """Whether training shows each of the pairs ``ids``. Unlike ``seen_mask``, this forms no grid."""
        return contains(self.seen_ids, ids)

    def cells(self, names: Sequence[int | None]) -> Tensor:
        """The ascending ids of all pairs with these ``names``: an index for each factor, or ``None`` for any."""
        sides = [
            range(size) if name is None else range(name, name + 1) for name, size in zip(names, self.shape, strict=True)
        ]
        self._formable_size(math.prod(map(len, sides)))
        grids = torch.meshgrid([torch.arange(side.start, side.stop) for side in sides], indexing="ij")
        return self.combine(grids).flatten()

    def encode(self, pairs: Iterable[Pair]) -> Tensor:
        """The ids ``[N]`` of ``pairs``, which are ``(state, object)`` names."""
        named = checked_pairs(pairs, len(self.names))
        return self.combine([self.indices(side, [pair[side] for pair in named]) for side in range(len(self.names))])

    def decode(self, ids: Tensor | Iterable[int]) -> list[Pair]:
        """The ``(state, object)`` names of the pair ids ``ids``."""
        numbers, shape = ids.tolist() if isinstance(ids, Tensor) else list(ids), self.shape
        if strangers := [number for number in numbers if not 0 <= number < math.prod(shape)]:
            raise CocgeError(f"No pair has the id {listing(strangers)}. Ids run from 0 to {self.grid_size - 1}.")
        sides = [(names, math.prod(shape[side + 1 :])) for side, names in enumerate(self.names)]
        return [tuple(names[number // stride % len(names)] for names, stride in sides) for number in numbers]

    def factorize(self, ids: Tensor) -> tuple[Tensor, ...]:
        """The indices into ``states`` and into ``objects`` of the pair ids ``ids``, each in the same shape."""
        later = []
        for names in self.names[:0:-1]:
            later.append(ids % len(names))
            ids = ids // len(names)
        return ids, *later[::-1]

    def to_dict(self) -> dict[str, Any]:
        """The space as plain lists, ready for JSON."""
        listed = None if self._listed is None else self._listed.tolist()
        record = {"states": [*self.states], "objects": [*self.objects], "seen": self.seen_ids.tolist(), "pairs": listed}
        return record | ({"further": further} if (further := [*map(list, self.names[2:])]) else {})

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "CompositionSpace":
        """Rebuild a space from the ``record`` that :meth:`to_dict` gave."""
        listed = None if record["pairs"] is None else torch.tensor(record["pairs"], dtype=torch.long)
        seen = torch.tensor(record["seen"], dtype=torch.long)
        return cls(record["states"], record["objects"], seen, listed, further=record.get("further", ()))

    def indices(self, side: int, names: Sequence[str]) -> Tensor:
        """The places ``[N]`` of ``names`` among those of the factor ``side``."""
        kind, places = factor_names(len(self.names))[side], self._places[side]
        if strangers := sorted(set(names) - places.keys()):
            raise CocgeError(
                f"No seen pair has the {kind} {listing(map(repr, strangers))}. "
                f"Training must show every {kind}: add a seen pair with it, or remove its pairs."
            )
        return torch.tensor([places[name] for name in names], dtype=torch.long)

    def combine(self, indices: Sequence[Tensor]) -> Tensor:
        """The inverse of :meth:`factorize`."""
        ids = indices[0]
        for names, index in zip(self.names[1:], indices[1:], strict=True):
            ids = ids * len(names) + index
        return ids

    def between(self, first: int, second: int) -> "CompositionSpace":
        """The space of only these two factors. A pair is seen there if any seen combination has it."""
        if (first, second, len(self.names)) == (0, 1, 2):
            return self
        seen = self.factorize(self.seen_ids)
        return CompositionSpace(self.names[first], self.names[second], seen[first] * self.shape[second] + seen[second])

    def _formable_size(self, part: int | None = None) -> int:
        if (part or self.grid_size) > MAX_PAIRS:
            raise CocgeError(f"A grid of {describe_grid(self)} cannot be formed. Use evaluate_model or a Predictor.")
        return self.grid_size

    def _checked_ids(self, name: str, ids: Tensor) -> Tensor:
        ids = torch.as_tensor(ids)
        if ids.numel() and (ids.is_floating_point() or ids.dtype == torch.bool):
            raise CocgeError(f"{name} is {ids.dtype}. Give integer ids, state * len(objects) + object.")
        ids = ids.flatten().long()
        if len(strangers := ids[(ids < 0) | (ids >= self.grid_size)]):
            raise CocgeError(
                f"{name} holds {listing(strangers.unique().tolist())}. Ids run from 0 to {self.grid_size - 1}."
            )
        return ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CompositionSpace) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.names)

    def __repr__(self) -> str:
        further = f"further={self.shape[2:]}, " if self.shape[2:] else ""
        return (
            f"CompositionSpace(states={len(self.states)}, objects={len(self.objects)}, {further}"
            f"seen={len(self.seen_ids)}, pairs={self.num_pairs}, world={'open' if self.is_open else 'closed'!r})"
        )


def contains(ascending: Tensor, ids: Tensor) -> Tensor:
    """As ``torch.isin(ids, ascending)``, without sorting anything."""
    if len(ascending := ascending.to(ids.device)) == 0:
        return torch.zeros_like(ids, dtype=torch.bool)
    return ascending[torch.searchsorted(ascending, ids.contiguous()).clamp_(max=len(ascending) - 1)] == ids


def space_of(names: Sequence[Sequence[str]], seen: Iterable[Pair], unseen: Iterable[Pair] | None) -> CompositionSpace:
    """With these ``names`` for each factor, whether or not a seen pair has them."""
    empty = CompositionSpace(names[0], names[1], torch.empty(0, dtype=torch.long), further=names[2:])
    listed = None if unseen is None else empty.encode(unseen)
    return CompositionSpace(names[0], names[1], empty.encode(seen), listed, further=names[2:])


def factor_names(count: int) -> tuple[str, ...]:
    """What the factors are called where the user has not named them."""
    return "state", "object", *(f"factor {number}" for number in range(3, count + 1))


def describe_grid(space: CompositionSpace) -> str:
    return " x ".join(
        [f"{space.shape[0]:,} states", f"{space.shape[1]:,} objects", *map("{:,}".format, space.shape[2:])]
    )


def require_two_factors(space: CompositionSpace, what: str, cure: str = "Leave it out, or use two factors.") -> None:
    if len(space.shape) > 2:
        raise CocgeError(f"{what} takes two factors, and there are {len(space.shape)}. {cure}")


def checked_pairs(pairs: Iterable[Sequence[str]], length: int | None = None, *, gaps: bool = False) -> list[Pair]:
    """All must have ``length`` names, by default as many as the first. With ``gaps``, a name may be empty."""
    checked = []
    for pair in pairs:
        names = tuple(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else ()
        length = length or max(2, len(names))
        if len(names) != length or not all(isinstance(name, str) and (name or gaps) for name in names):
            wanted = (
                "a pair of names. Write it like ('sliced', 'apple')"
                if length == 2
                else f"{length} names. Give one for each factor"
            )
            raise CocgeError(f"{pair!r} is not {wanted}.")
        checked.append(tuple(map(str, names)))
    return checked
