"""Ground-truth density maps."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from maskcount.annotation.objects import FloatArray

_MIN_SIGMA = 0.25
_TRUNCATION_SIGMAS = 4
_BATCH_POINT_COUNT = 2048


def compute_density_map(points: FloatArray, size: tuple[int, int], sigmas: ArrayLike) -> NDArray[np.float32]:
    """Return a (height, width) sum of Gaussians at the (N, 2) `points`. `sigmas` is a scalar or (σx, σy).

    Each Gaussian is normalized inside the map, so the map sums to N even if points are at its borders.
    """
    sigma_x, sigma_y = np.broadcast_to(np.maximum(sigmas, _MIN_SIGMA), 2)
    density = np.zeros(size[::-1], np.float32)
    for start in range(0, len(points), _BATCH_POINT_COUNT):
        xs, ys = points[start : start + _BATCH_POINT_COUNT].T
        density += _compute_kernels(ys, size[1], sigma_y).T @ _compute_kernels(xs, size[0], sigma_x)
    return density


def _compute_kernels(positions: FloatArray, length: int, sigma: float) -> NDArray[np.float32]:
    """Return (N, length) one-dimensional Gaussians, sampled at pixel centers, that each sum to 1."""
    offsets = np.arange(length, dtype=np.float32) + 0.5 - positions.clip(0, length).astype(np.float32)[:, None]
    squares = np.square(offsets / np.float32(sigma))
    kernels = np.exp(-0.5 * squares, where=squares <= _TRUNCATION_SIGMAS**2, out=np.zeros_like(squares))
    return np.asarray(kernels / kernels.sum(axis=1, keepdims=True), np.float32)
