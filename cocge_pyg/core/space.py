"""The label space: which states and objects exist, and which of their pairs are seen."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from cocge_pyg.errors import CocgeError, listing

Pair = tuple[str, str]

MAX_PAIRS = 2**31 - 1


class CompositionSpace:
    """S states, O objects, and the pairs of them that a graph holds.

    A pair's **id** is ``state * O + object``, its cell in the S x O grid. Labels, candidates and predictions are
    ids, so they mean the same in the open and in the closed world.

    Most programs build one with :meth:`from_pairs`.

    Args:
        states: The names of the states, each once.
        objects: The names of the objects, each once. A name may be both a state and an object.
        seen_ids: The ids of the pairs that training shows.
        unseen_ids: The ids of the other pairs that may occur. Without them the world is open: every pair may.

    Attributes:
        states, objects: The names, in the order that ids and feature rows follow. :meth:`from_pairs` sorts them.
        seen_ids: ``[K]``, the ids of the seen pairs in ascending order.
        is_open: Whether every pair of the grid may occur.

    >>> space = CompositionSpace.from_pairs([("ripe", "apple"), ("sliced", "pear")])
    >>> space.num_pairs, space.encode([("sliced", "apple")]).tolist(), space.decode([1])
    (4, [2], [('ripe', 'pear')])
    """

    def __init__(
        self, states: Sequence[str], objects: Sequence[str], seen_ids: Tensor, unseen_ids: Tensor | None = None
    ) -> None:
        self.states, self.objects = tuple(states), tuple(objects)
        if self.grid_size > MAX_PAIRS:
            raise CocgeError(
                f"{len(states):,} states x {len(objects):,} objects is more than {MAX_PAIRS:,} pairs. "
                "Merge rare labels."
            )
        for kind, names in ("state", self.states), ("object", self.objects):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise CocgeError(f"The {kind} {listing(map(repr, repeated))} is listed twice. Give each name once.")
        self.seen_ids = self._checked_ids("seen_ids", seen_ids).unique()
        self.is_open = unseen_ids is None
        self._listed = None
        if unseen_ids is not None:
            self._listed = torch.cat([self.seen_ids, self._checked_ids("unseen_ids", unseen_ids)]).unique()
        self._state_index = {name: index for index, name in enumerate(self.states)}
        self._object_index = {name: index for index, name in enumerate(self.objects)}

    @classmethod
    def from_pairs(cls, seen: Iterable[Pair], unseen: Iterable[Pair] | None = None) -> "CompositionSpace":
        """Build a space from ``(state, object)`` names. Repeats are ignored, and a pair in both lists is seen.

        Args:
            seen: The pairs that training shows. Their names become the states and the objects.
            unseen: The other pairs that may occur. Without them the world is open: every pair may.
        """
        seen_pairs = checked_pairs(seen)
        if not seen_pairs:
            raise CocgeError("There are no seen pairs. Give at least one (state, object) pair.")
        states, objects = sorted({s for s, _ in seen_pairs}), sorted({o for _, o in seen_pairs})
        names = cls(states, objects, torch.empty(0, dtype=torch.long))
        return cls(states, objects, names.encode(seen_pairs), None if unseen is None else names.encode(unseen))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of states and of objects, ``(S, O)``."""
        return len(self.states), len(self.objects)

    @property
    def grid_size(self) -> int:
        """``S * O``: the number of ids, whether or not the world allows their pairs."""
        return len(self.states) * len(self.objects)

    @property
    def num_primitives(self) -> int:
        """``S + O``: states and objects together are called primitives."""
        return len(self.states) + len(self.objects)

    @property
    def num_pairs(self) -> int:
        """P, the number of pairs that may occur: the whole grid, or the seen and the listed unseen ones."""
        return self.grid_size if self._listed is None else len(self._listed)

    @property
    def pair_ids(self) -> Tensor:
        """``[P]``, ascending: the graph's compositions, in the order of their nodes."""
        return torch.arange(self.grid_size) if self._listed is None else self._listed

    @property
    def seen_mask(self) -> Tensor:
        """A ``[S * O]`` bool mask that is true at the ids of the seen pairs."""
        return self.mask(self.seen_ids)

    def mask(self, ids: Tensor) -> Tensor:
        """A ``[S * O]`` bool mask that is true at the pair ids ``ids``, on their device."""
        return torch.zeros(self.grid_size, dtype=torch.bool, device=ids.device).index_fill_(0, ids, True)

    def encode(self, pairs: Iterable[Pair]) -> Tensor:
        """The ids ``[N]`` of ``pairs``, which are ``(state, object)`` names."""
        named = checked_pairs(pairs)
        for kind, names, known in (
            ("state", {s for s, _ in named}, self._state_index),
            ("object", {o for _, o in named}, self._object_index),
        ):
            if strangers := sorted(names - known.keys()):
                raise CocgeError(
                    f"No seen pair has the {kind} {listing(map(repr, strangers))}. "
                    f"Training must show every {kind}: add a seen pair with it, or remove its pairs."
                )
        ids = [self._state_index[s] * len(self.objects) + self._object_index[o] for s, o in named]
        return torch.tensor(ids, dtype=torch.long)

    def decode(self, ids: Tensor | Iterable[int]) -> list[Pair]:
        """The ``(state, object)`` names of the pair ids ``ids``."""
        numbers = ids.tolist() if isinstance(ids, Tensor) else list(ids)
        if strangers := [number for number in numbers if not 0 <= number < self.grid_size]:
            raise CocgeError(f"No pair has the id {listing(strangers)}. Ids run from 0 to {self.grid_size - 1}.")
        return [(self.states[n // len(self.objects)], self.objects[n % len(self.objects)]) for n in numbers]

    def factorize(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The indices into ``states`` and into ``objects`` of the pair ids ``ids``, each in the same shape."""
        return ids // len(self.objects), ids % len(self.objects)

    def to_dict(self) -> dict[str, Any]:
        """The space as plain lists, ready for JSON."""
        listed = None if self._listed is None else self._listed.tolist()
        return {"states": [*self.states], "objects": [*self.objects], "seen": self.seen_ids.tolist(), "pairs": listed}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "CompositionSpace":
        """Rebuild a space from the ``record`` that :meth:`to_dict` gave."""
        listed = None if record["pairs"] is None else torch.tensor(record["pairs"], dtype=torch.long)
        return cls(record["states"], record["objects"], torch.tensor(record["seen"], dtype=torch.long), listed)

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
        return hash((self.states, self.objects))

    def __repr__(self) -> str:
        return (
            f"CompositionSpace(states={len(self.states)}, objects={len(self.objects)}, seen={len(self.seen_ids)}, "
            f"pairs={self.num_pairs}, world={'open' if self.is_open else 'closed'!r})"
        )


def checked_pairs(pairs: Iterable[Pair]) -> list[Pair]:
    checked = []
    for pair in pairs:
        names = tuple(pair) if isinstance(pair, Iterable) and not isinstance(pair, str) else ()
        if len(names) != 2 or not all(isinstance(name, str) and name for name in names):
            raise CocgeError(f"{pair!r} is not a pair of names. Write it like ('sliced', 'apple').")
        checked.append((str(names[0]), str(names[1])))
    return checked
