"""What a user knows about the pairs, and the training data does not say."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations

import torch
from torch import Tensor

from cocge_pyg.core.space import CompositionSpace, checked_pairs, factor_names, require_two_factors
from cocge_pyg.errors import CocgeError, listing, unknown

ANY = "*"
_MOST_RULED_OUT = 2**24


@dataclass(frozen=True, kw_only=True)
class Knowledge:
    """Relations, a prior and impossible pairs, all by name.

    Attributes:
        related_states, related_objects: Groups, such as the children of a node in a taxonomy. In the graph, each
            member of a group also receives from the others, at weight 1.
        prior: ``{state: {object: rho}}``, from -1 to 1. For those unseen pairs it replaces the learnt feasibility,
            or a share ``prior_weight`` of it.
        impossible: Pairs that get the feasibility -1 and are never predicted. With more factors each has a name for
            every factor, and ``*`` stands for any.
        vocabulary: Rows of a name or ``*`` for each factor, and then the number of times that they occur together.
    """

    related_states: Sequence[Sequence[str]] = ()
    related_objects: Sequence[Sequence[str]] = ()
    prior: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    prior_weight: float = 1.0
    impossible: Sequence[Sequence[str]] = ()
    vocabulary: Sequence[Sequence[str]] = ()

    def check(self, space: CompositionSpace) -> None:
        """Refuse names and values that do not fit the space."""
        self.edges(space)
        self.ruled_out(space)
        if self.prior:
            require_two_factors(space, "The setting prior")
            self.adjust(space, torch.zeros(space.shape))

    def between(self, first: int, second: int) -> "Knowledge":
        """What it says of the pairs of the factors ``first < second``, whatever the other names are."""
        others = [[name for side, name in enumerate(rule) if side not in (first, second)] for rule in self.impossible]
        rules = [(r[first], r[second]) for r, rest in zip(self.impossible, others, strict=True) if set(rest) <= {ANY}]
        return replace(self, impossible=rules)

    def edges(self, space: CompositionSpace) -> Tensor:
        """``[2, E]``, between the graph's nodes."""
        found: set[tuple[int, ...]] = set()
        for kind, groups, names, first in (
            ("state", self.related_states, space.states, 0),
            ("object", self.related_objects, space.objects, len(space.states)),
        ):
            nodes = {name: first + index for index, name in enumerate(names)}
            for group in groups:
                if isinstance(group, str) or len(group) < 2:
                    raise CocgeError(f"related_{kind}s has the group {group!r}. Give lists of two or more names.")
                for stranger in sorted(set(group) - nodes.keys()):
                    raise CocgeError(unknown(f"{kind} in related_{kind}s", stranger, names))
                found.update(permutations({nodes[name] for name in group}, 2))
        return torch.tensor(sorted(found), dtype=torch.long).view(-1, 2).T

    def ruled_out(self, space: CompositionSpace) -> Tensor:
        """The ids of the impossible pairs."""
        rules = _indices(space, self.impossible, "impossible", ANY)
        sizes = (
            math.prod(size for size, name in zip(space.shape, rule, strict=True) if name is None) for rule in rules
        )
        if (count := sum(sizes)) > _MOST_RULED_OUT:
            raise CocgeError(f"impossible covers {count:,} combinations, of at most {_MOST_RULED_OUT:,}. Name fewer.")
        whole = torch.tensor([rule for rule in rules if None not in rule], dtype=torch.long).view(-1, len(space.shape))
        ids = torch.cat([space.combine(whole.T.unbind()), *(space.cells(rule) for rule in rules if None in rule)])
        if shown := space.decode(ids[space.is_seen(ids)].unique()):
            raise CocgeError(
                f"The labels include {listing(map(' '.join, shown))}, which is listed as impossible. Correct either."
            )
        return ids

    def named(self, space: CompositionSpace) -> Tensor:
        """``[rows, factors]``: the vocabulary's names as indices, and -1 for none. Letter case does not matter."""
        places = [{name.casefold(): index for index, name in enumerate(names)} for names in space.names]
        rows = [
            [at.get(name.casefold(), -1) for at, name in zip(places, row[:-1], strict=True)] for row in self.vocabulary
        ]
        return torch.tensor(rows, dtype=torch.long).view(-1, len(places))

    def listed(self, space: CompositionSpace) -> tuple[Tensor, Tensor]:
        """The ids of the vocabulary's combinations that occur, and their counts."""
        names, counts = self.named(space), torch.tensor([float(row[-1]) for row in self.vocabulary])
        occurs = (names >= 0).all(dim=1) & (counts > 0)
        return space.combine(names[occurs].unbind(dim=1)), counts[occurs]

    def possible(self, space: CompositionSpace) -> Tensor:
        """``[S * O]`` bool, false at the impossible pairs."""
        return ~space.mask(self.ruled_out(space))

    def adjust(self, space: CompositionSpace, rho: Tensor) -> Tensor:
        """rho ``[S, O]`` with the prior and the impossible pairs. Seen pairs keep their value."""
        given = {(state, object_): value for state, row in self.prior.items() for object_, value in row.items()}
        if not all(-1 <= value <= 1 for value in given.values()) or not 0 <= self.prior_weight <= 1:
            raise CocgeError("The prior is out of range. Give values from -1 to 1, and a prior_weight from 0 to 1.")
        _indices(space, list(given), "prior")
        ids, flat = space.encode(given).to(rho.device), rho.flatten()
        mixed = flat.index_copy(0, ids, flat[ids].lerp(flat.new_tensor(list(given.values())), self.prior_weight))
        mixed = torch.where(space.seen_mask.to(rho.device), flat, mixed)
        return mixed.masked_fill(~self.possible(space).to(rho.device), -1).view(rho.shape)


def _indices(
    space: CompositionSpace, pairs: Sequence[Sequence[str]], setting: str, wildcard: str | None = None
) -> list[tuple[int | None, ...]]:
    places = [{name: index for index, name in enumerate(names)} for names in space.names]
    try:
        named = checked_pairs(pairs, len(places))
        for side, kind in enumerate(factor_names(len(places))):
            for stranger in sorted({pair[side] for pair in named if pair[side] != wildcard} - places[side].keys()):
                raise CocgeError(unknown(kind, stranger, space.names[side]))
    except CocgeError as error:
        raise CocgeError(f"In {setting}: {error}") from error
    return [tuple(known.get(name) for known, name in zip(places, pair, strict=True)) for pair in named]
