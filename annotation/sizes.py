"""Physical scale, and the range of object sizes that is counted. A size is sqrt(width * height) of an extent."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .objects import BoolArray, FloatArray

PIXEL_UNIT = "px"
_METERS_PER_UNIT = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254, "ft": 0.3048}
UNITS = tuple(_METERS_PER_UNIT)
SCALE_CAVEAT = "A scale holds only at the line's distance from the camera: nearer objects measure too large."


def _check_unit(unit: str, units: tuple[str, ...]) -> None:
    if unit not in units:
        raise ValueError(f"`unit` is {unit!r:.40}; expected one of {', '.join(units)}")


@dataclass(frozen=True)
class Scale:
    units_per_pixel: float
    unit: str

    def convert_unit(self, unit: str) -> Scale:
        return Scale(self.units_per_pixel * _METERS_PER_UNIT[self.unit] / _METERS_PER_UNIT[unit], unit)


@dataclass(frozen=True)
class ScaleLine:
    """A line of known `length`, between two positions in image pixels."""

    start: tuple[float, float]
    end: tuple[float, float]
    length: float
    unit: str = "mm"

    def __post_init__(self) -> None:
        _check_unit(self.unit, UNITS)
        if not (math.dist(self.start, self.end) > 0 and self.length > 0):
            raise ValueError(f"a scale line needs distinct `start` and `end` and a positive `length`, got {self}")

    @property
    def scale(self) -> Scale:
        return Scale(self.length / math.dist(self.start, self.end), self.unit)


@dataclass(frozen=True)
class SizeRange:
    minimum: float = 0.0
    maximum: float | None = None
    unit: str = PIXEL_UNIT

    def __post_init__(self) -> None:
        _check_unit(self.unit, (PIXEL_UNIT, *UNITS))
        if self.maximum is not None and self.maximum < self.minimum:
            raise ValueError(f"`maximum` {self.maximum} is less than `minimum` {self.minimum}")

    def mask_sides(self, sides: FloatArray, scale: Scale | None) -> BoolArray:
        """Return which of the (N,) `sides` in pixels are in the range. A physical range needs `scale` to drop any."""
        if self.unit != PIXEL_UNIT:
            if scale is None:
                return np.ones(len(sides), bool)
            sides = sides * scale.convert_unit(self.unit).units_per_pixel
        return (sides >= self.minimum) & (sides <= (math.inf if self.maximum is None else self.maximum))
