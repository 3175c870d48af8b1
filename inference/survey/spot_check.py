"""Which squares a person checks next, and how many more of them a precision takes.

Nothing is stored but the checked cells in each image's file. The order is a function of the images' content and of
those cells, so a spot check continues anywhere and never asks for an area twice.
"""

from __future__ import annotations

import bisect
import heapq
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...annotation.checks import check_square
from ...annotation.model import Annotation, Square
from ...annotation.objects import Box, FloatArray, Objects
from ...annotation.proposal import accept_candidates, mask_visible_candidates
from ...annotation.regions import mask_points_in_boxes
from ..result import ImageResult
from ..uncertainty import INTERVAL_DEVIATIONS
from .areas import measure_open_share, select_overlapping_cells
from .correction import compute_exposure
from .model import ImageEntry
from .totals import CorrectedCounts

MAX_PLANNED_SQUARE_COUNT = 300
_TYPICAL_OBJECT_COUNT = 10
_MAX_OBJECT_COUNT = 14
"""A cell with more objects is halved, which leaves about _TYPICAL_OBJECT_COUNT."""
_MIN_SIDE, _MAX_SIDE = 4, 40
"""The range of a square's longer side, in object sides."""


@dataclass(frozen=True, eq=False)
class DrawnSquare:
    entry: ImageEntry
    box: Box
    open_share: float
    """The share of the image that is inside `box` and unchecked."""
    exposure: float


def draw_squares(entries: Sequence[ImageEntry], seed: int = 0) -> Iterator[DrawnSquare]:
    """Yield the unchecked squares of `entries` in the order in which to check them.

    Images take turns in proportion to their counts, from a random start. Within an image the squares are drawn
    without replacement, with probabilities in proportion to their exposures.
    """
    entries = [entry for entry in entries if entry.is_open]
    mean_count = sum(entry.object_count for entry in entries) / max(len(entries), 1)
    exposures = [compute_exposure(float(entry.object_count), 1.0, mean_count) for entry in entries]
    queue = []
    for index, entry in enumerate(entries):
        checked_count = int(mask_points_in_boxes(entry.points, entry.measurement.checked_cells).sum())
        checked_share = min(count.areas.checked_share for count in entry.counts.values())
        checked_exposure = compute_exposure(float(checked_count), checked_share, mean_count)
        start = _TYPICAL_OBJECT_COUNT * random.Random(f"{seed} {entry.digest}").random()
        queue.append(((checked_exposure + start) / exposures[index], index))
    heapq.heapify(queue)
    remaining: dict[int, Iterator[DrawnSquare]] = {}
    while queue:
        position, index = heapq.heappop(queue)
        if index not in remaining:
            remaining[index] = iter(_order_squares(entries[index], mean_count, seed))
        if square := next(remaining[index], None):
            yield square
            heapq.heappush(queue, (position + square.exposure / exposures[index], index))


def count_required_squares(
    corrected: CorrectedCounts, entries: Sequence[ImageEntry], squares: Sequence[DrawnSquare], precision: float
) -> int | None:
    """Return how many of `squares` bring the 90% interval of the total of `entries` within ± `precision` of it.

    `precision` is a fraction. Returns None if all of `squares` are too few.
    """
    indices, total = corrected.get_indices(entries), corrected.estimate_total(entries)
    tolerance = max(precision * total.count, 0.5)
    if corrected.model.has_checks and total.high - total.count <= tolerance:
        return 0
    image_indices, exposures = np.zeros(len(squares), int), np.zeros(len(squares))
    for position, square in enumerate(squares):
        if count := square.entry.counts.get(corrected.label):
            object_count = float(mask_points_in_boxes(count.points, [square.box]).sum())
            image_indices[position] = corrected.get_indices([square.entry])[0]
            exposures[position] = compute_exposure(object_count, square.open_share, corrected.model.mean_count)

    def is_sufficient(square_count: int) -> bool:
        planned = np.bincount(image_indices[:square_count], exposures[:square_count], len(corrected.model.strata))
        return INTERVAL_DEVIATIONS * corrected.model.estimate_error(indices, planned).deviation <= tolerance

    square_count = bisect.bisect_left(range(len(squares) + 1), True, lo=1, key=is_sufficient)
    return square_count if square_count <= len(squares) else None


def confirm_square(annotation: Annotation, square: Square, result: ImageResult, marks: Objects) -> Annotation:
    """Record that `marks` are the objects in `square`. Other points that `result` proposes there are rejected."""
    if result.proposal is not None:
        proposal = result.proposal
        is_shown = mask_visible_candidates(annotation, proposal) & square.mask_points(
            proposal.points, proposal.point_labels
        )
        annotation = accept_candidates(annotation, proposal, is_shown)
    return check_square(annotation, square, marks)


def _order_squares(entry: ImageEntry, mean_count: float, seed: int) -> list[DrawnSquare]:
    checked_cells, regions = entry.measurement.checked_cells, entry.measurement.regions
    object_side = max(min(count.object_side for count in entry.counts.values()), 1)
    open_points = entry.points[~mask_points_in_boxes(entry.points, checked_cells)]
    squares = []
    for box, count, cells in _split_cell((0, 0, *entry.image_size), open_points, checked_cells, object_side):
        if share := measure_open_share(box, entry.image_size, cells, regions):
            squares.append(DrawnSquare(entry, box, share, compute_exposure(float(count), share, mean_count)))
    # Sorting exponential variates over the exposures equals drawing the squares one after another.
    return sorted(
        squares, key=lambda square: random.Random(f"{seed} {entry.digest} {square.box}").expovariate(square.exposure)
    )


def _split_cell(
    box: Box, points: FloatArray, checked_cells: Sequence[Box], object_side: float
) -> Iterator[tuple[Box, int, Sequence[Box]]]:
    """Halve `box` recursively. Yields each part, its number of `points` and the checked cells that overlap it.

    The halves do not depend on the counts, so an old and a new square never overlap in part.
    """
    x1, y1, x2, y2 = box
    side, cells = max(x2 - x1, y2 - y1) / object_side, select_overlapping_cells(box, checked_cells)
    has_checked_part = any(
        cell != box and x1 <= cell[0] and y1 <= cell[1] and cell[2] <= x2 and cell[3] <= y2 for cell in cells
    )
    if side <= _MIN_SIDE or (side <= _MAX_SIDE and len(points) <= _MAX_OBJECT_COUNT and not has_checked_part):
        yield box, len(points), cells
        return
    axis = int(y2 - y1 > x2 - x1)
    middle = (box[axis] + box[axis + 2]) // 2
    is_first = points[:, axis] < middle
    first, second = (
        ((x1, y1, x2, middle), (x1, middle, x2, y2)) if axis else ((x1, y1, middle, y2), (middle, y1, x2, y2))
    )
    yield from _split_cell(first, points[is_first], cells, object_side)
    yield from _split_cell(second, points[~is_first], cells, object_side)
