"""Axes and scales for the SVG charts of the HTML report."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    start: float
    end: float
    ticks: tuple[float, ...]

    @classmethod
    def create(cls, start: float, end: float) -> Axis:
        """Return an axis that ends at round ticks and includes `start` and `end`."""
        step = round_step((end - start or abs(end) or 5) / 5)
        first = math.floor(start / step)
        ticks = tuple(index * step for index in range(first, max(math.ceil(end / step), first + 1) + 1))
        return cls(ticks[0], ticks[-1], ticks)

    def map_value(self, value: float, first: float = 0, last: float = 100) -> float:
        """Map the axis linearly onto the range from `first` to `last`, and clip to it."""
        fraction = min(max((value - self.start) / (self.end - self.start), 0), 1)
        return round(first + fraction * (last - first), 1)


def round_step(length: float) -> float:
    """Return the smallest of 1, 2 and 5 times a power of ten that is at least `length`."""
    power = 10.0 ** math.floor(math.log10(length))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= length)
