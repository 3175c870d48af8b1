"""Layers of hollow markers and boxes, each drawn with one Qt call."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import cast

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRect, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen, QPixmap, QPolygonF
from shiboken6 import Shiboken

from ....annotation.objects import FloatArray
from .viewport import Viewport

OUTLINE_COLOR = QColor(0, 0, 0, 170)
_MIN_RADIUS, _MAX_RADIUS = 2.5, 22.0
_STROKE_MARGIN = 4


class MarkerShape(Enum):
    CIRCLE = auto()
    DIAMOND = auto()
    SQUARE = auto()
    CROSS = auto()
    PLUS = auto()
    TRIANGLE = auto()


def compute_marker_radius(object_side: float, scale: float) -> float:
    """Return the radius in widget pixels, in steps of 0.5, of the marker of an object of `object_side` image pixels."""
    return round(2 * min(max(0.3 * object_side * scale, _MIN_RADIUS), _MAX_RADIUS)) / 2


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
        angles = {MarkerShape.DIAMOND: range(0, 360, 90), MarkerShape.SQUARE: range(45, 360, 90)}
        vertices = [QLineF.fromPolar(1.2 * radius, angle).p2() for angle in angles.get(shape, (90, 210, 330))]
        path.addPolygon(QPolygonF(vertices))
        path.closeSubpath()
    return path


@lru_cache(maxsize=256)
def render_marker(shape: MarkerShape, color: str, radius: float, pixel_ratio: float) -> QPixmap:
    """Return a square sprite in device pixels. A dark outline keeps `color` visible on any background."""
    width = min(1 + radius / 8, 2.2)
    extent = radius if shape is MarkerShape.CIRCLE else 1.2 * radius
    side = 2 * math.ceil((extent + width / 2 + 0.7) * pixel_ratio)
    sprite = QPixmap(side, side)
    sprite.fill(Qt.GlobalColor.transparent)
    with QPainter(sprite) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.translate(side / 2, side / 2)
        painter.scale(pixel_ratio, pixel_ratio)
        path = _create_marker_path(shape, radius)
        painter.strokePath(path, QPen(OUTLINE_COLOR, width + 1.4))
        painter.strokePath(path, QPen(QColor(color), width))
    return sprite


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

    def get_radius(self, viewport: Viewport) -> float:
        return compute_marker_radius(self.object_side, viewport.scale) + self.padding

    def compute_dirty_rect(self, previous: Layer | None, viewport: Viewport) -> QRect:
        """Return the widget area that changes when this layer replaces `previous`."""
        points, dirty_rect = self.points, QRect()
        if isinstance(previous, MarkerLayer) and previous._get_style(viewport) == self._get_style(viewport):
            points = _find_changed_rows(previous.points, points)
        elif previous is not None:
            dirty_rect = previous.compute_dirty_rect(None, viewport)
        return dirty_rect | compute_bounding_rect(points, viewport, 1.2 * self.get_radius(viewport) + _STROKE_MARGIN)

    def _get_style(self, viewport: Viewport) -> tuple[MarkerShape, str, float]:
        return self.shape, self.color, self.get_radius(viewport)

    def paint(self, painter: QPainter, viewport: Viewport, clip: QRect) -> None:
        ratio = painter.device().devicePixelRatioF()
        sprite = render_marker(*self._get_style(viewport), ratio)
        side = sprite.width()
        x1, y1 = viewport.map_to_image(QPointF(clip.left() - side, clip.top() - side))
        x2, y2 = viewport.map_to_image(QPointF(clip.right() + side, clip.bottom() + side))
        x, y = self.points.T
        points = self.points[(x >= x1) & (x <= x2) & (y >= y1) & (y <= y2)]
        if not len(points):
            return
        # Each row has the memory layout of QPainter::PixmapFragment, which avoids one Python object per marker.
        fragments = np.empty((len(points), 10))
        fragments[:, :2] = (viewport.map_points(points) * ratio).round()
        fragments[:, 2:] = 0, 0, side, side, 1, 1, 0, 1
        first = cast("QPainter.PixmapFragment", Shiboken.wrapInstance(fragments.ctypes.data, QPainter.PixmapFragment))
        painter.save()
        painter.scale(1 / ratio, 1 / ratio)
        painter.drawPixmapFragments(first, len(points), sprite)
        painter.restore()


@dataclass(frozen=True, eq=False)
class BoxLayer:
    boxes: FloatArray
    """(N, 4) as x1, y1, x2, y2 in image pixels."""
    color: str
    is_dashed: bool = False

    def compute_dirty_rect(self, previous: Layer | None, viewport: Viewport) -> QRect:
        """Return the widget area that changes when this layer replaces `previous`."""
        boxes, dirty_rect = self.boxes, QRect()
        if isinstance(previous, BoxLayer) and (previous.color, previous.is_dashed) == (self.color, self.is_dashed):
            boxes = _find_changed_rows(previous.boxes, boxes)
        elif previous is not None:
            dirty_rect = previous.compute_dirty_rect(None, viewport)
        return dirty_rect | compute_bounding_rect(boxes.reshape(-1, 2), viewport, _STROKE_MARGIN)

    def paint(self, painter: QPainter, viewport: Viewport, clip: QRect) -> None:
        area = clip.adjusted(-_STROKE_MARGIN, -_STROKE_MARGIN, _STROKE_MARGIN, _STROKE_MARGIN)
        boxes = viewport.map_points(self.boxes).reshape(-1, 4).round()
        is_visible = (boxes[:, 2:] >= (area.left(), area.top())) & (boxes[:, :2] <= (area.right(), area.bottom()))
        rects = [QRectF(x1, y1, x2 - x1, y2 - y1) for x1, y1, x2, y2 in boxes[is_visible.all(axis=1)].tolist()]
        if not rects:
            return
        style = Qt.PenStyle.DotLine if self.is_dashed else Qt.PenStyle.SolidLine
        painter.setBrush(Qt.BrushStyle.NoBrush)
        for pen in (QPen(OUTLINE_COLOR, 4), QPen(QColor(self.color), 2, style)):
            painter.setPen(pen)
            painter.drawRects(rects)


type Layer = MarkerLayer | BoxLayer
