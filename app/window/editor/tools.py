"""What a click or a drag of the left button does, per tool. Positions are image pixels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ....annotation import edits
from ....annotation.edits import Selection
from ....annotation.limits import MAX_EXEMPLAR_ASPECT_RATIO, MIN_EXEMPLAR_SIDE
from ....annotation.model import Annotation
from ....annotation.objects import BoolArray, FloatArray, list_corners
from ....annotation.proposal import EXEMPLAR_COUNT
from ....annotation.regions import mask_points_in_boxes, mask_points_in_polygon
from ..canvas.markers import Layer, MarkerShape
from ..canvas.viewport import Box, Point, span_box
from .hit_testing import Hit, find_weak_hit
from .scene import NEGATIVE_COLOR, SELECTION_COLOR, create_highlight_layers
from .session import EditorSession, Tool


@dataclass(frozen=True)
class Preview:
    """What the canvas shows of a gesture in progress."""

    vertices: Sequence[Point] = ()
    color: str = SELECTION_COLOR
    layers: Mapping[str, Layer] = field(default_factory=dict)


@dataclass(frozen=True)
class Drag:
    """One drag. Both functions take the cursor's position."""

    move_to: Callable[[Point], Preview]
    finish: Callable[[Point], object]
    is_editing: bool = False
    """Whether it edits as it moves. Other drags hold row indices, so an edit by a key or a reload ends them."""


def drag_box(get_box: Callable[[Point], Box], color: str, on_finish: Callable[[Box], object]) -> Drag:
    return Drag(lambda point: Preview(list_corners(get_box(point)), color), lambda point: on_finish(get_box(point)))


def span_clipped_box(session: EditorSession, first: Point, second: Point) -> Box:
    return span_box(session.clip_point(first), session.clip_point(second))


def _apply_box(session: EditorSession, edit: Callable[[Annotation, Box], Annotation], box: Box) -> None:
    shorter, longer = sorted([box[2] - box[0], box[3] - box[1]])
    if shorter < MIN_EXEMPLAR_SIDE or longer > MAX_EXEMPLAR_ASPECT_RATIO * shorter:
        session.message_posted.emit("That box is too thin. It must reach across one whole object.")
    else:
        session.apply_edit(edit(session.annotation, box))


def _drag_exemplar(session: EditorSession, start: Point) -> Drag:
    """With the “not this” tool, the exemplar is a negative one."""
    is_negative = session.tool is Tool.NEGATIVE
    color = NEGATIVE_COLOR if is_negative else session.get_color(session.active_label)
    add_box = partial(edits.add_box, label=session.active_label, is_negative=is_negative)
    return drag_box(partial(span_clipped_box, session, start), color, partial(_apply_box, session, add_box))


def _drag_edges(session: EditorSession, hit: Hit) -> Drag:
    """Move an edge or a corner of an exemplar, or of the extent of a point, which stays a point."""

    def get_box(point: Point) -> Box:
        x1, y1, x2, y2 = np.where(hit.edges, np.tile(point, 2), hit.extent).tolist()
        return span_clipped_box(session, (x1, y1), (x2, y2))

    def resize_shape(annotation: Annotation, box: Box) -> Annotation:
        return edits.resize_selection(annotation, hit.selection, box)

    return drag_box(get_box, SELECTION_COLOR, partial(_apply_box, session, resize_shape))


def drag_line(session: EditorSession, start: Point, on_finish: Callable[[Point, Point], object]) -> Drag:
    start = session.clip_point(start)

    def finish(point: Point) -> None:
        if session.clip_point(point) != start:
            on_finish(start, session.clip_point(point))

    return Drag(lambda point: Preview((start, session.clip_point(point))), finish)


def _drag_shapes(session: EditorSession, start: Point, selection: Selection) -> Drag:
    def move_to(point: Point) -> Preview:
        offset = edits.limit_offset(session.annotation, selection, np.subtract(point, start))
        return Preview(layers=create_highlight_layers(session, "hover", selection, MarkerShape.CIRCLE, offset))

    def finish(point: Point) -> None:
        offset = np.subtract(point, start)
        session.apply_edit(edits.move_selection(session.annotation, selection, offset, session.get_object_side()))

    return Drag(move_to, finish)


def _drag_selection_box(session: EditorSession, start: Point, initial: Selection) -> Drag:
    def select_shapes(box: Box) -> None:
        session.select(initial | session.find_shapes(lambda points: mask_points_in_boxes(points, [box])))

    return drag_box(partial(span_box, start), SELECTION_COLOR, select_shapes)


