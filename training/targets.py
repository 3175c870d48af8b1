"""What the decoder should output for a view."""

from __future__ import annotations

import numpy as np

from ..annotation.objects import BoolArray, FloatArray, compute_box_centers, compute_box_sides
from ..inference.config import NOMINAL_OBJECT_SIDE, OUTPUT_STRIDE

HEAT, DENSITY, OWNER, LOG_SIDE, HAS_SIDE, OFFSET_X, OFFSET_Y = range(7)
_WINDOW = np.stack(np.meshgrid(np.arange(-7, 8), np.arange(-7, 8)), 2).reshape(-1, 2)


def make_targets(
    boxes: FloatArray, is_drawn: BoolArray, size: tuple[int, int], match_radius: float, sigma: float | None = None
) -> FloatArray:
    """Return float32 maps (7, height / 4, width / 4) for `boxes` (N, 4), whose centers are inside `size`.

    HEAT is 1 in each center's cell and DENSITY sums to N. OWNER is 1 + the index of the nearest object within
    `match_radius` pixels, or 0; the other maps describe that object. HAS_SIDE is 0 where it is only a point.
    `sigma` is the Gaussians' width in pixels, by default a sixth of each object's side.
    """
    width, height = size[0] // OUTPUT_STRIDE, size[1] // OUTPUT_STRIDE
    targets = np.zeros((7, height * width), np.float32)
    centers, sides = compute_box_centers(boxes) / OUTPUT_STRIDE, compute_box_sides(boxes).clip(2)
    cells = centers.astype(int)[:, None] + _WINDOW
    is_inside = ((cells >= 0) & (cells < (width, height))).all(2)
    indices = cells[..., 1] * width + cells[..., 0]
    sigmas = ((sides / 6 if sigma is None else np.full_like(sides, sigma)) / OUTPUT_STRIDE).clip(0.8, 2.5)[:, None]
    blobs = (np.exp(-np.square(_WINDOW).sum(1) / (2 * sigmas**2)) * is_inside).astype(np.float32)
    np.maximum.at(targets[HEAT], indices[is_inside], blobs[is_inside])
    np.add.at(targets[DENSITY], indices[is_inside], (blobs / blobs.sum(1, keepdims=True))[is_inside])
    offsets = centers[:, None] - cells - 0.5
    distances = np.linalg.norm(offsets, axis=2)
    rows, columns = np.nonzero(is_inside & (distances <= max(match_radius / OUTPUT_STRIDE, 1)))
    order = np.argsort(distances[rows, columns])
    owned_indices, nearest = np.unique(indices[rows, columns][order], return_index=True)
    rows, columns = rows[order[nearest]], columns[order[nearest]]
    log_sides = np.log(sides / NOMINAL_OBJECT_SIDE)
    targets[OWNER:, owned_indices] = [rows + 1, log_sides[rows], is_drawn[rows], *offsets[rows, columns].T]
    return targets.reshape(7, height, width)
