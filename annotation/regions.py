"""Polygons that include or exclude an area of an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from .objects import BoolArray, FloatArray


@dataclass(frozen=True)
class Region:
    name: str
    vertices: tuple[tuple[float, float], ...]
    is_excluded: bool = False


def mask_points_in_polygon(points: FloatArray, vertices: Sequence[tuple[float, float]] | FloatArray) -> BoolArray:
    """Return which of the (N, 2) `points` are inside the polygon, by the even-odd rule."""
    polygon = np.asarray(vertices, np.float64)
    x, y = points[:, 0], points[:, 1]
    is_inside = np.zeros(len(points), bool)
    for (x1, y1), (x2, y2) in zip(polygon, np.roll(polygon, 1, axis=0), strict=True):
        if y1 != y2:
            is_inside ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
    return is_inside


def mask_points_in_boxes(points: FloatArray, boxes: Sequence[tuple[float, float, float, float]]) -> BoolArray:
    """Return which of the (N, 2) `points` are inside any of the half-open `boxes`."""
    x, y = points[:, 0], points[:, 1]
    is_inside = np.zeros(len(points), bool)
    for x1, y1, x2, y2 in boxes:
        is_inside |= (x >= x1) & (x < x2) & (y >= y1) & (y < y2)
    return is_inside


def mask_included_points(points: FloatArray, regions: Sequence[Region]) -> BoolArray:
    """A point is included when it is in an including region (or there is none) and in no excluding region."""
    is_included = np.full(len(points), all(region.is_excluded for region in regions))
    for region in sorted(regions, key=lambda region: region.is_excluded):
        is_included[mask_points_in_polygon(points, region.vertices)] = not region.is_excluded
    return is_included


def rasterize_regions(
    regions: Sequence[Region], image_size: tuple[int, int], output_size: tuple[int, int] | None = None
) -> NDArray[np.uint8]:
    """Return a (height, width) map over the whole image that is 1 where pixels are included and 0 elsewhere."""
    width, height = output_size or image_size
    scale = np.array([width, height]) / image_size
    mask = np.full((height, width), all(region.is_excluded for region in regions), np.uint8)
    for region in sorted(regions, key=lambda region: region.is_excluded):
        polygon = np.round(np.asarray(region.vertices) * scale - 0.5).astype(np.int32)
        cv2.fillPoly(mask, [polygon], (int(not region.is_excluded),))
    return mask
