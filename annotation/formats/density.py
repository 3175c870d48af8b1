"""Ground-truth density maps."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..objects import FloatArray

_MIN_SIGMA = 0.25
_TRUNCATION_SIGMAS = 4


def compute_density_map(points: FloatArray, size: tuple[int, int], sigmas: ArrayLike) -> NDArray[np.float32]:
    """Return a (height, width) sum of Gaussians at the (N, 2) `points`. `sigmas` is a scalar or (σx, σy).

    Each Gaussian is normalized inside the map, so the map sums to N even if points are at its borders.
    """
    sigma_x, sigma_y = np.broadcast_to(np.maximum(sigmas, _MIN_SIGMA), 2)
    density = np.zeros(size[::-1], np.float32)
    kernels = _compute_kernels(points[:, 0], size[0], sigma_x), _compute_kernels(points[:, 1], size[1], sigma_y)
    for (x, x_kernel), (y, y_kernel) in zip(*kernels, strict=True):
        density[y : y + len(y_kernel), x : x + len(x_kernel)] += y_kernel[:, None] * x_kernel
    return density


def _compute_kernels(positions: FloatArray, length: int, sigma: float) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """Return per position the first pixel of a window inside 0..`length`, and a Gaussian over it that sums to 1."""
    positions = positions.clip(0, length)
    window_length = min(2 * math.ceil(_TRUNCATION_SIGMAS * sigma) + 1, length)
    starts = (positions.astype(int) - window_length // 2).clip(0, length - window_length)
    offsets = (starts[:, None] + np.arange(window_length) + 0.5 - positions[:, None]) / sigma
    kernels = np.exp(-0.5 * offsets**2) * (np.abs(offsets) <= _TRUNCATION_SIGMAS)
    return zip(starts.tolist(), (kernels / kernels.sum(axis=1, keepdims=True)).astype(np.float32), strict=True)
