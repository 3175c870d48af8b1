"""What a click or a drag of the left button does, per tool. Positions are image pixels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import override

import numpy as np

from ....annotation import edits
from ....annotation.edits import Selection
from ....annotation.limits import MAX_EXEMPLAR_ASPECT_RATIO, MIN_EXEMPLAR_SIDE
from ....annotation.model import Annotation
from ....annotation.objects import BoolArray, FloatArray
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


def list_corners(box: Box) -> tuple[Point, ...]:
    x1, y1, x2, y2 = box
    return (x1, y1), (x2, y1), (x2, y2), (x1, y2)


class Drag(ABC):
    """One drag, from the press at `start` to the release."""

    def __init__(self, session: EditorSession, start: Point) -> None:
        self.session = session
        self.start = start
        self._revision = self.session.document.revision

    @property
    def is_stale(self) -> bool:
        """Whether a key or a reload changed the annotation, which invalidates the indices that the drag holds."""
        return self._revision != self.session.document.revision

    @abstractmethod
    def move_to(self, point: Point) -> Preview: ...

    def finish(self, point: Point) -> None:
        self.move_to(point)

    def get_box(self, point: Point) -> Box:
        return span_box(self.session.clip_point(self.start), self.session.clip_point(point))


class BoxDrag(Drag):
    """Draws an exemplar, or with the “not this” tool a negative one."""

    @override
    def move_to(self, point: Point) -> Preview:
        session = self.session
        color = NEGATIVE_COLOR if session.tool is Tool.NEGATIVE else session.get_color(session.active_label)
        return Preview(list_corners(self.get_box(point)), color)

    @override
    def finish(self, point: Point) -> None:
        box = self.get_box(point)
        shorter, longer = sorted([box[2] - box[0], box[3] - box[1]])
        if shorter < MIN_EXEMPLAR_SIDE or longer > MAX_EXEMPLAR_ASPECT_RATIO * shorter:
            self.session.message_posted.emit("That box is too thin. It must reach across one whole object.")
        else:
            self.session.apply_edit(self.edit_annotation(box))

    def edit_annotation(self, box: Box) -> Annotation:
        session = self.session
        return edits.add_box(session.annotation, box, session.active_label, is_negative=session.tool is Tool.NEGATIVE)


class ResizeDrag(BoxDrag):
    """Moves an edge or a corner of an exemplar, or of the extent of a point, which stays a point."""

    def __init__(self, session: EditorSession, start: Point, hit: Hit) -> None:
        super().__init__(session, start)
        self._hit = hit

    @override
    def get_box(self, point: Point) -> Box:
        x1, y1, x2, y2 = np.where(self._hit.edges, np.tile(point, 2), self._hit.extent).tolist()
        return span_box(self.session.clip_point((x1, y1)), self.session.clip_point((x2, y2)))

    @override
    def move_to(self, point: Point) -> Preview:
        return Preview(list_corners(self.get_box(point)))

    @override
    def edit_annotation(self, box: Box) -> Annotation:
        return edits.resize_selection(self.session.annotation, self._hit.selection, box)


class LineDrag(Drag):
    def __init__(self, session: EditorSession, start: Point, on_finish: Callable[[Point, Point], object]) -> None:
        super().__init__(session, session.clip_point(start))
        self._on_finish = on_finish

    @override
    def move_to(self, point: Point) -> Preview:
        return Preview((self.start, self.session.clip_point(point)))

    @override
    def finish(self, point: Point) -> None:
        if self.session.clip_point(point) != self.start:
            self._on_finish(self.start, self.session.clip_point(point))


class MoveDrag(Drag):
    def __init__(self, session: EditorSession, start: Point, selection: Selection) -> None:
        super().__init__(session, start)
        self._selection = selection

    @override
    def move_to(self, point: Point) -> Preview:
        offset = edits.limit_offset(self.session.annotation, self._selection, np.subtract(point, self.start))
        return Preview(
            layers=create_highlight_layers(self.session, "hover", self._selection, MarkerShape.CIRCLE, offset)
        )

    @override
    def finish(self, point: Point) -> None:
        session, offset = self.session, np.subtract(point, self.start)
        session.apply_edit(edits.move_selection(session.annotation, self._selection, offset, session.get_object_side()))


class SelectDrag(Drag):
    """Selects the shapes in a box, in addition to `initial`."""

    def __init__(self, session: EditorSession, start: Point, initial: Selection) -> None:
        super().__init__(session, start)
        self.initial = initial

    @override
    def move_to(self, point: Point) -> Preview:
        return Preview(list_corners(self.get_box(point)))

    @override
    def finish(self, point: Point) -> None:
        boxes = [span_box(self.start, point)]
        self.session.select(self.initial | self.session.find_shapes(lambda points: mask_points_in_boxes(points, boxes)))


class LassoDrag(SelectDrag):
    def __init__(self, session: EditorSession, start: Point, initial: Selection) -> None:
        super().__init__(session, start, initial)
        self._vertices = [start]

    @override
    def move_to(self, point: Point) -> Preview:
        self._vertices.append(point)
        return Preview(tuple(self._vertices))

    @override
    def finish(self, point: Point) -> None:
        vertices = [*self._vertices, point]
        enclosed = self.session.find_shapes(lambda points: mask_points_in_polygon(points, vertices))
        self.session.select(self.initial | enclosed)


class EraseDrag(Drag):
    """Deletes the points under the brush. One stroke is one undo step."""

    def __init__(self, session: EditorSession, start: Point, radius: float) -> None:
        super().__init__(session, start)
        self._radius = radius
        self._previous = np.array(start)
        self._has_erased = False

    @property
    @override
    def is_stale(self) -> bool:
        return False

    @override
    def move_to(self, point: Point) -> Preview:
        # The brush covers the whole segment, since a fast stroke has few mouse events.
        start, direction = self._previous, point - self._previous
        self._previous = np.array(point)

        def mask_covered_points(points: FloatArray) -> BoolArray:
            fractions = ((points - start) @ direction / max(direction @ direction, 1e-9)).clip(0, 1)
            is_covered: BoolArray = np.hypot(*(points - start - fractions[:, None] * direction).T) <= self._radius
            return is_covered

        if covered := self.session.find_shapes(mask_covered_points, with_boxes=False):
            erased = edits.delete_selection(self.session.annotation, covered)
            self._has_erased |= self.session.apply_edit(erased, merge=self._has_erased)
        return Preview()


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
        return MoveDrag(session, start, session.selection) if is_moving else LassoDrag(session, start, initial)
    if is_shift_held:
        return SelectDrag(session, start, initial)
    if hit and any(hit.edges) and tool in (Tool.POINT, Tool.SELECT):
        return ResizeDrag(session, start, hit)
    if hit and _is_selected(session, hit.selection):
        return MoveDrag(session, start, session.selection)
    if tool is Tool.SELECT:
        is_moving = hit and not hit.selection.proposed
        return MoveDrag(session, start, hit.selection) if hit and is_moving else SelectDrag(session, start, initial)
    # While the user draws the first boxes, a corner often falls on a proposed point of a neighboring object.
    is_drawing_boxes = 0 < session.count_drawn_boxes(session.active_label) < EXEMPLAR_COUNT
    if hit and tool is Tool.POINT and not (hit.selection.proposed and is_drawing_boxes):
        return MoveDrag(session, start, hit.selection)
    return BoxDrag(session, start)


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
