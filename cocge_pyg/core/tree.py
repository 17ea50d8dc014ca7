"""Sums and maxima over all combinations of several factors, by passing messages along a tree of pair terms."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from cocge_pyg.core.separable import GridSoftmax


class Link(NamedTuple):
    """Two factors, and a ``term [parent's names, child's names]`` of the score."""

    parent: int
    child: int
    term: Tensor


class PriorTree:
    """A combination's score is the sum of its names' logits and of the links' terms. The grid is never formed.

    ``logits`` are ``[B, names]`` for each factor, and -inf rules a name out.

    Args:
        links: ``(parent, child, term)`` for each factor but 0, which is the root. A link comes after the one that leads
            to its parent. With two factors it is ``[(0, 1, prior)]``, where ``prior`` is ``[S, O]``.
    """

    def __init__(self, links: Sequence[tuple[int, int, Tensor]]) -> None:
        self.links = [Link(*link) for link in links]

    @classmethod
    def of(cls, joints: Mapping[tuple[int, int], Tensor], edges: Sequence[Sequence[int]]) -> "PriorTree":
        """The distribution along ``edges`` that the log probabilities ``joints[i, j]``, for i < j, give."""
        links = list[Link]()
        for parent, child in edges:
            joint = joints[parent, child] if parent < child else joints[child, parent].T
            links.append(Link(parent, child, joint.log_softmax(dim=1) if links else joint))
        return cls(links)

    def scaled(self, factor: float, dtype: torch.dtype | None = None) -> "PriorTree":
        return PriorTree([link._replace(term=link.term.to(dtype=dtype) * factor) for link in self.links])

    def scores(self, logits: Sequence[Tensor], names: Sequence[Tensor]) -> Tensor:
        """The definition: ``[B, T]`` for the combinations whose ``names`` are ``[B, T]`` or ``[T]`` for each factor."""
        parts = [own.gather(1, index.expand(own.shape[0], -1)) for own, index in zip(logits, names, strict=True)]
        parts += [link.term[names[link.parent], names[link.child]] for link in self.links]
        return sum(parts[1:], parts[0])

    def log_total(self, logits: Sequence[Tensor]) -> Tensor:
        """``[B]``, the log-sum-exp of all scores. Gradients flow through it."""
        return self._upwards(logits)[0][0].logsumexp(dim=1)

    def log_marginals(self, logits: Sequence[Tensor]) -> list[Tensor]:
        """For each factor ``[B, names]``, the log-sum-exp of the scores of each name's combinations."""
        sums, messages = self._upwards(logits)
        for link, down in zip(self.links, self._downward, strict=True):
            sums[link.child] = sums[link.child] + down.log_rows(sums[link.parent] - messages[link.child])
        return sums

    def best(self, logits: Sequence[Tensor], count: int) -> list[Tensor]:
        """For each factor, its names ``[B, count]`` in the best combinations; fewer if the grid is smaller.

        It is a beam search, which is exact because it knows the best completion of every partial combination.
        """
        peaks, messages = list(logits), {}
        for parent, child, term in reversed(self.links):
            messages[child] = (peaks[child][:, None] + term).amax(dim=2)
            peaks[parent] = peaks[parent] + messages[child]
        names = {}
        values, names[0] = peaks[0].topk(min(count, peaks[0].shape[1]), dim=1)
        for parent, child, term in self.links:
            without = values - messages[child].gather(1, names[parent])
            wider = (without[..., None] + term[names[parent]] + peaks[child][:, None]).flatten(1)
            values, places = wider.topk(min(count, wider.shape[1]), dim=1)
            names = {side: index.gather(1, places // term.shape[1]) for side, index in names.items()}
            names[child] = places % term.shape[1]
        return [names[side] for side in range(len(logits))]

    def _upwards(self, logits: Sequence[Tensor]) -> tuple[list[Tensor], dict[int, Tensor]]:
        """Each factor's logits with all that lies below it, and what each child has sent to its parent."""
        sums, messages = list(logits), {}
        for link, up in zip(self.links[::-1], self._upward[::-1], strict=True):
            messages[link.child] = up.log_rows(sums[link.child])
            sums[link.parent] = sums[link.parent] + messages[link.child]
        return sums, messages

    @cached_property
    def _upward(self) -> list[GridSoftmax]:
        return [GridSoftmax(link.term) for link in self.links]

    @cached_property
    def _downward(self) -> list[GridSoftmax]:
        return [GridSoftmax(link.term.T) for link in self.links]


def strongest_tree(strengths: Mapping[tuple[int, int], float]) -> list[tuple[int, int]]:
    """The edges ``(parent, child)`` of the spanning tree with the greatest ``strengths[i, j]``, for i < j."""
    reached, edges = {0}, []
    while crossing := [pair for pair in strengths if (pair[0] in reached) != (pair[1] in reached)]:
        first, second = max(crossing, key=strengths.__getitem__)
        edges.append((first, second) if first in reached else (second, first))
        reached |= {first, second}
    return edges
