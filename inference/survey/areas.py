"""How much of an image a person has checked, and how the model did there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...annotation.objects import Box
from ...annotation.regions import Region, mask_included_points, mask_points_in_boxes

_REGION_SAMPLE_COUNT = 33


@dataclass(frozen=True)
class Areas:
    """One label's counts in the checked and the open (unchecked) area of an image.

    The model's counts are those that it gives without this image's corrections. Shares are of the whole image.
    """

    confirmed_count: int = 0
    """The objects that a person confirmed anywhere in the image."""
    open_share: float = 0.0
    open_count: int = 0
    applied_correction: int = 0
    """What the corrections in this image have already added to `open_count`."""
    checked_share: float = 0.0
    """0 if the model's count of the checked area is unknown."""
    model_count: int = 0
    hand_count: int = 0
    error_count: int = 0
    """The model's false points plus its missed objects in the checked area."""


def select_overlapping_cells(box: Box, cells: Sequence[Box]) -> list[Box]:
    return [cell for cell in cells if cell[0] < box[2] and cell[1] < box[3] and cell[2] > box[0] and cell[3] > box[1]]


def measure_open_share(
    box: Box, image_size: tuple[int, int], checked_cells: Sequence[Box], regions: Sequence[Region]
) -> float:
    """Return the share of the image that is in `box`, included by `regions` and in none of `checked_cells`.

    It is exact for cells; regions are sampled on a grid.
    """
    cells = select_overlapping_cells(box, checked_cells)
    if not cells and not regions:
        return (box[2] - box[0]) * (box[3] - box[1]) / image_size[0] / image_size[1]
    xs, ys = (
        np.union1d(
            np.linspace(box[axis], box[axis + 2], _REGION_SAMPLE_COUNT if regions else 2),
            np.reshape(cells, (-1, 4))[:, axis::2].round(2).clip(box[axis], box[axis + 2]),
        )
        for axis in (0, 1)
    )
    centers = np.stack(np.meshgrid((xs[1:] + xs[:-1]) / 2, (ys[1:] + ys[:-1]) / 2), axis=-1).reshape(-1, 2)
    is_open = mask_included_points(centers, regions) & ~mask_points_in_boxes(centers, cells)
    return float(np.outer(np.diff(ys), np.diff(xs)).ravel()[is_open].sum() / image_size[0] / image_size[1])