def _drag_lasso(session: EditorSession, start: Point, initial: Selection) -> Drag:
    vertices = [start]

    def move_to(point: Point) -> Preview:
        vertices.append(point)
        return Preview(tuple(vertices))

    def finish(point: Point) -> None:
        session.select(initial | session.find_shapes(lambda points: mask_points_in_polygon(points, [*vertices, point])))

    return Drag(move_to, finish)


def drag_eraser(session: EditorSession, start: Point, radius: float) -> Drag:
    """Delete the points under the brush. One stroke is one undo step."""
    has_erased = False

    def move_to(point: Point) -> Preview:
        nonlocal start, has_erased
        # The brush covers the whole segment, since a fast stroke has few mouse events.
        origin, direction = np.array(start), np.subtract(point, start)
        start = point

        def mask_covered_points(points: FloatArray) -> BoolArray:
            fractions = ((points - origin) @ direction / max(direction @ direction, 1e-9)).clip(0, 1)
            is_covered: BoolArray = np.hypot(*(points - origin - fractions[:, None] * direction).T) <= radius
            return is_covered

        if covered := session.find_shapes(mask_covered_points, with_boxes=False):
            has_erased |= session.apply_edit(edits.delete_selection(session.annotation, covered), merge=has_erased)
        return Preview()

    return Drag(move_to, move_to, is_editing=True)


def _is_selected(session: EditorSession, shape: Selection) -> bool:
    return len(session.selection | shape) == len(session.selection)


def start_drag(session: EditorSession, start: Point, hit: Hit | None, *, is_shift_held: bool) -> Drag | None:
    """Return the drag of the point, box or selection tools that starts at `start`, on `hit`."""
    tool = session.tool
    if tool is Tool.COMMENT:
        return None
    initial = session.selection if is_shift_held else Selection()
    if tool is Tool.LASSO:
        is_moving = hit and not is_shift_held and _is_selected(session, hit.selection)
        return _drag_shapes(session, start, session.selection) if is_moving else _drag_lasso(session, start, initial)
    if is_shift_held:
        return _drag_selection_box(session, start, initial)
    if hit and any(hit.edges) and tool in (Tool.POINT, Tool.SELECT):
        return _drag_edges(session, hit)
    if hit and _is_selected(session, hit.selection):
        return _drag_shapes(session, start, session.selection)
    if tool is Tool.SELECT:
        if hit and not hit.selection.proposed:
            return _drag_shapes(session, start, hit.selection)
        return _drag_selection_box(session, start, initial)
    # While the user draws the first boxes, a corner often falls on a proposed point of a neighboring object.
    is_drawing_boxes = 0 < session.count_drawn_boxes(session.active_label) < EXEMPLAR_COUNT
    if hit and tool is Tool.POINT and not (hit.selection.proposed and is_drawing_boxes):
        return _drag_shapes(session, start, hit.selection)
    return _drag_exemplar(session, start)


def handle_click(session: EditorSession, point: Point, hit: Hit | None, scale: float, *, is_shift_held: bool) -> None:
    tool, annotation = session.tool, session.annotation
    if is_shift_held:
        session.select(session.selection | hit.selection if hit else session.selection)
    elif tool is not Tool.POINT:
        session.select(hit.selection if hit else Selection())
    elif hit and (session.style.shows_boxes or not any(hit.edges)):
        is_unconfirmed = hit.selection.proposed or edits.mask_unconfirmed_objects(annotation)[hit.selection.rows].any()
        if is_unconfirmed:
            session.apply_edit(edits.confirm_selection(annotation, hit.selection))
        else:
            session.select(hit.selection)
    elif len(session.selection) > 1:
        session.select(Selection())
    elif point == session.clip_point(point):
        _add_object(session, point, scale)


def _add_object(session: EditorSession, point: Point, scale: float) -> None:
    """Add a point with the model's extent. A click on a candidate under the threshold accepts that candidate."""
    proposal, label, size = session.proposal, session.active_label, None
    if hit := find_weak_hit(session, point, scale):
        # The point is not snapped: the learner takes one that is exactly on a candidate for an unbiased answer.
        size = hit.selection.proposed.sizes[0]
    elif proposal is not None and label in proposal.labels:
        size = proposal.estimate_sizes(np.array([point]), label)[0]
    side = session.get_object_side(label)
    session.apply_edit(edits.add_point(session.annotation, point, label, side, session.proposed, size=size))
