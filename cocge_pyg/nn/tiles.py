"""Tiles of pairs: how each builds its hidden vectors ``u``, and returns their gradient to the primitives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor


class Primitives(NamedTuple):
    """The terms of ``u = relu(a_s + b_o) + h_s + h_o``, or their gradients: ``[S, H]`` and ``[O, H]``."""

    a: Tensor
    b: Tensor
    h_states: Tensor
    h_objects: Tensor


@dataclass(frozen=True)
class GridTile:
    """A rectangle of the S x O grid, with its logits' offsets. Broadcasting takes the place of gathers."""

    states: slice
    objects: slice
    offset: Tensor
    num_objects: int

    def locate(self, places: Tensor) -> Tensor:
        """The rows in this tile of the pairs whose ids are ``places [B]``, or -1 for those outside it."""
        height, width = self.offset.shape
        down, across = places // self.num_objects - self.states.start, places % self.num_objects - self.objects.start
        inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
        return torch.where(inside, down * width + across, -1)

    def fill(self, parts: Primitives, hidden: Tensor, u: Tensor) -> None:
        """Write ``relu(a_s + b_o)`` and ``u``, ``[T, H]`` each. They may be one buffer."""
        hidden, u = hidden.view(*self.offset.shape, -1), u.view(*self.offset.shape, -1)
        torch.add(parts.a[self.states, None], parts.b[self.objects], out=hidden).relu_()
        torch.add(hidden, parts.h_states[self.states, None], out=u).add_(parts.h_objects[self.objects])

    def scatter(self, gradient: Tensor, to_states: Tensor, to_objects: Tensor) -> None:
        """Add each row of ``gradient [T, H]`` to its state's and its object's."""
        grid = gradient.view(*self.offset.shape, -1)
        to_states[self.states] += grid.sum(dim=1)
        to_objects[self.objects] += grid.sum(dim=0)


@dataclass(frozen=True)
class ListTile:
    """Any pairs, by their ``[T]`` state and object indices: the part of a longer list that begins at ``start``."""

    states: Tensor
    objects: Tensor
    offset: Tensor
    start: int

    def locate(self, places: Tensor) -> Tensor:
        """The rows in this tile of the pairs at ``places [B]`` of the list, or -1 for those outside it."""
        rows = places - self.start
        return rows.where((rows >= 0) & (rows < len(self.offset)), -1)

    def fill(self, parts: Primitives, hidden: Tensor, u: Tensor) -> None:
        torch.index_select(parts.a, 0, self.states, out=hidden).add_(parts.b.index_select(0, self.objects)).relu_()
        torch.add(hidden, parts.h_states.index_select(0, self.states), out=u)
        u.add_(parts.h_objects.index_select(0, self.objects))

    def scatter(self, gradient: Tensor, to_states: Tensor, to_objects: Tensor) -> None:
        to_states.index_add_(0, self.states, gradient)
        to_objects.index_add_(0, self.objects, gradient)


Tile = GridTile | ListTile


def grid_tiles(offset: Tensor, size: int) -> Sequence[Tile]:
    """Cover ``offset [S, O]`` with tiles of at most ``size`` pairs."""
    num_states, num_objects = offset.shape
    width = math.ceil(num_objects / math.ceil(num_objects / size))
    height = size // width
    cuts = [
        (slice(top, top + height), slice(left, left + width))
        for top in range(0, num_states, height)
        for left in range(0, num_objects, width)
    ]
    return [GridTile(states, objects, offset[states, objects], num_objects) for states, objects in cuts]


def list_tiles(ids: Tensor, offset: Tensor, num_objects: int, size: int) -> Sequence[Tile]:
    """Cover the pairs ``ids [P]``, whose offsets are ``offset [P]``, with even tiles of at most ``size`` pairs."""
    count = math.ceil(len(ids) / size)
    parts = ids.tensor_split(count)
    return [
        ListTile(part // num_objects, part % num_objects, offset[start : start + len(part)], start)
        for part, start in zip(parts, accumulate(map(len, parts), initial=0), strict=False)
    ]


def default_tile_size(device: torch.device, width: int) -> int:
    """Pairs a tile, for rows of ``width`` values: within a CPU's cache, or enough to fill a GPU between launches."""
    values = 2**20 if device.type == "cpu" else 2**24
    return max(256, min(32768, values // width))
