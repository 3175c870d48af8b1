"""Points and boxes as parallel arrays. Coordinates are pixels of the upright image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]

DEFAULT_LABEL = "object"

# A point marks the same object as a box when it is inside the box's ellipse shrunk by this factor.
SAME_OBJECT_RADIUS = 0.5


class Origin(IntEnum):
    USER = 0
    MODEL = 1
    """A point that the model proposed, or a box whose size the model estimated."""


def compute_box_centers(boxes: FloatArray) -> FloatArray:
    """(N, 4) boxes as x1, y1, x2, y2 -> (N, 2) centers."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def compute_box_sides(boxes: FloatArray) -> FloatArray:
    """(N, 4) boxes -> (N,) sides, where side = sqrt(width * height)."""
    sides: FloatArray = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))
    return sides


def make_square_boxes(centers: FloatArray, sides: FloatArray | float) -> FloatArray:
    """(N, 2) centers and (N,) sides -> (N, 4) boxes."""
    half_sides = np.asarray(sides).reshape(-1, 1) / 2
    return np.hstack([centers - half_sides, centers + half_sides])


def measure_box_distances(points: FloatArray, box: FloatArray) -> FloatArray:
    """Return the distances (N,) of `points` from the center of `box`, where the box's inscribed ellipse is at 1."""
    offsets = (points - (box[:2] + box[2:]) / 2) / np.maximum((box[2:] - box[:2]) / 2, 1e-6)
    distances: FloatArray = np.hypot(offsets[:, 0], offsets[:, 1])
    return distances


@dataclass(frozen=True, eq=False)
class Objects:
    """An immutable table with one row per point or box."""

    boxes: FloatArray
    """(N, 4) as x1, y1, x2, y2 with x1 <= x2 and y1 <= y2. A point has x1 == x2 and y1 == y2."""
    is_box: BoolArray
    labels: NDArray[np.object_]
    origins: NDArray[np.uint8]
    is_unsure: BoolArray
    sources: NDArray[np.object_]
    """The LabelMe shape that each row was read from, or None. It preserves keys of other tools. Never mutated."""

    @classmethod
    def from_boxes(cls, boxes: ArrayLike, labels: str | Sequence[str], origin: Origin = Origin.USER) -> Objects:
        corners = np.asarray(boxes, np.float64).reshape(-1, 2, 2)
        return cls._from_corners(corners, labels, origin, is_box=True)

    @classmethod
    def from_points(cls, points: ArrayLike, labels: str | Sequence[str], origin: Origin = Origin.USER) -> Objects:
        corners = np.asarray(points, np.float64).reshape(-1, 1, 2)
        return cls._from_corners(corners, labels, origin, is_box=False)

    @classmethod
    def _from_corners(
        cls, corners: FloatArray, labels: str | Sequence[str], origin: Origin, *, is_box: bool
    ) -> Objects:
        row_count = len(corners)
        label_array = np.empty(row_count, object)
        label_array[:] = labels
        return cls(
            boxes=np.hstack([corners.min(axis=1), corners.max(axis=1)]),
            is_box=np.full(row_count, is_box),
            labels=label_array,
            origins=np.full(row_count, origin, np.uint8),
            is_unsure=np.zeros(row_count, bool),
            sources=np.empty(row_count, object),
        )

    @classmethod
    def create_empty(cls) -> Objects:
        return cls.from_points([], [])

    @classmethod
    def concatenate(cls, tables: Iterable[Objects]) -> Objects:
        parts = [cls.create_empty(), *tables]
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: IntArray | BoolArray | slice | list[int]) -> Objects:
        return Objects(*(getattr(self, column.name)[rows] for column in fields(self)))

    def __eq__(self, other: object) -> bool:
        """Compare every column except `sources`."""
        return isinstance(other, Objects) and all(
            np.array_equal(getattr(self, column.name), getattr(other, column.name))
            for column in fields(self)
            if column.name != "sources"
        )

    @cached_property
    def centers(self) -> FloatArray:
        return compute_box_centers(self.boxes)

    @cached_property
    def sides(self) -> FloatArray:
        return compute_box_sides(self.boxes)

    @cached_property
    def label_names(self) -> tuple[str, ...]:
        """The distinct labels in order of first appearance."""
        return tuple(dict.fromkeys(self.labels.tolist()))

    @cached_property
    def is_distinct(self) -> BoolArray:
        """False for each point that marks the same object as a box of its label. A box absorbs at most one point."""
        is_distinct = np.ones(len(self), bool)
        point_indices = np.flatnonzero(~self.is_box)
        if not len(point_indices):
            return is_distinct
        points = self.centers[point_indices]
        box_indices, sorted_x = np.flatnonzero(self.is_box), np.sort(points[:, 0])
        margins = (self.boxes[box_indices, 2] - self.boxes[box_indices, 0]) * SAME_OBJECT_RADIUS / 2 + 1e-6
        starts, stops = (np.searchsorted(sorted_x, self.centers[box_indices, 0] + sign * margins) for sign in (-1, 1))
        for box_index in box_indices[stops > starts]:  # Only boxes with a point in their range of x.
            distances = measure_box_distances(points, self.boxes[box_index])
            nearby = np.flatnonzero(distances <= SAME_OBJECT_RADIUS)
            for index in point_indices[nearby[np.argsort(distances[nearby])]]:
                if is_distinct[index] and self.labels[index] == self.labels[box_index]:
                    is_distinct[index] = False
                    break
        return is_distinct
