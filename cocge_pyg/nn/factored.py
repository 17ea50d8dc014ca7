"""The ``GCNConv`` stack's output, computed from the S + O primitives alone.

A composition receives itself, its state and its object at weight 1, and its input is their mean. So its hidden
vector is ``relu(a_s + b_o)`` and its output is ``M u``, with ``u = [relu(a_s + b_o) + h_s + h_o, 1]``.
Another weight for the state and the object leaves that hidden vector as it is, and changes only the output's mean.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from cocge_pyg.nn.dropout import dropout
from cocge_pyg.nn.gcn import GCNEncoder

MIN_SQUARED_NORM = 1e-24  # F.normalize's floor, squared
_CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class PairWeights:
    """``[S, O]`` each: what a primitive receives from its partner, and from their composition; 0 outside the graph."""

    partner: Tensor
    composition: Tensor


class PrimitiveMean:
    """Layer 1's weighted mean at the primitives, as one ``[S, O]`` matrix and two vectors a side."""

    def __init__(self, weights: PairWeights) -> None:
        self.weights = weights
        self.cross = weights.partner + weights.composition / 2
        self.own = [1 + weights.composition.sum(dim, keepdim=True).view(-1, 1) / 2 for dim in (1, 0)]
        self.total = [1 + (weights.partner + weights.composition).sum(dim).view(-1, 1) for dim in (1, 0)]

    def __call__(self, states: Tensor, objects: Tensor) -> Tensor:
        """``[S, F]``, ``[O, F]`` -> ``[S + O, F]``."""
        return torch.cat([
            torch.addmm(states * self.own[0], self.cross, objects) / self.total[0],
            torch.addmm(objects * self.own[1], self.cross.T, states) / self.total[1],
        ])  # fmt: skip


@dataclass(frozen=True)
class Factors:
    """All that the compositions' embeddings depend on.

    Shapes: ``a``, ``h_states`` ``[S, H]``; ``b``, ``h_objects`` ``[O, H]``; ``weight [D, H]``; ``bias [D]``.
    ``receives [S, O]`` is the weight with which a composition receives its state and its object, unless that is 1.
    """

    a: Tensor
    b: Tensor
    h_states: Tensor
    h_objects: Tensor
    weight: Tensor
    bias: Tensor
    receives: Tensor | None = None

    @classmethod
    def of(
        cls, encoder: GCNEncoder, states: Tensor, objects: Tensor, mean: PrimitiveMean, receives: Tensor | None = None
    ) -> "Factors":
        """From the primitives' inputs ``[S, F]`` and ``[O, F]``, after any dropout."""
        sizes = [len(states), len(objects)]
        inputs = torch.cat([states, objects, mean(states, objects)])  # One product reads a wide layer's weights once.
        own, received = F.linear(inputs, encoder.conv1.lin.weight, encoder.conv1.bias).chunk(2)
        a, b = (own / 2).split(sizes)
        h_states, h_objects = dropout(received.relu(), encoder.hidden_dropout, encoder.training).split(sizes)
        return cls(a, b, h_states, h_objects, encoder.conv2.lin.weight, encoder.conv2.bias, receives)

    @property
    def prefers_gram(self) -> bool:
        """Whether ``|z|^2 = u'Gu``, with ``G = M'M``, is cheaper than forming ``z``."""
        outputs, hidden = self.weight.shape
        return hidden < 1.5 * outputs

    def augmented(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """``a, b, h_states, h_objects, M`` with the column that carries the bias, so that ``z = M u``.

        Zeros fill the width up to a multiple of 8, which matrix kernels run faster on.
        """
        assert self.receives is None
        extra = 8 - self.a.shape[1] % 8
        a, b, h_objects = (F.pad(part, (0, extra)) for part in (self.a, self.b, self.h_objects))
        matrix = F.pad(torch.cat([self.weight / 3, self.bias[:, None]], dim=1), (0, extra - 1))
        return a, b, F.pad(self.h_states, (0, extra), value=1), h_objects, matrix

    def embed_pairs(self, ids: Tensor, hidden_dropout: float = 0.0) -> Tensor:
        """Layer 2 of the pairs ``ids [T]``, before normalising: ``[T, D]``."""
        states, objects = ids // len(self.b), ids % len(self.b)
        hidden = dropout((self.a.index_select(0, states) + self.b.index_select(0, objects)).relu(), hidden_dropout)
        of_states, of_objects = self.h_states.index_select(0, states), self.h_objects.index_select(0, objects)
        if self.receives is None:
            return F.linear((hidden + of_states + of_objects) / 3, self.weight, self.bias)
        share = self.receives.flatten().index_select(0, ids)[:, None]
        return F.linear((hidden + share * (of_states + of_objects)) / (1 + 2 * share), self.weight, self.bias)

    @torch.no_grad()
    def embed_primitives(self, mean: PrimitiveMean) -> tuple[Tensor, Tensor]:
        """Layer 2 of the primitives, before normalising: ``[S, D]`` and ``[O, D]``."""
        weights = mean.weights
        to_states = torch.addmm(self.h_states, weights.partner, self.h_objects)
        to_objects = torch.addmm(self.h_objects, weights.partner.T, self.h_states)
        # Only pairs with a weight send anything; in the closed world they are a small part of the grid.
        if 4 * int(weights.composition.count_nonzero()) < weights.composition.numel():
            for cells in weights.composition.nonzero().split(max(1, _CHUNK_VALUES // self.a.shape[1])):
                states, objects = cells.T
                sent = (self.a[states] + self.b[objects]).relu_() * weights.composition[states, objects, None]
                to_states.index_add_(0, states, sent)
                to_objects.index_add_(0, objects, sent)
        else:
            rows = max(1, _CHUNK_VALUES // self.b.numel())
            for start in range(0, len(self.a), rows):
                part = slice(start, start + rows)
                sent = (self.a[part, None] + self.b).relu_().mul_(weights.composition[part, :, None])
                to_states[part] += sent.sum(dim=1)
                to_objects += sent.sum(dim=0)
        return (
            F.linear(to_states / mean.total[0], self.weight, self.bias),
            F.linear(to_objects / mean.total[1], self.weight, self.bias),
        )

    def scorer(self, images: Tensor, *, unit_pairs: bool = True) -> Callable[[Tensor], Tensor]:
        """A map from ids ``[T]`` to ``images [B, D]`` times their (unit) embeddings: ``[B, T]``."""
        if self.receives is not None or self.weight.shape[1] >= self.weight.shape[0]:

            def through_output(ids: Tensor) -> Tensor:
                z = self.embed_pairs(ids)
                return images @ (F.normalize(z, dim=1) if unit_pairs else z).T

            return through_output

        a, b, h_states, h_objects, matrix = self.augmented()
        queries, gram = images @ matrix, matrix.T @ matrix

        def through_hidden(ids: Tensor) -> Tensor:
            states, objects = ids // len(b), ids % len(b)
            u = (a.index_select(0, states) + b.index_select(0, objects)).relu()
            u = u + h_states.index_select(0, states) + h_objects.index_select(0, objects)
            if unit_pairs:
                u = u * ((u @ gram) * u).sum(dim=1, keepdim=True).clamp(min=MIN_SQUARED_NORM).rsqrt()
            return queries @ u.T

        return through_hidden
