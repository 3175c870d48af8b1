"""The distribution of the sizes of one label's objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...annotation.objects import FloatArray
from ...annotation.sizes import PIXEL_UNIT
from .model import ImageEntry


@dataclass(frozen=True, eq=False)
class SizeDistribution:
    sizes: FloatArray
    unit: str

    @cached_property
    def percentiles(self) -> list[float]:
        """The 10th, 50th and 90th."""
        return [float(size) for size in np.percentile(self.sizes, [10, 50, 90])]

    @property
    def median(self) -> float:
        return self.percentiles[1]


def choose_size_unit(entries: Sequence[ImageEntry]) -> str:
    """Return the unit of the first image that has a scale; otherwise pixels."""
    return next((entry.measurement.scale.unit for entry in entries if entry.measurement.scale), PIXEL_UNIT)


def summarize_sizes(entries: Sequence[ImageEntry], label: str, unit: str) -> SizeDistribution | None:
    """Unless `unit` is pixels, images without a scale are left out. Returns None if no object has a size."""
    parts: list[FloatArray] = [np.zeros(0)]
    for entry in entries:
        scale = entry.measurement.scale
        if label in entry.counts and (scale or unit == PIXEL_UNIT):
            parts.append(entry.counts[label].sizes * (scale.convert_unit(unit).units_per_pixel if scale else 1))
    sizes = np.concatenate(parts)
    return SizeDistribution(sizes, unit) if len(sizes) else None
