"""The marker layers that show a session, and hit testing on them."""

from dataclasses import dataclass

import numpy as np

from ....annotation.edits import Selection, mask_unconfirmed_objects
from ....annotation.objects import FloatArray, Objects, compute_box_sides
from ..canvas.markers import BoxLayer, Layer, MarkerLayer, MarkerShape, compute_marker_radius
from ..canvas.viewport import Point
from .session import EditorSession
from .snapshot import Changes

NEGATIVE_COLOR = "#ff5f6d"
SELECTION_COLOR = "#ffffff"
_UNCOUNTED_COLOR = "#9aa1ab"
_HANDLE_RADIUS = 6


def create_annotation_layers(session: EditorSession) -> dict[str, Layer]:
    """Confirmed points are circles and proposed ones diamonds, so that no state depends on color alone."""
    annotation, proposed = session.annotation, session.proposed
    objects, rejected = annotation.objects, annotation.rejected
    is_unconfirmed = mask_unconfirmed_objects(annotation)
    layers: dict[str, Layer] = {}
    for label in session.labels:
        color, side = session.get_color(label), session.get_object_side(label)
        has_label = objects.labels == label
        is_shown = has_label & annotation.is_counted
        unconfirmed = [objects.centers[is_shown & is_unconfirmed], proposed.centers[proposed.labels == label]]
        layers[f"proposed {label}"] = MarkerLayer(np.concatenate(unconfirmed), color, side, MarkerShape.DIAMOND)
        layers[f"confirmed {label}"] = MarkerLayer(objects.centers.compress(is_shown & ~is_unconfirmed, 0), color, side)
        layers[f"boxes {label}"] = BoxLayer(objects.boxes[has_label & objects.is_box], color)
    side = session.get_object_side()
    negatives = rejected[np.flatnonzero(rejected.is_box)]
    changes = session.snapshot.changes if session.snapshot and not annotation.is_finished else Changes()
    return layers | {
        "added": MarkerLayer(changes.added, SELECTION_COLOR, side, padding=7),
        "relabelled": MarkerLayer(changes.relabelled, SELECTION_COLOR, side, MarkerShape.SQUARE, 7),
        "removed": MarkerLayer(changes.removed, SELECTION_COLOR, side, MarkerShape.CROSS),
        "uncounted": MarkerLayer(objects.centers[~annotation.is_counted & objects.is_distinct], _UNCOUNTED_COLOR, side),
        "unsure": MarkerLayer(objects.centers[objects.is_unsure], NEGATIVE_COLOR, side, MarkerShape.TRIANGLE, 6),
        "negative boxes": BoxLayer(negatives.boxes, NEGATIVE_COLOR, is_dashed=True),
        "negative centers": MarkerLayer(negatives.centers, NEGATIVE_COLOR, side, MarkerShape.CROSS),
    }


def create_highlight_layers(name: str, objects: Objects, object_side: float, shape: MarkerShape) -> dict[str, Layer]:
    if not len(objects):
        return {}
    return {
        f"{name} points": MarkerLayer(objects.centers, SELECTION_COLOR, object_side, shape, padding=3),
        f"{name} boxes": BoxLayer(objects.boxes[objects.is_box], SELECTION_COLOR, is_dashed=True),
    }


@dataclass(frozen=True)
class Hit:
    selection: Selection
    """One shape."""
    fixed_corner: Point | None = None
    """If a corner of a box was hit: the opposite corner."""


def _find_nearest(points: FloatArray, point: Point) -> tuple[float, int]:
    """Return the distance to the nearest of the (N, 2) `points`, and its index."""
    if not len(points):
        return np.inf, 0
    squared_distances = (points[:, 0] - point[0]) ** 2 + (points[:, 1] - point[1]) ** 2
    index = int(squared_distances.argmin())
    return float(np.sqrt(squared_distances[index])), index


def find_hit(session: EditorSession, point: Point, scale: float) -> Hit | None:
    """Return the marker or the box corner at the image position `point`, at `scale` widget pixels per image pixel."""
    objects, rejected, proposed = session.annotation.objects, session.annotation.rejected, session.proposed
    box_rows, negative_rows = np.flatnonzero(objects.is_box), np.flatnonzero(rejected.is_box)
    boxes = np.concatenate([objects.boxes[box_rows], rejected.boxes[negative_rows]])
    corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2)
    centers = objects.centers, proposed.centers, rejected.centers[negative_rows]
    distance, index, table_index = min((*_find_nearest(points, point), order) for order, points in enumerate(centers))

    corner_distance, corner_index = _find_nearest(corners, point)
    box_index = corner_index // 4
    # The handles of a small box shrink with it, since a box on the neighboring object starts close to them.
    handle_radius = min(_HANDLE_RADIUS / scale, compute_box_sides(boxes)[box_index] / 7) if len(boxes) else 0
    if corner_distance <= handle_radius and corner_distance < distance:
        if box_index < len(box_rows):
            selection = Selection(rows=box_rows[[box_index]])
        else:
            selection = Selection(negative_rows=negative_rows[[box_index - len(box_rows)]])
        x, y = corners[corner_index ^ 2].tolist()
        return Hit(selection, (x, y))

    if not np.isfinite(distance):
        return None
    label = (objects.labels, proposed.labels, rejected.labels[negative_rows])[table_index][index]
    if distance * scale > compute_marker_radius(session.get_object_side(label), scale) + 2:
        return None
    if table_index == 0:
        return Hit(Selection(rows=np.array([index])))
    if table_index == 1:
        return Hit(Selection(proposed=proposed[[index]]))
    return Hit(Selection(negative_rows=negative_rows[[index]]))
