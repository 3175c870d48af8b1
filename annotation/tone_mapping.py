"""The one mapping from samples of any type and range to 8 bits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SENSOR_RANGES = (2**8, 2**10, 2**12, 2**14, 2**16)
# Calibrated reflectance exceeds 1 at specular highlights.
_MAX_REFLECTANCE = 1.5
# The fraction of pixels that may exceed the range, such as hot pixels.
_CLIPPED_FRACTION = 1e-3
# Smaller, so that a few objects on a plain background do not get the background's noise stretched.
_STRETCH_CLIPPED_FRACTION = 1e-4
_MIN_RANGE_USAGE = 0.25
_MAX_ESTIMATION_PIXELS = 1_000_000


@dataclass(frozen=True)
class ToneMapping:
    """Maps `black`..`white` linearly to 0..256, equally in all bands, so that colors keep their hue."""

    black: float
    white: float

    def apply(self, samples: NDArray[Any]) -> NDArray[np.uint8]:
        """Return 8-bit `samples`. Values out of range are clipped, and NaN becomes 0."""
        if samples.dtype == np.uint8 and (self.black, self.white) == (0, 256):
            return samples
        with np.errstate(over="ignore", invalid="ignore"):
            levels: NDArray[np.float32] = samples.astype(np.float32)
            levels -= self.black
            levels *= 256 / (self.white - self.black)
        np.fmax(levels, 0, out=levels)
        np.fmin(levels, 255, out=levels)
        return levels.astype(np.uint8)


def estimate_tone_mapping(samples: NDArray[Any]) -> ToneMapping:
    """Return the mapping for an image with the pixels `samples` (N, bands).

    It is the smallest usual range that holds nearly all values: 0..1 for floats, or 8 to 16 bits. Values that have no
    such range, or use little of it, as thermal images and vegetation indices do, are stretched to full contrast.
    """
    is_float = samples.dtype.kind == "f"
    values = _remove_fill_values(samples[:: len(samples) // _MAX_ESTIMATION_PIXELS + 1])
    if not len(values):
        return ToneMapping(0, 256)
    _, peak = _measure_range(values, _CLIPPED_FRACTION)
    low, high = _measure_range(values, _STRETCH_CLIPPED_FRACTION)
    if is_float and peak <= _MAX_REFLECTANCE:
        white = 1.0
    else:
        white = next((limit for limit in _SENSOR_RANGES if peak < limit), peak)
    is_poor_fit = high - low < _MIN_RANGE_USAGE * white or low < -_MIN_RANGE_USAGE * white
    return ToneMapping(low, high) if is_poor_fit and high > low else ToneMapping(0, white)


def _measure_range(values: NDArray[np.float64], clipped_fraction: float) -> tuple[float, float]:
    """Return the range of the pixels `values` (N, bands) without `clipped_fraction` of them, at least one, per end."""
    low = np.quantile(values.min(axis=1), clipped_fraction, method="higher")
    high = np.quantile(values.max(axis=1), 1 - clipped_fraction, method="lower")
    return float(low), float(high)


def _remove_fill_values(samples: NDArray[Any]) -> NDArray[np.float64]:
    """Remove the pixels with NaN or an undeclared nodata value, such as -9999 or 65535, far from all other values."""
    with np.errstate(invalid="ignore"):
        values = samples.astype(np.float64)
    values = values[(np.abs(values) < 1e30).all(axis=1)]
    if not len(values):
        return values
    low, high = values.min(), values.max()
    inner_values = values[(values > low) & (values < high)]
    if not len(inner_values) or not (span := np.ptp(inner_values)):
        return values
    is_fill = np.zeros(values.shape, bool)
    if low <= 0 and inner_values.min() - low >= span:
        is_fill |= values == low
    if high in (2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1) and high - inner_values.max() >= span:
        is_fill |= values == high
    is_kept = ~is_fill.any(axis=1)
    return values[is_kept] if is_kept.any() else values
