"""Scores of whole rows of the S x O grid, for a model whose weights stay the same from call to call.

A score is ``(q . u) / |M u|``. The norm takes H times the work of one image's product, but does not depend on the
image, so it is kept: 4 bytes a pair. And since ``relu(a + b) = max(a, -b) + b``, the product needs one pass over
``max(a_s, -b_o)``; the other terms of ``u`` belong to the state alone or to the object alone.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

import torch
from torch import Tensor

from cocge_pyg.nn.factored import MIN_SQUARED_NORM, Factors

_BAND_VALUES = 2**18  # What a core's own cache holds.


class GridScorer:
    """Equals ``factors.scorer``, and is faster for few images once it has met the pairs.

    Args:
        factors: Of a model without dropout. No gradient reaches them.
        weights: The parameters that they come from, for :meth:`is_of`.
        unit_pairs: Whether pair embeddings are scaled to unit length.
    """

    def __init__(self, factors: Factors, weights: Sequence[Tensor], *, unit_pairs: bool) -> None:
        self._factors, self._unit_pairs = factors, unit_pairs
        self._weights = [weight.detach().clone() for weight in weights]
        self._a, self._b, self._h_states, self._h_objects, self._matrix = factors.augmented()
        self._minus_b, self._of_objects = -self._b, self._b + self._h_objects
        # Fixed bands of states, so that a score does not depend on what was asked before.
        self._height = max(1, _BAND_VALUES // self._b.numel())
        self._inverse_norms: dict[int, Tensor] = {}

    def is_of(self, weights: Sequence[Tensor]) -> bool:
        """Compares the values, because a fused optimiser or ``.data`` changes them without PyTorch's counting it."""
        return len(weights) == len(self._weights) and all(map(torch.equal, weights, self._weights))

    def scorer(self, images: Tensor) -> Callable[[Tensor], Tensor]:
        """A map from pair ids ``[T]`` to the scores ``[B, T]`` of ``images [B, D]``."""
        plain = cache(lambda: self._factors.scorer(images, unit_pairs=self._unit_pairs))
        queries, width = images @ self._matrix, self._height * len(self._b)
        by_state, by_object = queries @ self._h_states.T, queries @ self._of_objects.T

        def band(index: int) -> Tensor:
            states = slice(index * self._height, (index + 1) * self._height)
            larger = torch.maximum(self._a[states, None], self._minus_b)
            scores = (queries @ larger.flatten(0, 1).T).view(len(queries), *larger.shape[:2])
            scores = scores.add_(by_state[:, states, None]).add_(by_object[:, None]).flatten(1)
            if self._unit_pairs:
                if index not in self._inverse_norms:
                    u = larger.add_(self._h_states[states, None]).add_(self._of_objects).flatten(0, 1)
                    self._inverse_norms[index] = self._squared_norms(u).clamp_(min=MIN_SQUARED_NORM).rsqrt_()
                scores.mul_(self._inverse_norms[index])
            return scores

        def score(ids: Tensor) -> Tensor:
            if len(ids) == 0:
                return plain()(ids)
            least, most = map(int, ids.aminmax())
            bands, grid_size = range(least // width, most // width + 1), len(self._a) * len(self._b)
            cells = min(bands.stop * width, grid_size) - bands.start * width
            if least < 0 or most >= grid_size or not self._pays(cells, len(ids), len(images)):
                return plain()(ids)
            return torch.cat([band(index) for index in bands], dim=1).index_select(1, ids - bands.start * width)

        return score

    def _pays(self, cells: int, wanted: int, images: int) -> bool:
        """Whether scoring all ``cells`` of some bands takes fewer products than embedding the ``wanted`` of them."""
        outputs, hidden = self._matrix.shape
        narrower = min(outputs, hidden)
        return cells <= 2 * wanted and cells * images * hidden <= wanted * (hidden + images) * narrower

    @cached_property
    def _gram(self) -> Tensor:
        return self._matrix.T @ self._matrix

    def _squared_norms(self, u: Tensor) -> Tensor:
        if self._matrix.shape[1] < self._matrix.shape[0]:
            return (u @ self._gram).mul_(u).sum(dim=1)
        return (u @ self._matrix.T).square_().sum(dim=1)
