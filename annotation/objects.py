"""Points and boxes as parallel arrays. Coordinates are pixels of the upright image."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from scipy.spatial import KDTree

type Point = tuple[float, float]
type Box = tuple[float, float, float, float]
type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]

DEFAULT_LABEL = "object"

# A point marks the same object as a box when it is inside the box's ellipse shrunk by this factor.
SAME_OBJECT_RADIUS = 0.5
# A point with a drawn extent must also overlap the box by this intersection over union.
_SAME_OBJECT_OVERLAP = 0.5
_MAX_EXHAUSTIVE_BOX_COUNT = 16


class Origin(IntEnum):
    USER = 0
    MODEL = 1
    """The model proposed the position, or MaskCount generated the box."""


class ExtentOrigin(IntEnum):
    ASSUMED = 0
    """The typical size of the label."""
    PREDICTED = 1
    DRAWN = 2


def compute_box_centers(boxes: FloatArray) -> FloatArray:
    """(N, 4) boxes as x1, y1, x2, y2 -> (N, 2) centers."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def compute_box_sides(boxes: FloatArray) -> FloatArray:
    """(N, 4) boxes -> (N,) sides, where side = sqrt(width * height)."""
    sides: FloatArray = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))
    return sides


def make_boxes(centers: FloatArray, sizes: FloatArray) -> FloatArray:
    """(N, 2) centers and (N, 2) widths and heights -> (N, 4) boxes."""
    return np.hstack([centers - sizes / 2, centers + sizes / 2])


def make_square_boxes(centers: FloatArray, sides: FloatArray | float) -> FloatArray:
    """(N, 2) centers and (N,) sides -> (N, 4) boxes."""
    return make_boxes(centers, np.asarray(sides).reshape(-1, 1))


def list_corners(box: Sequence[float]) -> tuple[Point, ...]:
    x1, y1, x2, y2 = box
    return (x1, y1), (x2, y1), (x2, y2), (x1, y2)


