"""Layers of hollow markers and boxes, each drawn with one Qt call."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QLineF, QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QFontMetrics, QGuiApplication, QPainter, QPainterPath, QPen, QPixmap, QPolygonF
from shiboken6 import Shiboken

from ....annotation.objects import BoolArray, FloatArray
from .viewport import Point, Viewport

OUTLINE_COLOR = QColor(0, 0, 0, 215)
_MIN_RADIUS, _MAX_RADIUS = 2.5, 22.0
_STROKE_MARGIN = 4
_SCORE_LEVEL_COUNT = 8
_DOUBT_COLOR = QColor(70, 70, 70)
# Widget pixels. A box with a shorter side has a thinner line, which would otherwise cover the object.
_THIN_BOX_SIDE = 24


class MarkerShape(Enum):
    CIRCLE = auto()
    DIAMOND = auto()
    SQUARE = auto()
    CROSS = auto()
    PLUS = auto()
    TRIANGLE = auto()


def compute_marker_radius(object_side: float, scale: float, size_factor: float = 1.0) -> float:
    """Return the radius in widget pixels, in steps of 0.5, of the marker of an object of `object_side` image pixels."""
    return round(2 * size_factor * min(max(0.3 * object_side * scale, _MIN_RADIUS), _MAX_RADIUS)) / 2


def _create_marker_path(shape: MarkerShape, radius: float) -> QPainterPath:
    path = QPainterPath()
    if shape is MarkerShape.CIRCLE:
        path.addEllipse(QPointF(), radius, radius)
    elif shape in (MarkerShape.CROSS, MarkerShape.PLUS):
        for angle in (45, 135) if shape is MarkerShape.CROSS else (0, 90):
            tip = QLineF.fromPolar(radius, angle).p2()
            path.moveTo(tip)
            path.lineTo(-tip)
    else:
        angles = {MarkerShape.DIAMOND: (90, 0, 270, 180), MarkerShape.SQUARE: range(45, 360, 90)}
        vertices = [QLineF.fromPolar(1.2 * radius, angle).p2() for angle in angles.get(shape, (90, 210, 330))]
        path.addPolygon(QPolygonF(vertices))
        path.closeSubpath()
    return path


@lru_cache(maxsize=256)
def render_marker(shape: MarkerShape, color: str, radius: float, pixel_ratio: float, fraction: float = 1.0) -> QPixmap:
    """Return a square sprite in device pixels. A dark outline keeps `color` visible on any background.

    `color` covers `fraction` of the line, from the top.
    """
    width = min(1.1 + radius / 7, 2.4)
    extent = radius if shape is MarkerShape.CIRCLE else 1.2 * radius
    side = 2 * math.ceil((extent + width / 2 + 0.9) * pixel_ratio)
    sprite = QPixmap(side, side)
    sprite.fill(Qt.GlobalColor.transparent)
    with QPainter(sprite) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.translate(side / 2, side / 2)
        painter.scale(pixel_ratio, pixel_ratio)
        path = _create_marker_path(shape, radius)
        painter.strokePath(path, QPen(OUTLINE_COLOR, width + 1.8))
        if fraction < 1:
            painter.strokePath(path, QPen(_DOUBT_COLOR, width))
            path = path.trimmed(0, fraction)
        painter.strokePath(path, QPen(QColor(color), width))
    return sprite


def _wrap_array[T](rows: NDArray[Any], kind: type[T]) -> T:
    """Return the first of the C-contiguous `rows` as a Qt struct, so that Qt reads all without a Python object each."""
    return cast("T", Shiboken.wrapInstance(rows.ctypes.data, kind))


def _snap_to_device(points: FloatArray, viewport: Viewport, pixel_ratio: float) -> FloatArray:
    """(N, 2) image pixels -> (N, 2) whole device pixels. The bias keeps exact halves from flipping during a pan."""
    return np.floor(viewport.map_points(points) * pixel_ratio + 0.501)


def _mask_visible_boxes(columns: FloatArray, viewport: Viewport, clip: QRect, margin: float) -> BoolArray:
    """Return which boxes, given as the (4, N) `columns` x1, y1, x2, y2, reach within `margin` of `clip`."""
    left, top = viewport.map_to_image(QPointF(clip.left() - margin, clip.top() - margin))
    right, bottom = viewport.map_to_image(QPointF(clip.right() + margin, clip.bottom() + margin))
    is_visible: BoolArray = (columns[2] >= left) & (columns[0] <= right) & (columns[3] >= top) & (columns[1] <= bottom)
    return is_visible


def _find_changed_rows(old: FloatArray, new: FloatArray) -> FloatArray:
    """Return the rows of both arrays that are outside their common prefix and suffix."""

    def count_common_rows(first: FloatArray, second: FloatArray) -> int:
        row_count = min(len(first), len(second))
        is_different = (first[:row_count] != second[:row_count]).ravel()
        return int(is_different.argmax()) // first.shape[1] if is_different.any() else row_count

    prefix = count_common_rows(old, new)
    suffix = count_common_rows(old[prefix:][::-1], new[prefix:][::-1])
    return np.concatenate([old[prefix : len(old) - suffix], new[prefix : len(new) - suffix]])


def compute_bounding_rect(points: FloatArray, viewport: Viewport, margin: float) -> QRect:
    """Return the widget rectangle around the (N, 2) image `points`, grown by `margin` widget pixels."""
    if not len(points):
        return QRect()
    rect = viewport.map_box([points.min(axis=0), points.max(axis=0)]).adjusted(-margin, -margin, margin, margin)
    return rect.intersected(QRectF(0, 0, *viewport.size)).toAlignedRect()


@dataclass(frozen=True, eq=False)
class MarkerLayer:
    points: FloatArray
    """(N, 2) image pixels."""
    color: str
    object_side: float = 24.0
    """In image pixels. The markers scale with it and with the zoom."""
    shape: MarkerShape = MarkerShape.CIRCLE
    padding: float = 0.0
    """Widget pixels added to the radius, for a ring around another layer's markers."""
    size_factor: float = 1.0
    opacity: float = 1.0
    scores: FloatArray | None = None
    """(N,) the fraction of each marker's line that has `color`."""

    @cached_property
    def _rows(self) -> FloatArray:
        """(N, 3) x, y and the displayed score."""
        scores = np.ones(len(self.points)) if self.scores is None else self.scores
        return np.column_stack([self.points, np.ceil(scores * _SCORE_LEVEL_COUNT) / _SCORE_LEVEL_COUNT])

    @cached_property
    def _columns(self) -> FloatArray:
        return np.tile(self.points.T, (2, 1))

    def get_radius(self, viewport: Viewport) -> float:
        return compute_marker_radius(self.object_side, viewport.scale, self.size_factor) + self.padding

    def compute_dirty_rect(self, previous: Layer | None, viewport: Viewport) -> QRect:
        """Return the widget area that changes when this layer replaces `previous`."""
        rows, dirty_rect = self._rows, QRect()
        if isinstance(previous, MarkerLayer) and previous._get_style(viewport) == self._get_style(viewport):
            rows = _find_changed_rows(previous._rows, rows)
        elif previous is not None:
            dirty_rect = previous.compute_dirty_rect(None, viewport)
        return dirty_rect | compute_bounding_rect(rows[:, :2], viewport, self._get_margin(viewport))

    def _get_style(self, viewport: Viewport) -> tuple[MarkerShape, str, float, float]:
        return self.shape, self.color, self.get_radius(viewport), self.opacity

    def _get_margin(self, viewport: Viewport) -> float:
        return 1.2 * self.get_radius(viewport) + _STROKE_MARGIN

    def paint(self, painter: QPainter, viewport: Viewport, clip: QRect) -> None:
        if not len(self.points):
            return
        ratio = painter.device().devicePixelRatioF()
        rows = self._rows.compress(_mask_visible_boxes(self._columns, viewport, clip, self._get_margin(viewport)), 0)
        painter.save()
        painter.scale(1 / ratio, 1 / ratio)
        for score in [1.0] if self.scores is None else np.unique(rows[:, 2]).tolist():
            sprite = render_marker(self.shape, self.color, self.get_radius(viewport), ratio, score)
            points = rows.compress(rows[:, 2] == score, 0)[:, :2]
            fragments = np.empty((len(points), 10))  # The memory layout of QPainter::PixmapFragment.
            fragments[:, :2] = _snap_to_device(points, viewport, ratio)
            fragments[:, 2:] = 0, 0, sprite.width(), sprite.height(), 1, 1, 0, self.opacity
            painter.drawPixmapFragments(_wrap_array(fragments, QPainter.PixmapFragment), len(points), sprite)
        painter.restore()


