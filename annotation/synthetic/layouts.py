"""Positions of objects in a generated scene."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from maskcount.annotation.objects import FloatArray


def make_lattice(size: tuple[int, int], spacing: tuple[float, float], row_shift: float = 0.5) -> FloatArray:
    """Return points (N, 2) that cover `size`, row by row. Odd rows are shifted by `row_shift` spacings."""
    columns, rows = np.meshgrid(*(np.arange(length / step + 1) for length, step in zip(size, spacing, strict=True)))
    return np.asarray(np.stack([columns + row_shift * (rows % 2), rows], 2).reshape(-1, 2) * spacing)


def sample_clusters(
    rng: Generator, size: tuple[int, int], side: float, cluster_count: int, radius: float, spacing: float = 0.85
) -> tuple[FloatArray, FloatArray]:
    """Return the centers (N, 2) and depths (N,) of bunches with two layers, back to front.

    `radius` and `spacing` are in object sides. A depth is 0 at the front and up to 1 at the back.
    """
    centers = rng.uniform(0, size, (cluster_count, 2))
    radii = side * radius * np.exp(rng.normal((0, 0.3), 0.3, (cluster_count, 2)))
    points, depths = [], []
    for depth, density in ((1.0, rng.uniform(0.2, 0.8)), (0.4, rng.uniform(0.65, 1))):
        lattice = make_lattice(size, (side * spacing, side * spacing * 0.87)) - rng.uniform(0, side, 2)
        lattice += rng.normal(0, 0.15 * side * spacing, lattice.shape)
        distances = np.linalg.norm((lattice[:, None] - centers) / radii, axis=2).min(1)
        points.append(lattice[(distances < 0.8 + 0.3 * depth) & (rng.random(len(lattice)) < density)])
        depths.append(np.sort(rng.uniform(depth - 0.4, depth, len(points[-1])))[::-1])
    return np.vstack([rng.permutation(layer) for layer in points]), np.concatenate(depths)


def sample_scatter(rng: Generator, size: tuple[int, int], side: float, count: int) -> FloatArray:
    """Return up to `count` centers, of which some touch or overlap."""
    lattice = make_lattice(size, (side, side * 0.87))
    lattice += rng.normal(0, 0.13 * side, lattice.shape)
    attractors = rng.uniform(0, size, (rng.integers(1, 12), 2))
    distances = np.linalg.norm(lattice[:, None] - attractors, axis=2).min(1)
    keys = distances / (side * rng.uniform(1, 8)) + rng.gumbel(size=len(lattice))
    return np.asarray(rng.permutation(lattice[np.argsort(keys)[:count]]))


def sample_rows(rng: Generator, size: tuple[int, int], object_size: FloatArray) -> FloatArray:
    """Return the centers of objects on a shelf, in a tray or in a stack."""
    gaps = np.where(rng.random(2) < 0.65, rng.uniform(0.75, 1.1, 2), rng.uniform(1.1, 2.2, 2))
    extent = rng.uniform(0.35, 1, 2) * size
    spacing = gaps[0] * object_size[0], gaps[1] * object_size[1]
    lattice = make_lattice((int(extent[0]), int(extent[1])), spacing, rng.choice([0, 0, 0.5]))
    lattice += lattice[:, ::-1] * rng.normal(0, 0.06, 2) + rng.uniform(0, size - extent)
    lattice += rng.normal(0, rng.uniform(0, 0.07), lattice.shape) * object_size
    return lattice[rng.random(len(lattice)) < rng.choice([1, 1, 0.9, 0.7])]