def measure_box_overlaps(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the intersection over union (N,) of corresponding rows of two (N, 4) arrays of boxes."""
    starts: FloatArray = np.maximum(first[:, :2], second[:, :2])
    stops: FloatArray = np.minimum(first[:, 2:], second[:, 2:])
    intersections = _compute_areas(starts, stops)
    unions: FloatArray = _compute_areas(first[:, :2], first[:, 2:]) + _compute_areas(second[:, :2], second[:, 2:])
    unions -= intersections
    overlaps: FloatArray = intersections / unions.clip(1e-12)
    return overlaps


def _compute_areas(starts: FloatArray, stops: FloatArray) -> FloatArray:
    sizes: FloatArray = stops - starts
    areas: FloatArray = sizes.clip(0).prod(axis=1, dtype=np.float64)
    return areas


def build_point_tree(points: FloatArray) -> KDTree:
    """scipy is imported on first use, since it would add a third of a second to the window's start."""
    from scipy.spatial import KDTree

    return KDTree(points)


def find_central_points(boxes: FloatArray, points: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the index pairs of each box and the points within SAME_OBJECT_RADIUS, by box and then by distance."""
    centers = compute_box_centers(boxes)
    sizes: FloatArray = boxes[:, 2:] - boxes[:, :2]
    half_sizes: FloatArray = sizes.clip(2e-6) / 2
    radii: FloatArray = half_sizes.max(axis=1) * SAME_OBJECT_RADIUS + 1e-6
    if len(boxes) <= _MAX_EXHAUSTIVE_BOX_COUNT:
        gaps: FloatArray = np.abs(points[:, 0] - centers[:, :1])
        box_indices, point_indices = np.nonzero(gaps <= radii[:, None])
    else:
        neighbors = build_point_tree(points).query_ball_point(centers, radii)
        box_indices = np.repeat(np.arange(len(boxes)), list(map(len, neighbors)))
        point_indices = np.fromiter(chain.from_iterable(neighbors), np.intp, len(box_indices))
    offsets: FloatArray = points[point_indices] - centers[box_indices]
    distances: FloatArray = np.linalg.norm(offsets / half_sizes[box_indices], axis=1)
    order = np.lexsort((distances, box_indices))
    order = order[distances[order] <= SAME_OBJECT_RADIUS]
    return box_indices[order], point_indices[order]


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
    sizes: FloatArray
    """(N, 2) width and height of a point's extent, which is centered on it; 0 if unknown. Unused for a box."""
    extent_origins: NDArray[np.uint8]
    is_outline: BoolArray
    """The row is a point with a drawn extent that stands for another tool's shape in `sources`, such as a circle."""

    @classmethod
    def from_boxes(cls, boxes: ArrayLike, labels: str | Sequence[str], origin: Origin = Origin.USER) -> Objects:
        corners = np.asarray(boxes, np.float64).reshape(-1, 2, 2)
        extent_origin = ExtentOrigin.DRAWN if origin == Origin.USER else ExtentOrigin.ASSUMED
        return cls._from_corners(corners, labels, origin, extent_origin, is_box=True)

    @classmethod
    def from_points(
        cls,
        points: ArrayLike,
        labels: str | Sequence[str],
        origin: Origin = Origin.USER,
        *,
        sizes: ArrayLike | None = None,
        extent_origin: ExtentOrigin = ExtentOrigin.PREDICTED,
    ) -> Objects:
        """`extent_origin` is that of `sizes` (N, 2). Without them the extents are assumed."""
        corners = np.asarray(points, np.float64).reshape(-1, 1, 2)
        if sizes is None:
            return cls._from_corners(corners, labels, origin, ExtentOrigin.ASSUMED, is_box=False)
        objects = cls._from_corners(corners, labels, origin, extent_origin, is_box=False)
        objects.sizes[:] = np.asarray(sizes, np.float64).reshape(-1, 2)
        return objects

    @classmethod
    def _from_corners(
        cls, corners: FloatArray, labels: str | Sequence[str], origin: Origin, extent_origin: int, *, is_box: bool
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
            sizes=np.zeros((row_count, 2)),
            extent_origins=np.full(row_count, extent_origin, np.uint8),
            is_outline=np.zeros(row_count, bool),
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
        columns = (getattr(self, column.name) for column in fields(self))
        if isinstance(rows, slice):
            return Objects(*(column[rows] for column in columns))
        indices = np.arange(len(self))[rows]
        return Objects(*(column.take(indices, axis=0) for column in columns))  # Several times faster than indexing.

    def __eq__(self, other: object) -> bool:
        """Compare every column except `sources`."""
        return isinstance(other, Objects) and all(
            np.array_equal(getattr(self, column.name), getattr(other, column.name))
            for column in fields(self)
            if column.name != "sources"
        )

    def assign(self, rows: IntArray | BoolArray, **values: Any) -> Objects:
        """Return a table in which `rows` of the named columns have `values`; this one if `rows` selects nothing."""
        if not len(self.is_box[rows]):
            return self
        columns = {name: getattr(self, name).copy() for name in values}
        for name, value in values.items():
            columns[name][rows] = value
        return replace(self, **columns)

    def append(self, *additions: Objects) -> Objects:
        """Return a table with the rows of `additions` at its end; this one if there are none."""
        return Objects.concatenate([self, *additions]) if any(map(len, additions)) else self

    def remove(self, rows: IntArray | BoolArray) -> Objects:
        """Return a table without `rows`; this one if `rows` selects nothing."""
        kept = np.delete(np.arange(len(self)), rows)
        return self if len(kept) == len(self) else self[kept]

    def scale_by(self, factors: FloatArray) -> Objects:
        """Multiply all coordinates by the positive (2,) `factors`."""
        is_outline = self.is_outline & (factors == 1).all()
        return replace(self, boxes=self.boxes * np.tile(factors, 2), sizes=self.sizes * factors, is_outline=is_outline)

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
    def extent_sizes(self) -> FloatArray:
        """(N, 2) width and height of each box or point's extent; 0 if unknown. `Annotation.extents` fills those in."""
        return np.where(self.is_box[:, None], self.boxes[:, 2:] - self.boxes[:, :2], self.sizes)

    @cached_property
    def known_extents(self) -> FloatArray:
        """(N, 4) unclipped boxes of `extent_sizes`."""
        return make_boxes(self.centers, self.extent_sizes)

    @cached_property
    def is_drawn_box(self) -> BoolArray:
        return np.asarray(self.is_box & (self.extent_origins == ExtentOrigin.DRAWN))

    @cached_property
    def is_unfitted(self) -> BoolArray:
        """Per row: it is a point without a box of its own."""
        return np.asarray(~self.is_box & (self.extent_origins == ExtentOrigin.ASSUMED))

    @cached_property
    def enclosing_rows(self) -> IntArray:
        """Per row, the box or outline of its label that marks the same object, or -1.

        A box encloses at most one point and one outline, and an outline at most one point.
        """
        enclosing_rows = np.full(len(self), -1)
        outer_rows, inner_rows = np.flatnonzero(self.is_box | self.is_outline), np.flatnonzero(~self.is_box)
        if not len(outer_rows) or not len(inner_rows):
            return enclosing_rows

        outer_indices, inner_indices = find_central_points(
            self[outer_rows].known_extents, self.centers.take(inner_rows, axis=0)
        )
        outer_rows, inner_rows = outer_rows[outer_indices], inner_rows[inner_indices]
        if not len(outer_rows):
            return enclosing_rows
        outer, inner = self[outer_rows], self[inner_rows]
        overlaps = measure_box_overlaps(outer.known_extents, inner.known_extents)
        is_drawn = (inner.extent_origins == ExtentOrigin.DRAWN) & inner.sizes.all(axis=1)
        is_same = (outer.labels == inner.labels) & (~is_drawn | (outer.is_box & (overlaps > _SAME_OBJECT_OVERLAP)))
        occupied = set()
        columns = (outer_rows, inner_rows, inner.is_outline)
        for outer_row, inner_row, is_outline in zip(*(column[is_same].tolist() for column in columns), strict=True):
            if (outer_row, is_outline) not in occupied and enclosing_rows[inner_row] < 0:
                occupied.add((outer_row, is_outline))
                enclosing_rows[inner_row] = outer_row
        return enclosing_rows

    @cached_property
    def is_distinct(self) -> BoolArray:
        """False for each row that repeats a box or outline."""
        return self.enclosing_rows < 0
