"""Which shape is under the cursor. `scale` is in widget pixels per image pixel."""

from dataclasses import dataclass

import numpy as np

from ....annotation.edits import Selection
from ....annotation.objects import FloatArray
from ..canvas.markers import compute_marker_radius
from ..canvas.viewport import Point
from .session import EditorSession, compute_extents

_HANDLE_RADIUS = 6
"""In widget pixels."""


@dataclass(frozen=True)
class Hit:
    selection: Selection
    """One shape."""
    edges: tuple[bool, ...] = (False,) * 4
    """Which of its left, top, right and bottom edges were hit."""


def get_marker_radius(session: EditorSession, label: str, scale: float) -> float:
    """Return the radius in widget pixels."""
    return compute_marker_radius(session.get_object_side(label), scale, session.style.size_factor)


def _find_nearest(points: FloatArray, point: Point) -> tuple[float, int]:
    """Return the distance to the nearest of the (N, 2) `points`, and its index."""
    if not len(points):
        return np.inf, 0
    squared_distances = (points[:, 0] - point[0]) ** 2 + (points[:, 1] - point[1]) ** 2
    index = int(squared_distances.argmin())
    return float(np.sqrt(squared_distances[index])), index


def find_weak_candidate(session: EditorSession, point: Point, scale: float) -> int | None:
    """Return the row in the proposal of the candidate under the threshold whose marker would cover `point`."""
    if session.proposal is None:
        return None
    distance, index = _find_nearest(session.proposal.points[session.weak_rows], point)
    is_covered = distance * scale <= get_marker_radius(session, session.active_label, scale)
    return int(session.weak_rows[index]) if is_covered else None


def find_hit(session: EditorSession, point: Point, scale: float) -> Hit | None:
    """Return the shape at the image position `point`. The points view has no handles on the edges."""
    annotation, proposed, shows_boxes = session.annotation, session.proposed, session.style.shows_boxes
    objects, negative_rows = annotation.objects, np.flatnonzero(annotation.rejected.is_box)

    def select_shape(index: int) -> Selection:
        """`index` counts the objects, then the proposed points, then the negative boxes."""
        if index < len(objects):
            return Selection(rows=np.array([index]))
        if index < len(objects) + len(proposed):
            return Selection(proposed=proposed[[index - len(objects)]])
        return Selection(negative_rows=negative_rows[[index - len(objects) - len(proposed)]])

    boxes = np.concatenate(
        [
            annotation.extents if shows_boxes else objects.boxes,
            compute_extents(proposed) if shows_boxes else proposed.boxes,
            annotation.rejected.boxes[negative_rows],
        ]
    )
    index, edges = _find_box(boxes, point, scale, with_sides=shows_boxes)
    if index is not None:
        return Hit(select_shape(index), edges)
    centers = objects.centers, proposed.centers, annotation.rejected.centers[negative_rows]
    distance, index = _find_nearest(np.concatenate(centers), point)
    if not np.isfinite(distance):
        return None
    selection = select_shape(index)
    label = selection.get_objects(annotation).labels[0]
    return Hit(selection) if distance * scale <= get_marker_radius(session, label, scale) + 2 else None


def _find_box(
    boxes: FloatArray, point: Point, scale: float, *, with_sides: bool
) -> tuple[int | None, tuple[bool, ...]]:
    """Return the index of the box with a corner at `point`, and its edges there.

    `with_sides`, a single edge counts too, and failing that the ellipse inside the box.
    """
    (x, y), reach = point, _HANDLE_RADIUS / scale
    rows = np.flatnonzero((boxes[:, 0] <= x + reach) & (boxes[:, 2] >= x - reach))
    near = boxes[rows]
    sizes = near[:, 2:] - near[:, :2]
    # The handles of a small box shrink with it, since a box on the neighboring object starts close to them.
    radii = np.minimum(reach, sizes.min(axis=1) / 6)[:, None]
    depths = (near - (x, y, x, y)) * (-1, -1, 1, 1)
    edges = (np.abs(depths) < radii) & (depths > -radii).all(axis=1, keepdims=True)
    offsets = (depths[:, :2] - depths[:, 2:]) / np.maximum(sizes, 1e-6)
    is_hit = edges.sum(axis=1) >= (1 if with_sides else 2)
    if with_sides and not is_hit.any():
        is_hit = np.hypot(*offsets.T) < 1
    if not is_hit.any():
        return None, ()
    best = int(np.where(is_hit, np.abs(offsets).max(axis=1), np.inf).argmin())
    return int(rows[best]), tuple(edges[best].tolist())
