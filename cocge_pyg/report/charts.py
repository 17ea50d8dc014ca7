"""Pictures for the page: line charts as SVG geometry, and the heat map as a data URL."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor

from cocge_pyg.data.images import data_url

Point = tuple[float, float]

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 390, 12, 222
_LOW, _HIGH, _SEEN = (247, 251, 255), (8, 69, 148), (230, 120, 0)


@dataclass(frozen=True)
class Chart:
    """Positions are in a 400 x 260 box. A tick is its position and its label."""

    title: str
    x_label: str
    lines: dict[str, list[Point]]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    mark: Point | None


def line_chart(title: str, x_label: str, lines: Mapping[str, Sequence[Point]], mark: Point | None = None) -> Chart:
    """Both axes start at 0, and the horizontal one has whole ticks."""
    points = [point for line in lines.values() for point in line]
    xs, ys = (_ticks(max((point[axis] for point in points), default=0), least) for axis, least in enumerate((1, 1e-3)))

    def place(x: float, y: float) -> Point:
        return round(_LEFT + (_RIGHT - _LEFT) * x / xs[-1], 1), round(_BOTTOM - (_BOTTOM - _TOP) * y / ys[-1], 1)

    return Chart(
        title,
        x_label,
        {name: [place(*point) for point in line] for name, line in lines.items() if line},
        [(place(x, 0)[0], f"{x:g}") for x in xs],
        [(place(0, y)[1], f"{y:g}") for y in ys],
        None if mark is None else place(*mark),
    )


def _ticks(top: float, least_step: float) -> list[float]:
    rough = max(top / 6, least_step)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * index for index in range(max(1, math.ceil(top / step)) + 1)]


@dataclass(frozen=True)
class HeatMap:
    """``image`` has a pixel for each pair. ``levels`` a byte: 0 to 254 from ``low`` to ``high``; 255 is seen."""

    image: str
    levels: str
    low: float
    high: float


def heat_map(rho: Tensor, seen: Tensor) -> HeatMap:
    """``[S, O]`` each. The scale spans the unseen pairs, and seen ones have a colour of their own."""
    values, is_seen = rho.double().numpy(), seen.numpy()
    low, high = (0.0, 1.0) if is_seen.all() else (float(values[~is_seen].min()), float(values[~is_seen].max()))
    levels = np.where(is_seen, 255, (254 * (values - low) / (high - low or 1)).round()).astype(np.uint8)
    image = Image.fromarray(levels)
    image.putpalette([*np.linspace(_LOW, _HIGH, 255).round().astype(int).flatten().tolist(), *_SEEN])
    return HeatMap(data_url(image, "png"), base64.b64encode(levels.tobytes()).decode(), low, high)
