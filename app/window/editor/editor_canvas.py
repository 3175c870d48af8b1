"""The canvas of the Annotate workspace: shows the session and routes input to the current tool."""

from typing import override

import numpy as np
from PySide6.QtCore import QEvent, QPointF, QRect, QRectF, Qt, Signal
from PySide6.QtGui import QFocusEvent, QHideEvent, QKeyEvent, QMouseEvent, QPainter, QPen, QRegion

from ....annotation import edits
from ....annotation.edits import Selection
from ....annotation.objects import Objects
from ..canvas.image_canvas import DRAG_THRESHOLD, ImageCanvas
from ..canvas.markers import OUTLINE_COLOR, MarkerLayer, MarkerShape, compute_bounding_rect
from ..canvas.viewport import Box, Point
from ..tasks import WindowTimer
from . import decorations, scene
from .hit_testing import Hit, find_hit
from .region_tool import VERTEX_RADIUS, RegionTool
from .session import EditorSession, Tool
from .tools import Drag, Preview, drag_eraser, drag_line, handle_click, start_drag

_READABLE_OBJECT_SIDE = 44
"""In widget pixels."""
_FLASH_MILLISECONDS = 1500
_FLASH_LEVEL, _SELECTION_LEVEL, _HOVER_LEVEL = 1, 2, 3
_PAN_DIRECTIONS = {Qt.Key.Key_Left: (1, 0), Qt.Key.Key_Right: (-1, 0), Qt.Key.Key_Up: (0, 1), Qt.Key.Key_Down: (0, -1)}