@dataclass(frozen=True, eq=False)
class BoxLayer:
    boxes: FloatArray
    """(N, 4) as x1, y1, x2, y2 in image pixels."""
    color: str
    is_dashed: bool = False
    width: float = 2.0
    """Of the colored line, in widget pixels."""

    @cached_property
    def _columns(self) -> FloatArray:
        return np.ascontiguousarray(self.boxes.T)

    @property
    def _style(self) -> tuple[str, bool, float]:
        return self.color, self.is_dashed, self.width

    def compute_dirty_rect(self, previous: Layer | None, viewport: Viewport) -> QRect:
        """Return the widget area that changes when this layer replaces `previous`."""
        boxes, dirty_rect = self.boxes, QRect()
        if isinstance(previous, BoxLayer) and previous._style == self._style:
            boxes = _find_changed_rows(previous.boxes, boxes)
        elif previous is not None:
            dirty_rect = previous.compute_dirty_rect(None, viewport)
        return dirty_rect | compute_bounding_rect(boxes.reshape(-1, 2), viewport, self.width + _STROKE_MARGIN)

    def paint(self, painter: QPainter, viewport: Viewport, clip: QRect) -> None:
        if not len(self.boxes):
            return
        ratio = painter.device().devicePixelRatioF()
        boxes = self.boxes.compress(_mask_visible_boxes(self._columns, viewport, clip, self.width + _STROKE_MARGIN), 0)
        # Each row has the memory layout of QRect, whose right and bottom coordinates are inclusive.
        rects = (_snap_to_device(boxes, viewport, ratio).reshape(-1, 4) - (0, 0, 1, 1)).astype(np.int32)
        is_large = (boxes[:, 2] - boxes[:, 0]) * viewport.scale >= _THIN_BOX_SIDE
        ring_count = max(round(self.width * ratio), 1)
        style = Qt.PenStyle.DashLine if self.is_dashed else Qt.PenStyle.SolidLine
        painter.save()
        painter.scale(1 / ratio, 1 / ratio)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.setBrush(Qt.BrushStyle.NoBrush)
        # Nested one-pixel rectangles are several times faster than one with a wide pen.
        for group, count in ((rects[is_large], ring_count), (rects[~is_large], max(ring_count // 2, 1))):
            for offset in (count, *range(count)) if len(group) else ():
                is_outline = offset == count
                painter.setPen(QPen(Qt.GlobalColor.black, 0) if is_outline else QPen(QColor(self.color), 0, style))
                ring = group + np.array([-offset, -offset, offset, offset], np.int32)
                painter.drawRects(_wrap_array(ring, QRect), len(ring))
        painter.restore()


@dataclass(frozen=True)
class TextLayer:
    """A caption whose bottom is centered `offset` widget pixels above the image position `point`."""

    point: Point
    text: str
    offset: float = 4.0

    def _get_rect(self, viewport: Viewport) -> QRect:
        rect = QFontMetrics(QGuiApplication.font()).boundingRect(self.text).adjusted(-6, -2, 6, 2)
        rect.moveCenter((viewport.map_point(self.point) - QPointF(0, self.offset + rect.height() / 2)).toPoint())
        return rect

    def compute_dirty_rect(self, previous: Layer | None, viewport: Viewport) -> QRect:
        if previous == self:
            return QRect()
        return self._get_rect(viewport) | (previous.compute_dirty_rect(None, viewport) if previous else QRect())

    def paint(self, painter: QPainter, viewport: Viewport, clip: QRect) -> None:
        painter.fillRect(self._get_rect(viewport), OUTLINE_COLOR)
        painter.setPen(Qt.GlobalColor.white)
        painter.drawText(self._get_rect(viewport), Qt.AlignmentFlag.AlignCenter, self.text)


type Layer = MarkerLayer | BoxLayer | TextLayer
