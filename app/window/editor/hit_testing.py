"""Which shape is under the cursor. `scale` is in widget pixels per image pixel."""

from dataclasses import dataclass, replace

import numpy as np

from ....annotation.edits import Selection
from ....annotation.objects import BoolArray, FloatArray
from ....annotation.proposal import Proposal
from ..canvas.markers import compute_marker_radius
from ..canvas.viewport import Box, Point
from .session import EditorSession

_HANDLE_RADIUS = 6
"""In widget pixels, as is the next."""
_MAX_MARKER_REACH = 50


@dataclass(frozen=True)
class Hit:
    selection: Selection
    """One shape."""
    label: str
    center: Point
    extent: Box
    is_box: bool = False
    score: float | None = None
    """Of a candidate."""
    edges: tuple[bool, ...] = ()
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


def _hit_candidate(proposal: Proposal, row: int) -> Hit:
    candidate = proposal.select_objects(np.array([row]))
    center, extent = tuple(candidate.centers[0].tolist()), tuple(candidate.known_extents[0].tolist())
    return Hit(Selection(proposed=candidate), candidate.labels[0], center, extent, score=float(proposal.scores[row]))


def find_weak_hit(session: EditorSession, point: Point, scale: float) -> Hit | None:
    """Return the candidate under the threshold whose marker would cover `point`."""
    if session.proposal is None:
        return None
    distance, index = _find_nearest(session.proposal.points[session.weak_rows], point)
    is_covered = distance * scale <= get_marker_radius(session, session.active_label, scale)
    return _hit_candidate(session.proposal, session.weak_rows[index]) if is_covered else None


def find_hit(session: EditorSession, point: Point, scale: float) -> Hit | None:
    """Return the shape at the image position `point`. The points view has no handles on the edges."""
    annotation, proposed, shows_boxes = session.annotation, session.proposed, session.style.shows_boxes
    objects, rejected = annotation.objects, annotation.rejected
    negative_rows = np.flatnonzero(rejected.is_box)

    def hit_shape(index: int) -> Hit:
        """`index` counts the objects, then the negative boxes, then the proposed points."""
        if index < len(objects):
            table, row, selection = objects, index, Selection(rows=np.array([index]))
        elif index < len(objects) + len(negative_rows):
            table, row = rejected, int(negative_rows[index - len(objects)])
            selection = Selection(negative_rows=np.array([row]))
        else:
            assert session.proposal is not None
            return _hit_candidate(session.proposal, session.proposed_rows[index - len(objects) - len(negative_rows)])
        center, extent = tuple(table.centers[row].tolist()), tuple(boxes[index].tolist())
        return Hit(selection, table.labels[row], center, extent, bool(table.is_box[row]))

    boxes = np.concatenate(
        [
            annotation.extents if shows_boxes else objects.boxes,
            rejected.boxes[negative_rows],
            proposed.known_extents if shows_boxes else proposed.boxes,
        ]
    )
    index, edges = _find_box(boxes, point, scale, with_sides=shows_boxes)
    if index is not None:
        return replace(hit_shape(index), edges=edges)
    centers = objects.centers, rejected.centers[negative_rows], proposed.centers
    distance, index = _find_nearest(np.concatenate(centers), point)
    if distance * scale > _MAX_MARKER_REACH:
        return None
    hit = hit_shape(index)
    return hit if distance * scale <= get_marker_radius(session, hit.label, scale) + 2 else None


def _find_box(
    boxes: FloatArray, point: Point, scale: float, *, with_sides: bool
) -> tuple[int | None, tuple[bool, ...]]:
    """Return the index of the box with a corner at `point`, and its edges there.

    `with_sides`, a single edge counts too, and failing that the ellipse inside the box.
    """
    (x, y), reach = point, _HANDLE_RADIUS / scale
    rows = np.flatnonzero((boxes[:, 0] <= x + reach) & (boxes[:, 2] >= x - reach))
    near = boxes[rows]
    sizes: FloatArray = near[:, 2:] - near[:, :2]
    # The handles of a small box shrink with it, since a box on the neighboring object starts close to them.
    radii: FloatArray = (sizes.min(axis=1, keepdims=True) / 6).clip(0, reach)
    depths: FloatArray = (near - (x, y, x, y)) * (-1, -1, 1, 1)
    edges: BoolArray = (np.abs(depths) < radii) & (depths > -radii).all(axis=1, keepdims=True)
    offsets: FloatArray = (depths[:, :2] - depths[:, 2:]) / sizes.clip(1e-6)
    is_hit = edges.sum(axis=1) >= (1 if with_sides else 2)
    if with_sides and not is_hit.any():
        is_hit = np.hypot(*offsets.T) < 1
    if not is_hit.any():
        return None, ()
    distances: FloatArray = np.abs(offsets).max(axis=1)
    best = int(np.where(is_hit, distances, np.inf).argmin())
    return int(rows[best]), tuple(edges[best].tolist())