class EditorCanvas(ImageCanvas):
    comment_requested = Signal(object)
    """The Point."""
    line_drawn = Signal(object, object)
    """The two end Points of a scale line."""
    pointer_moved = Signal()

    def __init__(self, session: EditorSession) -> None:
        super().__init__()
        self.session = session
        self.brush_radius = 24.0
        """In widget pixels."""
        self.minimap = decorations.Minimap(self.background)
        self.region_tool = RegionTool(session)
        self._are_points_shown = True
        self._is_magnifier_enabled = False
        self._current_cell: Box | None = None
        self._cursor: QPointF | None = None
        self._left_press: QPointF | None = None
        self._drag: Drag | None = None
        self._drag_revision = 0
        self._preview = Preview()
        self.legends: list[decorations.Legend] = []
        self._decorated: object = None
        self._flash_timer = WindowTimer(self, _FLASH_MILLISECONDS, lambda: self.set_layers({}, _FLASH_LEVEL))
        self.setMouseTracking(True)
        self.setCursor(Qt.CursorShape.CrossCursor)
        session.changed.connect(self._show_session)
        session.selection_changed.connect(self._show_selection)
        session.image_opened.connect(self._start_image)
        session.tool_changed.connect(self._show_tool)
        self.right_clicked.connect(self._delete_at)

    @property
    def cursor_point(self) -> Point | None:
        return None if self._cursor is None else self.viewport.map_to_image(self._cursor)

    def remove_vertex(self) -> None:
        """Take back the last corner of the region being drawn."""
        self.region_tool.vertices.pop()
        self._update_hover()

    def cancel_gesture(self) -> bool:
        """Abandon the drag or the polygon in progress, and return whether there was one."""
        had_gesture = bool(self._drag or self.region_tool.vertices)
        self._drag = self._left_press = None
        self.region_tool.vertices = []
        self._show_preview(Preview())
        return had_gesture

    def set_points_shown(self, are_shown: bool) -> None:
        self._are_points_shown = are_shown
        self.set_layers_visible(are_shown)

    def set_magnifier_enabled(self, is_enabled: bool) -> None:
        self._is_magnifier_enabled = is_enabled
        self.update()

    def toggle_minimap(self) -> None:
        self.minimap.is_enabled = not self.minimap.is_enabled
        self.update()

    def set_legends(self, legends: list[decorations.Legend]) -> None:
        if legends != self.legends:
            self.legends = legends
            self.update()

    def set_current_cell(self, cell: Box | None) -> None:
        self._current_cell = cell
        self.update()

    def scale_brush(self, factor: float) -> None:
        self.brush_radius = min(max(self.brush_radius * factor, 4), 300)
        self.update()

    def get_target(self) -> Selection:
        """Return what a key acts on: the selection, or else the shape under the cursor."""
        hit = None if self.session.selection else self._find_hit(self.cursor_point)
        return hit.selection if hit else self.session.selection

    def focus_point(self, point: Point) -> None:
        """Center `point` at a zoom that suits the object size, and mark it for a moment."""
        side = self.session.get_object_side()
        self.center_on(point, max(self.viewport.scale, _READABLE_OBJECT_SIDE / side))
        ring = MarkerLayer(Objects.from_points(point, "").centers, scene.SELECTION_COLOR, side, padding=26)
        self.set_layers({"focus": ring}, _FLASH_LEVEL)
        self._flash_timer.start()

    def _show_tool(self) -> None:
        self.cancel_gesture()
        self.update()

    def _show_preview(self, preview: Preview) -> None:
        previous, self._preview = self._preview, preview
        if previous.vertices or preview.vertices:
            self.update(compute_bounding_rect(np.array([*previous.vertices, *preview.vertices]), self.viewport, 12))
        if preview.layers or previous.layers:
            self.set_layers(preview.layers, _HOVER_LEVEL)

    def _start_image(self) -> None:
        self.cancel_gesture()
        self.set_layers({}, _FLASH_LEVEL)

    def _show_session(self) -> None:
        annotation = self.session.annotation
        self.set_layers(scene.create_annotation_layers(self.session) if self.pyramid else {})
        self._show_selection()
        decorated = annotation.regions, annotation.checked_cells, annotation.comments, annotation.scale_line
        if decorated != self._decorated:
            self._decorated = decorated
            self.update()
        if self._drag and not self._drag.is_editing and self._drag_revision != self.session.document.revision:
            self.cancel_gesture()
        if self._drag is None:
            self._update_hover()

    def _show_selection(self) -> None:
        layers = scene.create_highlight_layers(self.session, "selected", self.session.selection, MarkerShape.SQUARE)
        self.set_layers(layers, _SELECTION_LEVEL)

    def _find_hit(self, point: Point | None) -> Hit | None:
        if point is None or not self._are_points_shown or self.session.tool.draws_regions or self.pyramid is None:
            return None
        return find_hit(self.session, point, self.viewport.scale)

    def _update_hover(self) -> None:
        point, tool, shape = self.cursor_point, self.session.tool, Qt.CursorShape.CrossCursor
        has_hits = not tool.draws_regions and tool not in (Tool.ERASE, Tool.COMMENT, Tool.SCALE)
        if point is None or self.pyramid is None or not has_hits:
            self._show_preview(self.region_tool.get_preview(point))
        else:
            hit = self._find_hit(point)
            self._show_preview(
                Preview(layers=scene.create_cursor_layers(self.session, point, hit, self.viewport.scale))
            )
            if hit and any(hit.edges) and tool in (Tool.POINT, Tool.SELECT):
                shape = _select_resize_cursor(*hit.edges)
        if self.cursor().shape() != shape:
            self.setCursor(shape)

    def _delete_at(self, x: float, y: float) -> None:
        if self.session.tool.draws_regions:
            self.region_tool.delete_at((x, y))
            self._update_hover()
        elif hit := self._find_hit((x, y)):
            self.session.apply_edit(edits.delete_selection(self.session.annotation, hit.selection))

    def _get_cursor_region(self) -> QRegion:
        """Return the area of everything that follows the cursor."""
        region = QRegion()
        if self._cursor is not None and self._is_magnifier_enabled:
            region |= decorations.get_magnifier_rect(self.viewport, self._cursor)
        if self._cursor is not None and self.session.tool is Tool.ERASE:
            extent = QPointF(self.brush_radius + 3, self.brush_radius + 3)
            region |= QRectF(self._cursor - extent, self._cursor + extent).toAlignedRect()
        return region

    def _move_cursor(self, position: QPointF | None) -> None:
        previous_region, self._cursor = self._get_cursor_region(), position
        self.update(previous_region | self._get_cursor_region())

    def _navigate_minimap(self, press: QPointF, position: QPointF) -> bool:
        rect = self.minimap.get_rect(self.viewport)
        is_inside = rect.contains(press.toPoint())
        if is_inside:
            self.center_on(self.minimap.get_viewport(rect).map_to_image(position - QPointF(rect.topLeft())))
        return is_inside

    @override
    def get_fixed_region(self) -> QRegion:
        region = self._get_cursor_region() | self.minimap.get_rect(self.viewport)
        for index in range(len(self.legends)):
            region |= decorations.get_legend_rect(self.viewport, index)
        return region

    @override
    def paint_foreground(self, painter: QPainter, clip: QRect) -> None:
        annotation, viewport = self.session.annotation, self.viewport
        if self.pyramid is None:
            return
        if self._are_layers_visible:
            if annotation.checked_cells and (self._current_cell or not annotation.is_finished):
                decorations.paint_checked_cells(painter, viewport, annotation.checked_cells, 22)
            if annotation.regions:
                decorations.paint_regions(painter, viewport, annotation, with_handles=self.session.tool.draws_regions)
            if self._current_cell:
                decorations.paint_current_cell(painter, viewport, self._current_cell)
            if line := annotation.scale_line:
                decorations.paint_scale_line(painter, viewport, line)
            decorations.paint_comments(painter, viewport, annotation.comments)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        if self._preview.vertices:
            decorations.paint_outline(painter, viewport.map_polygon(self._preview.vertices), self._preview.color)
        if self._cursor is not None and self.session.tool is Tool.ERASE:
            painter.setBrush(Qt.BrushStyle.NoBrush)
            for pen in (QPen(OUTLINE_COLOR, 3), QPen(Qt.GlobalColor.white, 1)):
                painter.setPen(pen)
                painter.drawEllipse(self._cursor, self.brush_radius, self.brush_radius)
        for index, legend in enumerate(self.legends):
            decorations.paint_legend(painter, decorations.get_legend_rect(viewport, index), legend)
        self.minimap.paint(painter, viewport, clip, annotation.checked_cells)
        if self._cursor is not None and self._is_magnifier_enabled:
            decorations.paint_magnifier(painter, viewport, self._cursor, self.background, self.paint_layers)

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._move_cursor(event.position())
        if event.button() != Qt.MouseButton.LeftButton:
            super().mousePressEvent(event)
        elif self.pyramid is not None:
            self._left_press = event.position()
            self._navigate_minimap(self._left_press, self._left_press)

    @override
    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._move_cursor(event.position())
        self.pointer_moved.emit()
        super().mouseMoveEvent(event)
        if self._left_press is not None and self._navigate_minimap(self._left_press, event.position()):
            return
        self._start_drag(event)
        if self._drag:
            self._show_preview(self._drag.move_to(self.viewport.map_to_image(event.position())))
        elif not event.buttons():
            self._update_hover()

    def _start_drag(self, event: QMouseEvent) -> None:
        press = self._left_press
        if self._drag or press is None or (event.position() - press).manhattanLength() <= DRAG_THRESHOLD:
            return
        self._drag_revision = self.session.document.revision
        start, scale = self.viewport.map_to_image(press), self.viewport.scale
        if self.session.tool.draws_regions:
            self._drag = self.region_tool.start_drag(start, VERTEX_RADIUS / scale)
        elif self.session.tool is Tool.ERASE:
            self._drag = drag_eraser(self.session, start, self.brush_radius / scale)
        elif self.session.tool is Tool.SCALE:
            self._drag = drag_line(self.session, start, self.line_drawn.emit)
        else:
            self._drag = start_drag(self.session, start, self._find_hit(start), is_shift_held=_is_shift_held(event))

    @override
    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if event.button() != Qt.MouseButton.LeftButton:
            super().mouseReleaseEvent(event)
            return
        if self._left_press is None or self._navigate_minimap(self._left_press, event.position()):
            self._left_press = None
            return
        self._start_drag(event)
        drag, start = self._drag, self.viewport.map_to_image(self._left_press)
        self._drag = self._left_press = None
        revision = self.session.document.revision
        if drag:
            drag.finish(self.viewport.map_to_image(event.position()))
        elif self.session.tool.draws_regions:
            self.region_tool.add_vertex(start, VERTEX_RADIUS / self.viewport.scale)
        elif self.session.tool is Tool.ERASE:
            drag_eraser(self.session, start, self.brush_radius / self.viewport.scale).finish(start)
        elif self.session.tool is Tool.COMMENT:
            self.comment_requested.emit(self.clip_point(start))
        else:
            handle_click(
                self.session, start, self._find_hit(start), self.viewport.scale, is_shift_held=_is_shift_held(event)
            )
        if revision == self.session.document.revision:  # An edit has updated it already.
            self._update_hover()

    @override
    def leaveEvent(self, event: QEvent) -> None:
        self._move_cursor(None)
        self._update_hover()

    @override
    def hideEvent(self, event: QHideEvent) -> None:
        self._move_cursor(None)

    @override
    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_H:
            self.set_layers_visible(False)
        elif event.key() in _PAN_DIRECTIONS:
            x, y = _PAN_DIRECTIONS[Qt.Key(event.key())]
            self.pan_by(QPointF(x * self.width() / 4, y * self.height() / 4))
        else:
            super().keyPressEvent(event)

    @override
    def keyReleaseEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_H and not event.isAutoRepeat():
            self.set_layers_visible(self._are_points_shown)

    @override
    def focusOutEvent(self, event: QFocusEvent) -> None:
        self.set_layers_visible(self._are_points_shown)


def _select_resize_cursor(left: bool, top: bool, right: bool, bottom: bool) -> Qt.CursorShape:
    if (left or right) and (top or bottom):
        return Qt.CursorShape.SizeFDiagCursor if left == top else Qt.CursorShape.SizeBDiagCursor
    return Qt.CursorShape.SizeHorCursor if left or right else Qt.CursorShape.SizeVerCursor


def _is_shift_held(event: QMouseEvent) -> bool:
    return bool(event.modifiers() & Qt.KeyboardModifier.ShiftModifier)
