"""Objects that touch on every side: on a curved body, or upright on shelves."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ...annotation.objects import FloatArray
from .layouts import make_lattice

# Beyond this angle from the line of sight, an object on a curved body is too foreshortened to be seen.
_MAX_VIEWING_ANGLE = 1.3


@dataclass(frozen=True)
class Placement:
    center: FloatArray
    size: tuple[float, float]
    angle: float
    gain: float
    is_object: bool = True
    """False for the body that the objects cover."""


def _rotate_offset(offset: tuple[float, float], angle: float) -> FloatArray:
    cosine, sine = math.cos(angle), math.sin(angle)
    return np.array([cosine * offset[0] - sine * offset[1], sine * offset[0] + cosine * offset[1]])


def sample_curved_body(rng: Generator, size: tuple[int, int], side: float) -> Iterator[Placement]:
    """Yield a rounded cylinder, then the objects on it, which narrow toward its outline."""
    radius, half_length = side * rng.uniform(1.6, 5), side * rng.uniform(4, 10)
    middle: FloatArray = rng.uniform(0.15, 0.85, 2) * size
    angle, stretch = rng.uniform(0, math.pi), math.exp(rng.normal(0.1, 0.2))
    gap = rng.uniform(0.8, 1) if rng.random() < 0.65 else rng.uniform(1.2, 2.2)
    yield Placement(middle, (2.05 * radius, 2.1 * half_length), angle, rng.uniform(0.3, 1), is_object=False)
    extent = int(2 * _MAX_VIEWING_ANGLE * radius), int(2 * half_length)
    lattice = make_lattice(extent[::-1], (gap * side / stretch, gap * side * stretch), rng.choice([0, 0.5]))
    lattice += rng.normal(0, rng.uniform(0.02, 0.1) * side, lattice.shape) - np.array(extent[::-1]) / 2
    for along, around in sorted(lattice.tolist(), key=lambda position: -abs(position[1])):
        taper, viewing_angle = 1 - (along / half_length) ** 4, around / radius
        if taper > 0.2 and abs(viewing_angle) < _MAX_VIEWING_ANGLE:
            offset = radius * taper**0.5 * math.sin(viewing_angle), along
            width = side * stretch * taper**0.5 * math.cos(viewing_angle)
            gain = (0.6 + 0.4 * math.cos(viewing_angle)) * math.exp(rng.normal(0, 0.07))
            yield Placement(middle + _rotate_offset(offset, angle), (width, side / stretch), angle, gain)


def sample_shelves(rng: Generator, size: tuple[int, int], side: float) -> Iterator[Placement]:
    """Yield rows of objects of unequal width and height that stand side by side, the whole at any angle."""
    stretch, angle = rng.uniform(1, 2.6), rng.choice([0, 0, math.pi / 2, rng.uniform(0, math.pi)]) + rng.normal(0, 0.05)
    width_spread, height_spread, gap = rng.uniform(0.03, 0.35), rng.uniform(0.01, 0.12), rng.uniform(0.85, 1.1)
    half_extent: FloatArray = rng.uniform(0.25, 0.55, 2) * size
    for bottom in np.arange(-half_extent[1], half_extent[1], side * stretch * rng.uniform(0.95, 1.6)).tolist():
        left, lean = -half_extent[0] * rng.uniform(0.7, 1), rng.normal(0, 0.06)
        while left < half_extent[0]:
            width = side / stretch * math.exp(rng.normal(0, width_spread))
            height = side * stretch * math.exp(rng.normal(0, height_spread))
            center: FloatArray = _rotate_offset((left + width / 2, bottom - height / 2), angle) + np.array(size) / 2
            if rng.random() < 0.95:
                yield Placement(center, (width, height), angle + lean, math.exp(rng.normal(0, 0.15)))
            left += gap * width
