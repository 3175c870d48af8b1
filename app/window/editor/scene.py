"""The marker layers that show a session."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ....annotation.edits import Selection, mask_unconfirmed_objects
from ....annotation.objects import FloatArray, IntArray
from ..canvas.markers import BoxLayer, Layer, MarkerLayer, MarkerShape, TextLayer
from ..canvas.viewport import Point
from .hit_testing import Hit, find_weak_hit, get_marker_radius
from .session import EditorSession, Tool
from .snapshot import Changes

NEGATIVE_COLOR = "#ff5f6d"
SELECTION_COLOR = "#ffffff"
OTHER_MATCH_COLOR = "#ff7bf2"
_UNCOUNTED_COLOR = "#9aa1ab"
_WEAK_OPACITY = 0.55
_EXTENT_LINE_WIDTH = 1.6
_CURSOR_RADIUS_IN_SIDES = 1.5


def _create_markers(
    session: EditorSession,
    points: FloatArray,
    color: str,
    shape: MarkerShape,
    padding: float = 0,
    label: str | None = None,
) -> MarkerLayer:
    return MarkerLayer(points, color, session.get_object_side(label), shape, padding, session.style.size_factor)


def create_annotation_layers(session: EditorSession) -> dict[str, Layer]:
    """Confirmed and proposed objects differ in shape or line, so that no state depends on color alone."""
    annotation, proposed = session.annotation, session.proposed
    objects = annotation.objects
    is_unconfirmed = mask_unconfirmed_objects(annotation)
    scores = np.zeros(0) if session.proposal is None else session.proposal.scores[session.proposed_rows]
    layers: dict[str, Layer] = {}
    if session.style.shows_weak_candidates:
        layers["weak"] = _create_weak_markers(session, session.weak_rows)
    for label in session.labels:
        color, has_label, is_proposed = session.get_color(label), objects.labels == label, proposed.labels == label
        is_shown = has_label & annotation.is_counted
        is_confirmed, is_unreviewed = is_shown & ~is_unconfirmed, is_shown & is_unconfirmed
        if session.style.shows_boxes:
            boxes = np.concatenate([annotation.extents[is_unreviewed], proposed.known_extents[is_proposed]])
            layers[f"proposed {label}"] = BoxLayer(boxes, color, is_dashed=True, width=_EXTENT_LINE_WIDTH)
            layers[f"extents {label}"] = BoxLayer(
                annotation.extents.compress(is_confirmed, 0), color, width=_EXTENT_LINE_WIDTH
            )
            is_confirmed &= objects.is_box  # Only exemplars keep their circle.
        else:
            points = np.concatenate([objects.centers[is_unreviewed], proposed.centers[is_proposed]])
            layers[f"proposed {label}"] = replace(
                _create_markers(session, points, color, MarkerShape.DIAMOND, label=label),
                scores=np.concatenate([np.ones(is_unreviewed.sum()), scores[is_proposed]]),
            )
        points = objects.centers.compress(is_confirmed, 0)
        layers[f"confirmed {label}"] = _create_markers(session, points, color, MarkerShape.CIRCLE, label=label)
        layers[f"boxes {label}"] = BoxLayer(objects.boxes[has_label & objects.is_box], color)
    negatives = session.count_inputs[1]
    changes = session.snapshot.changes if session.snapshot and not annotation.is_finished else Changes()
    accents = {
        "other match": (session.other_match_points, OTHER_MATCH_COLOR, MarkerShape.CIRCLE, 4),
        "added": (changes.added, SELECTION_COLOR, MarkerShape.CIRCLE, 7),
        "relabelled": (changes.relabelled, SELECTION_COLOR, MarkerShape.SQUARE, 7),
        "removed": (changes.removed, SELECTION_COLOR, MarkerShape.CROSS, 0),
        "uncounted": (
            objects.centers[~annotation.is_counted & objects.is_distinct],
            _UNCOUNTED_COLOR,
            MarkerShape.CIRCLE,
            0,
        ),
        "unsure": (objects.centers[objects.is_unsure], NEGATIVE_COLOR, MarkerShape.TRIANGLE, 6),
        "negative centers": (negatives.centers, NEGATIVE_COLOR, MarkerShape.CROSS, 0),
    }
    layers |= {name: _create_markers(session, *values) for name, values in accents.items() if len(values[0])}
    return layers | {"negative boxes": BoxLayer(negatives.boxes, NEGATIVE_COLOR, is_dashed=True)}


def _create_weak_markers(session: EditorSession, rows: IntArray) -> MarkerLayer:
    points = np.zeros((0, 2)) if session.proposal is None else session.proposal.points[rows]
    return replace(_create_markers(session, points, SELECTION_COLOR, MarkerShape.DIAMOND), opacity=_WEAK_OPACITY)


def create_cursor_layers(session: EditorSession, point: Point, hit: Hit | None, scale: float) -> dict[str, Layer]:
    """Return the weak candidates around the cursor, and the highlight and caption of what a click would act on."""
    layers: dict[str, Layer] = {}
    if session.proposal is not None and session.tool is Tool.POINT:
        offsets: FloatArray = session.proposal.points[session.weak_rows] - point
        rows = session.weak_rows[np.hypot(*offsets.T) < _CURSOR_RADIUS_IN_SIDES * session.get_object_side()]
        layers["nearby weak"] = _create_weak_markers(session, rows)
        if hit is None and (hit := find_weak_hit(session, point, scale)):
            hit = replace(hit, label=session.active_label)
    if hit is None:
        return layers
    if session.style.shows_boxes or hit.is_box:
        layers["hover boxes"] = BoxLayer(np.array([hit.extent]), SELECTION_COLOR, width=2.5)
        anchor, offset = (hit.center[0], hit.extent[1]), 5.0
    else:
        layers["hover points"] = _create_markers(
            session, np.array([hit.center]), SELECTION_COLOR, MarkerShape.CIRCLE, 3, hit.label
        )
        anchor, offset = hit.center, get_marker_radius(session, hit.label, scale) + 9
    caption = (
        f"{hit.label if len(session.labels) > 1 else ''} {'' if hit.score is None else f'{hit.score:.0%}'}".strip()
    )
    return layers | {"caption": TextLayer(anchor, caption, offset)} if caption else layers


def create_highlight_layers(
    session: EditorSession, name: str, selection: Selection, shape: MarkerShape, offset: ArrayLike = (0, 0)
) -> dict[str, Layer]:
    """`offset` is in image pixels."""
    if not selection:
        return {}
    objects, extents = selection.get_objects(session.annotation), session.get_extents(selection) + np.tile(offset, 2)
    if session.style.shows_boxes:
        return {f"{name} boxes": BoxLayer(extents, SELECTION_COLOR, width=2.5)}
    return {
        f"{name} points": _create_markers(
            session, objects.centers + offset, SELECTION_COLOR, shape, 3, objects.labels[0]
        ),
        f"{name} boxes": BoxLayer(extents[objects.is_box], SELECTION_COLOR, is_dashed=True),
    }
