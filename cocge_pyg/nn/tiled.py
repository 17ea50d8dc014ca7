"""The cross-entropy over any number of pairs, with its gradient, in bounded memory.

The logit of image i and pair c is ``(q_i . u_c) / |M u_c| + offset_c``. A first sweep over the tiles finds each
image's log-sum-exp. A second one, which needs that, finds all gradients. Both run in the forward call, so no
autograd graph outlives it, and the next step can use the same memory.

The sweeps leave out each image's label. Its logit is computed once, outside, and serves both the numerator and the
denominator: two roundings of it would leave a gradient of their difference, which drowns that of a small loss.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from cocge_pyg.nn.factored import MIN_SQUARED_NORM, Factors
from cocge_pyg.nn.tiles import Primitives, Tile
from cocge_pyg.utils.distributed import ALONE, Team

_TRIANGLE_BLOCKS = 4


class Workspace:
    """Memory that one step after another writes into. On a CPU, getting it afresh from the system is slow."""

    def __init__(self) -> None:
        self._values = torch.empty(0)

    def take(self, like: Tensor, count: int) -> Tensor:
        if len(self._values) < count or (self._values.dtype, self._values.device) != (like.dtype, like.device):
            with torch.inference_mode(False):
                self._values = like.new_empty(0)  # Frees the old one first.
                self._values = like.new_empty(count)
        return self._values[:count]


def tiled_cross_entropy(
    factors: Factors,
    images: Tensor,
    label_logits: Tensor,
    label_places: Tensor,
    tiles: Sequence[Tile],
    *,
    budget: int,
    workspace: Workspace,
    product_dtype: torch.dtype | None = None,
    team: Team = ALONE,
) -> Tensor:
    """The mean cross-entropy of ``images [B, D]``, whose logit for a pair of the tiles is ``image . z / |z| + offset``.

    Args:
        label_logits: ``[B]``, each image's logit for its label.
        label_places: ``[B]``, where the labels are among the tiles' pairs, as their ``locate`` takes it.
        budget: Bytes for keeping the first sweep's exponentials. Tiles beyond it compute theirs again.
        product_dtype: A half-precision type for the matrix products. Sums stay in the factors' type.
        team: Its processes pass the same arguments, split the tiles and all get the whole result.
    """
    *parts, matrix = factors.augmented()
    inputs = (label_logits, images.to(matrix.dtype) @ matrix, matrix, *parts)
    wants_gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    budget = budget if wants_gradient else 0
    plan = _Plan(team.share(tiles), label_places, factors.prefers_gram, budget, workspace, product_dtype, team)
    result: Tensor = _CrossEntropy.apply(plan, wants_gradient, *inputs)
    return result


@dataclass(frozen=True)
class _Plan:
    tiles: Sequence[Tile]
    label_places: Tensor
    use_gram: bool
    budget: int
    workspace: Workspace
    product_dtype: torch.dtype | None
    team: Team


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: _Plan, wants_gradient: bool, label_logits: Tensor, *inputs: Tensor) -> Tensor:
        queries, matrix, *parts = inputs
        sweeps = _Sweeps(plan, queries, matrix, Primitives(*parts))
        others = plan.team.stack(sweeps.logsumexp()).logsumexp(dim=0)
        if wants_gradient:
            gradients = sweeps.gradients(torch.logaddexp(others, label_logits))
            plan.team.sum_(gradients)
            ctx.save_for_backward(-(others - label_logits).sigmoid() / len(others), *gradients)
        return -F.logsigmoid(label_logits - others).mean()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * scale for gradient in ctx.saved_tensors)


@dataclass(frozen=True)
class _Kept:
    """What the first sweep leaves of a tile: ``1 / |z| [T, 1]``, the running maximum ``[B]``, maybe ``[T, B]``."""

    inverse_norm: Tensor
    peak: Tensor
    exponentials: Tensor | None


class _Sweeps:
    def __init__(self, plan: _Plan, queries: Tensor, matrix: Tensor, parts: Primitives) -> None:
        self.plan, self.queries, self.matrix, self.parts = plan, queries, matrix, parts
        self.kept: list[_Kept] = []
        width = matrix.shape[1]
        sizes, batch = [tile.offset.numel() for tile in plan.tiles], len(queries)
        longest, kept_rows = max(sizes, default=0), min(sum(sizes), plan.budget // (batch * queries.element_size()))
        parts_of_memory = [4 * longest * width, longest * batch, kept_rows * batch]
        buffers, spare, store = plan.workspace.take(queries, sum(parts_of_memory)).split(parts_of_memory)
        self.buffers = buffers.view(4, longest, width)
        self.spare_logits, self.store = spare.view(longest, batch), store.view(kept_rows, batch)
        # Smaller terms cannot change a sum, and would reach the subnormal range, where some CPUs crawl.
        self.floor = 3 * math.log(torch.finfo(queries.dtype).eps)
        if plan.use_gram:
            self.gram = matrix.T @ matrix
            # G and its gradient are symmetric, so blocks on and above the diagonal do for both.
            count = _TRIANGLE_BLOCKS if queries.device.type == "cpu" and plan.product_dtype is None else 1
            step = 16 * math.ceil(width / count / 16)
            self.blocks = list(pairwise([*range(0, width, step), width]))
            block_of = torch.arange(width, device=matrix.device) // step
            self.folding = (block_of - block_of[:, None]).sign() + 1  # 2 above the diagonal blocks, 1 on, 0 below
            self.folded_gram = self.gram * self.folding

    def logsumexp(self) -> Tensor:
        """``[B]``, over this process's tiles, without the labels."""
        batch = len(self.queries)
        peak = self.queries.new_full((batch,), torch.finfo(self.queries.dtype).min)
        total = torch.zeros_like(peak)
        room = len(self.store)
        for tile in self.plan.tiles:
            size = tile.offset.numel()
            u, scratch = self.buffers[:2, :size]
            tile.fill(self.parts, u, u)
            inverse_norm = self._squared_norms(u, scratch).clamp_(min=MIN_SQUARED_NORM).rsqrt_()
            room -= size
            logits = self.store[room : room + size] if room >= 0 else self.spare_logits[:size]
            self._logits(tile, u, inverse_norm, logits)
            earlier, peak = peak, torch.maximum(peak, logits.amax(dim=0))
            total = total * (earlier - peak).exp() + self._exponentiate(logits, peak).sum(dim=0)
            self.kept.append(_Kept(inverse_norm, peak, logits if room >= 0 else None))
        return peak + total.log()

    def gradients(self, logsumexp: Tensor) -> list[Tensor]:
        """Of the mean log-sum-exp, by the queries, the matrix and the four primitive terms."""
        by_queries, by_parts = torch.zeros_like(self.queries), Primitives(*map(torch.zeros_like, self.parts))
        moment = torch.zeros_like(self.gram if self.plan.use_gram else self.matrix)
        for tile, kept in zip(self.plan.tiles, self.kept, strict=True):
            size = tile.offset.numel()
            u, hidden, by_u, scratch = self.buffers[:, :size]
            tile.fill(self.parts, hidden, u)
            weights = kept.exponentials
            if weights is None:
                weights = self._logits(tile, u, kept.inverse_norm, self.spare_logits[:size])
                self._exponentiate(weights, kept.peak)
            # The softmax is the exponentials times one factor an image, which goes on the small operand.
            weights.mul_(kept.inverse_norm)
            factor = (kept.peak - logsumexp).clamp_(min=self.floor).exp_()[:, None] / len(self.queries)
            by_queries.addcmul_(factor, self._multiply(weights.T, u, torch.empty_like(by_queries)))
            self._multiply(weights, self.queries * factor, by_u)
            # Dividing by |z| takes away the part of the gradient along z.
            along = torch.mul(by_u, u, out=scratch).sum(dim=1, keepdim=True).mul_(kept.inverse_norm.square())
            self._through_norms(u, torch.mul(u, along, out=scratch), by_u, moment)
            tile.scatter(by_u, by_parts.h_states, by_parts.h_objects)
            torch.ops.aten.threshold_backward.grad_input(by_u, hidden, 0, grad_input=scratch)
            tile.scatter(scratch, by_parts.a, by_parts.b)
        if self.plan.use_gram:
            folded = moment * self.folding
            moment = self.matrix @ (folded + folded.T) / 2
        return [by_queries, -moment, *by_parts]

    def _squared_norms(self, u: Tensor, scratch: Tensor) -> Tensor:
        if not self.plan.use_gram:
            return (
                self._multiply(u, self.matrix.T, u.new_empty(len(u), len(self.matrix))).square_().sum(1, keepdim=True)
            )
        for start, end in self.blocks:
            self._multiply(u[:, :end], self.folded_gram[:end, start:end], scratch[:, start:end])
        return scratch.mul_(u).sum(dim=1, keepdim=True)

    def _through_norms(self, u: Tensor, scaled: Tensor, by_u: Tensor, moment: Tensor) -> None:
        """Subtract ``G scaled`` from ``by_u``, and add ``u' scaled`` (or ``M`` times that) to ``moment``."""
        if self.plan.use_gram:
            self._multiply(scaled, self.gram, by_u, add=-1)
            for start, end in self.blocks:
                self._multiply(u[:, start:end].T, scaled[:, start:], moment[start:end, start:], add=1)
        else:
            z = self._multiply(scaled, self.matrix.T, u.new_empty(len(u), len(self.matrix)))
            self._multiply(z, self.matrix, by_u, add=-1)
            self._multiply(z.T, u, moment, add=1)

    def _logits(self, tile: Tile, u: Tensor, inverse_norm: Tensor, out: Tensor) -> Tensor:
        logits = self._multiply(u, self.queries.T, out).mul_(inverse_norm).add_(tile.offset.reshape(-1, 1))
        rows = tile.locate(self.plan.label_places)[None]
        return logits.scatter_add_(
            0, rows.clamp(min=0), logits.new_zeros(rows.shape).masked_fill_(rows >= 0, -math.inf)
        )

    def _exponentiate(self, logits: Tensor, peak: Tensor) -> Tensor:
        return logits.sub_(peak).clamp_(min=self.floor).exp_()

    def _multiply(self, left: Tensor, right: Tensor, out: Tensor, add: int = 0) -> Tensor:
        """Write ``left @ right`` to ``out``, or add it ``add`` times."""
        if self.plan.product_dtype is None:
            return out.addmm_(left, right, alpha=add) if add else torch.mm(left, right, out=out)
        # With operands scaled into [-1, 1], float16 neither loses small gradients nor overflows in a tile's sum.
        scales = [torch.linalg.vector_norm(x, math.inf).clamp_(min=torch.finfo(x.dtype).tiny) for x in (left, right)]
        product = (left / scales[0]).to(self.plan.product_dtype) @ (right / scales[1]).to(self.plan.product_dtype)
        scale = scales[0] * scales[1]
        return out.addcmul_(product, scale, value=add) if add else out.copy_(product).mul_(scale)
