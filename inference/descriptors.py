"""Distances between the candidates' appearance vectors. Imports no torch."""

from __future__ import annotations

import numpy as np

from ..annotation.objects import FloatArray

COLOR_WIDTH = 6
"""A descriptor ends with this many color values; the rest are network features."""


def compute_part_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the squared distances (N, M, 2) between descriptors (N, D) and (M, D): in features, and in color."""
    distances = []
    for columns in np.s_[:-COLOR_WIDTH], np.s_[-COLOR_WIDTH:]:
        a, b = first[:, columns].astype(np.float32), second[:, columns].astype(np.float32)
        distances.append(np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T)
    return np.stack(distances, 2).clip(0)
