"""What the decoder should output for a view."""

from __future__ import annotations

import cv2
import numpy as np

from ..annotation.objects import BoolArray, FloatArray, compute_box_centers, compute_box_sides
from ..inference.config import NOMINAL_OBJECT_SIDE, OUTPUT_STRIDE

HEAT, DENSITY, FOREGROUND, OWNER, LOG_WIDTH, LOG_HEIGHT, HAS_SIZE, OFFSET_X, OFFSET_Y = range(9)
_WINDOW = np.stack(np.meshgrid(np.arange(-8, 9), np.arange(-8, 9)), 2).reshape(-1, 2)
_SUBPIXEL_BITS = 3


def make_targets(
    boxes: FloatArray,
    is_drawn: BoolArray,
    size: tuple[int, int],
    match_radius: float,
    *,
    looseness: float = 1.0,
) -> FloatArray:
    """Return float32 maps (9, height / 4, width / 4) for `boxes` (N, 4), whose centers are inside `size`.

    HEAT is 1 in each center's cell, DENSITY sums to N, and FOREGROUND is 1 in each box's ellipse. OWNER is 1 + the
    index of the nearest object within `match_radius` pixels or a quarter of its own side, or 0; the later maps describe
    that object, with its size multiplied by `looseness`. HAS_SIZE is 0 where it is only a point.
    """
    width, height = size[0] // OUTPUT_STRIDE, size[1] // OUTPUT_STRIDE
    targets = np.zeros((9, height * width), np.float32)
    centers, sides = compute_box_centers(boxes) / OUTPUT_STRIDE, compute_box_sides(boxes).clip(2)
    sizes = (boxes[:, 2:] - boxes[:, :2]).clip(2)
    columns, rows = (centers[:, axis, None].astype(int) + _WINDOW[:, axis] for axis in (0, 1))
    is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    indices = rows * width + columns
    sigmas = (sides / 6 / OUTPUT_STRIDE).clip(0.8, 3.5)[:, None]
    blobs = np.exp((np.square(_WINDOW).sum(1) / (-2 * sigmas**2)).astype(np.float32)) * is_inside
    np.maximum.at(targets[HEAT], indices[is_inside], blobs[is_inside])
    np.add.at(targets[DENSITY], indices[is_inside], (blobs / blobs.sum(1, keepdims=True))[is_inside])
    targets[FOREGROUND] = _draw_ellipses(centers, sizes / OUTPUT_STRIDE, (width, height)).ravel()
    offsets_x, offsets_y = centers[:, :1] - columns - 0.5, centers[:, 1:] - rows - 0.5
    distances = np.square(offsets_x) + np.square(offsets_y)
    radii = (np.maximum(match_radius, sides / 4) / OUTPUT_STRIDE).clip(1)
    owners, cells = np.nonzero(is_inside & (distances <= np.square(radii)[:, None]))
    order = np.argsort(distances[owners, cells])
    owned_indices, nearest = np.unique(indices[owners, cells][order], return_index=True)
    owners, cells = owners[order[nearest]], cells[order[nearest]]
    log_sizes = np.log(looseness * sizes[owners] / NOMINAL_OBJECT_SIDE)
    offsets = offsets_x[owners, cells], offsets_y[owners, cells]
    targets[OWNER:, owned_indices] = [owners + 1, *log_sizes.T, is_drawn[owners], *offsets]
    return targets.reshape(-1, height, width)


def _draw_ellipses(centers: FloatArray, sizes: FloatArray, size: tuple[int, int]) -> FloatArray:
    mask = np.zeros(size[::-1], np.float32)
    parameters = np.hstack([centers - 0.5, (sizes / 2 - 0.5).clip(0)]) * 2**_SUBPIXEL_BITS
    for x, y, half_width, half_height in parameters.round().astype(int).tolist():
        cv2.ellipse(mask, (x, y), (half_width, half_height), 0, 0, 360, (1,), -1, shift=_SUBPIXEL_BITS)
    return mask
