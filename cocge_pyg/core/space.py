"""The label space: which states and objects exist, and which of their pairs are seen."""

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

    Attributes:
        states, objects: Sorted names. One name may be in both.
        seen_ids: ``[K]``, ascending.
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
        self.seen_ids = seen_ids.unique()
        self.is_open = unseen_ids is None
        self._listed = None if unseen_ids is None else torch.cat([seen_ids, unseen_ids]).unique()
        self._state_index = {name: index for index, name in enumerate(self.states)}
        self._object_index = {name: index for index, name in enumerate(self.objects)}

    @classmethod
    def from_pairs(cls, seen: Iterable[Pair], unseen: Iterable[Pair] | None = None) -> "CompositionSpace":
        """Build a space from ``(state, object)`` names. Without ``unseen`` the world is open.

        Repeats are ignored, and a pair in both lists is seen.
        """
        seen_pairs = checked_pairs(seen)
        if not seen_pairs:
            raise CocgeError("There are no seen pairs. Give at least one (state, object) pair.")
        states, objects = sorted({s for s, _ in seen_pairs}), sorted({o for _, o in seen_pairs})
        names = cls(states, objects, torch.empty(0, dtype=torch.long))
        return cls(states, objects, names.encode(seen_pairs), None if unseen is None else names.encode(unseen))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.objects)

    @property
    def grid_size(self) -> int:
        return len(self.states) * len(self.objects)

    @property
    def num_primitives(self) -> int:
        return len(self.states) + len(self.objects)

    @property
    def num_pairs(self) -> int:
        return self.grid_size if self._listed is None else len(self._listed)

    @property
    def pair_ids(self) -> Tensor:
        """``[P]``, ascending: the graph's compositions, in the order of their nodes."""
        return torch.arange(self.grid_size) if self._listed is None else self._listed

    @property
    def seen_mask(self) -> Tensor:
        """``[S * O]`` bool, by id."""
        return self.mask(self.seen_ids)

    def mask(self, ids: Tensor) -> Tensor:
        """``[S * O]`` bool, true at ``ids``."""
        return torch.zeros(self.grid_size, dtype=torch.bool, device=ids.device).index_fill_(0, ids, True)

    def encode(self, pairs: Iterable[Pair]) -> Tensor:
        """Names -> ids ``[N]``."""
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
        """Ids -> names."""
        numbers = ids.tolist() if isinstance(ids, Tensor) else list(ids)
        if strangers := [number for number in numbers if not 0 <= number < self.grid_size]:
            raise CocgeError(f"No pair has the id {listing(strangers)}. Ids run from 0 to {self.grid_size - 1}.")
        return [(self.states[n // len(self.objects)], self.objects[n % len(self.objects)]) for n in numbers]

    def factorize(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Ids -> (state indices, object indices), each of the same shape."""
        return ids // len(self.objects), ids % len(self.objects)

    def to_dict(self) -> dict[str, Any]:
        listed = None if self._listed is None else self._listed.tolist()
        return {"states": [*self.states], "objects": [*self.objects], "seen": self.seen_ids.tolist(), "pairs": listed}

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "CompositionSpace":
        listed = None if record["pairs"] is None else torch.tensor(record["pairs"], dtype=torch.long)
        return cls(record["states"], record["objects"], torch.tensor(record["seen"], dtype=torch.long), listed)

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
