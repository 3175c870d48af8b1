"""Positions of objects in a generated scene."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ...annotation.objects import FloatArray, IntArray

_PLACEMENT_TRIAL_COUNT = 40


def make_lattice(size: tuple[int, int], spacing: tuple[float, float], row_shift: float = 0.5) -> FloatArray:
    """Return points (N, 2) that cover `size`, row by row. Odd rows are shifted by `row_shift` spacings."""
    x_indices: FloatArray = np.arange(size[0] / spacing[0] + 1)
    y_indices: FloatArray = np.arange(size[1] / spacing[1] + 1)
    columns, rows = np.meshgrid(x_indices, y_indices)
    shifted_columns: FloatArray = columns + row_shift * (rows % 2)
    indices: FloatArray = np.stack([shifted_columns, rows], 2).reshape(-1, 2)
    lattice: FloatArray = indices * np.array(spacing)
    return lattice


def sample_clusters(
    rng: Generator, size: tuple[int, int], side: float, cluster_count: int, radius: float, spacing: float = 0.85
) -> tuple[FloatArray, FloatArray]:
    """Return the centers (N, 2) and depths (N,) of bunches with two layers, back to front.

    `radius` and `spacing` are in object sides. A depth is 0 at the front and up to 1 at the back.
    """
    centers: FloatArray = rng.uniform(0, size, (cluster_count, 2))
    radii: FloatArray = side * radius * np.exp(rng.normal((0, 0.3), 0.3, (cluster_count, 2)))
    points: list[FloatArray] = []
    depths: list[FloatArray] = []
    for depth, density in ((1.0, rng.uniform(0.2, 0.8)), (0.4, rng.uniform(0.65, 1))):
        lattice: FloatArray = make_lattice(size, (side * spacing, side * spacing * 0.87)) - rng.uniform(0, side, 2)
        lattice += rng.normal(0, 0.15 * side * spacing, lattice.shape)
        distances: FloatArray = np.linalg.norm((lattice[:, None] - centers) / radii, axis=2).min(1)
        points.append(lattice[(distances < 0.8 + 0.3 * depth) & (rng.random(len(lattice)) < density)])
        depths.append(np.sort(rng.uniform(depth - 0.4, depth, len(points[-1])))[::-1])
    for layer in points:
        rng.shuffle(layer)
    return np.vstack(points), np.concatenate(depths)


def sample_scatter(rng: Generator, size: tuple[int, int], side: float, count: int) -> FloatArray:
    """Return up to `count` centers, of which some touch or overlap."""
    lattice = make_lattice(size, (side, side * 0.87))
    lattice += rng.normal(0, 0.13 * side, lattice.shape)
    attractors: FloatArray = rng.uniform(0, size, (rng.integers(1, 12), 2))
    distances: FloatArray = np.linalg.norm(lattice[:, None] - attractors, axis=2).min(1)
    keys: FloatArray = distances / (side * rng.uniform(1, 8)) + rng.gumbel(size=len(lattice))
    chosen: FloatArray = lattice[np.argsort(keys)[:count]]
    rng.shuffle(chosen)
    return chosen


def sample_rows(rng: Generator, size: tuple[int, int], object_size: FloatArray) -> FloatArray:
    """Return the centers of objects on a shelf, in a tray or in a stack."""
    gaps: FloatArray = np.where(rng.random(2) < 0.65, rng.uniform(0.75, 1.1, 2), rng.uniform(1.1, 2.2, 2))
    extent: FloatArray = rng.uniform(0.35, 1, 2) * size
    spacing = gaps[0] * object_size[0], gaps[1] * object_size[1]
    lattice = make_lattice((int(extent[0]), int(extent[1])), spacing, rng.choice([0, 0, 0.5]))
    lattice += lattice[:, ::-1] * rng.normal(0, 0.06, 2) + rng.uniform(0, size - extent)
    lattice += rng.normal(0, rng.uniform(0, 0.07), lattice.shape) * object_size
    return lattice[rng.random(len(lattice)) < rng.choice([1, 1, 0.9, 0.7])]


def sample_pile(
    rng: Generator, size: tuple[int, int], sides: FloatArray, spacing: float, extent: FloatArray
) -> tuple[FloatArray, IntArray]:
    """Place as many of the objects with `sides` (N,) as fit into an ellipse with the radii `extent` (2,).

    Neighbors' centers are at least `spacing` mean sides apart. Return the centers and the indices into `sides`.
    """
    middle: FloatArray = rng.uniform(0.35, 0.65, 2) * size
    trials: FloatArray = rng.uniform(0, size, (len(sides), _PLACEMENT_TRIAL_COUNT, 2))
    is_allowed = np.square((trials - middle) / extent).sum(2) < 1
    positions, indices = np.empty(len(sides), complex), np.empty(len(sides), int)
    count = 0
    # Large objects go first, and small ones fill the gaps.
    for index in np.argsort(-sides * rng.uniform(0.3, 1, len(sides))).tolist():
        options = trials[index, is_allowed[index]].view(complex)
        gaps = np.abs(options - positions[:count]) - spacing * (sides[index] + sides[indices[:count]]) / 2
        clearances = gaps.min(1, initial=np.inf)
        if (clearances >= 0).any():
            positions[count] = (
                options[np.where(clearances >= 0, clearances, 1e9).argmin(), 0] if count else options[0, 0]
            )
            indices[count] = index
            count += 1
    return positions[:count].view(float).reshape(-1, 2), indices[:count]


def compute_cell_outlines(centers: FloatArray, sides: FloatArray) -> FloatArray:
    """Return polygons (N, V, 2) of radius at most 1: each object's disk, less what its neighbors press away."""
    angles: FloatArray = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    directions: FloatArray = np.stack([np.cos(angles), np.sin(angles)], 1)
    offsets: FloatArray = centers - centers[:, None]
    distances: FloatArray = np.linalg.norm(offsets, axis=2) + np.diag(np.full(len(centers), 1e6))
    neighbors = np.argsort(distances - sides / 2, axis=1)[:, :12]
    rows = np.arange(len(centers))[:, None]
    wall_distances: FloatArray = distances[rows, neighbors] / (sides[:, None] + sides[neighbors]) * 2
    cosines: FloatArray = (offsets[rows, neighbors] / distances[rows, neighbors, None]) @ directions.T
    radii: FloatArray = (wall_distances[..., None] / cosines.clip(1e-3)).min(1).clip(0, 1)
    smoothed: FloatArray = np.minimum(radii, (np.roll(radii, 1, 1) + radii + np.roll(radii, -1, 1)) / 3)
    return smoothed[..., None] * directions
