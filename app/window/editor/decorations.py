"""What the editor paints over the markers: regions, checked cells, comments, the minimap and the magnifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import override

from PySide6.QtCore import QPoint, QPointF, QRect, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QImage, QLinearGradient, QPainter, QPainterPath, QPen, QPolygonF

from ....annotation.model import Annotation, Comment
from ....annotation.regions import Region
from ....annotation.sizes import ScaleLine
from ..canvas import ImageCanvas
from ..canvas.background import Background
from ..canvas.markers import OUTLINE_COLOR, TextLayer
from ..canvas.viewport import Box, Viewport
from .scene import NEGATIVE_COLOR

_COMMENT_RADIUS = 10
_SHADE_COLOR = QColor(0, 0, 0, 100)
_CHECKED_COLOR = QColor("#35d6a0")
_MINIMAP_SIDE = 140
_MAGNIFIER_SIDE = 240
_MAGNIFICATION = 4
_INSET_MARGIN = 12
_LEGEND_SIZE = QSize(200, 56)
MINIMAP_EXTENT = _MINIMAP_SIDE + _INSET_MARGIN


def get_region_color(is_excluded: bool) -> str:
    return NEGATIVE_COLOR if is_excluded else "#7fe3ff"


def paint_outline(painter: QPainter, polygon: QPolygonF, color: str) -> None:
    painter.setBrush(Qt.BrushStyle.NoBrush)
    for pen in (QPen(OUTLINE_COLOR, 3.5), QPen(QColor(color), 1.5)):
        painter.setPen(pen)
        painter.drawPolygon(polygon)


def _create_path(polygon: QPolygonF) -> QPainterPath:
    path = QPainterPath()
    path.addPolygon(polygon)
    path.closeSubpath()
    return path


def paint_regions(painter: QPainter, viewport: Viewport, annotation: Annotation, *, with_handles: bool) -> None:
    """Shade everything that is not counted, and outline and name each region."""
    regions: Sequence[Region] = annotation.regions
    polygons = [viewport.map_polygon(region.vertices) for region in regions]
    whole = _create_path(QPolygonF(viewport.map_box((0, 0, *annotation.image_size))))
    included = whole if all(region.is_excluded for region in regions) else QPainterPath()
    for region, polygon in sorted(zip(regions, polygons, strict=True), key=lambda pair: pair[0].is_excluded):
        path = _create_path(polygon)
        included = included.subtracted(path) if region.is_excluded else included.united(path)
    painter.fillPath(whole.subtracted(included), _SHADE_COLOR)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    for region, polygon in zip(regions, polygons, strict=True):
        color = get_region_color(region.is_excluded)
        paint_outline(painter, polygon, color)
        for vertex in polygon.toList() if with_handles else ():
            painter.fillRect(QRectF(vertex.x() - 4, vertex.y() - 4, 8, 8), QColor(color))
        tag = QRectF(painter.fontMetrics().boundingRect(region.name)).adjusted(-6, -2, 6, 2)
        tag.moveTopLeft(min(polygon.toList(), key=QPointF.y) + QPointF(6, 6))
        painter.fillRect(tag, OUTLINE_COLOR)
        painter.drawText(tag, Qt.AlignmentFlag.AlignCenter, region.name)


def paint_checked_cells(painter: QPainter, viewport: Viewport, cells: Sequence[Box], opacity: int) -> None:
    color = QColor(_CHECKED_COLOR)
    color.setAlpha(opacity)
    painter.setPen(QPen(_CHECKED_COLOR, 0))
    painter.setBrush(color)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
    visible = QRectF(-1, -1, viewport.size[0] + 2, viewport.size[1] + 2)
    painter.drawRects([viewport.map_box(cell) & visible for cell in cells])


def paint_current_cell(painter: QPainter, viewport: Viewport, cell: Box) -> None:
    rect = viewport.map_box(cell)
    path = QPainterPath()
    path.addRect(QRectF(0, 0, *viewport.size))
    path.addRect(rect)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
    painter.fillPath(path, _SHADE_COLOR)
    paint_outline(painter, QPolygonF(rect), "#ffffff")


def paint_comments(painter: QPainter, viewport: Viewport, comments: Sequence[Comment]) -> None:
    """Paint a numbered pin beside the position of each unresolved comment."""
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    for number, comment in enumerate(comments, 1):
        if not comment.is_resolved:
            tip = viewport.map_point(comment.position)
            rect = QRectF(tip.x(), tip.y() - 2 * _COMMENT_RADIUS, 2 * _COMMENT_RADIUS, 2 * _COMMENT_RADIUS)
            path = QPainterPath(tip)
            path.arcTo(rect, 180, -270)
            path.closeSubpath()
            painter.setPen(QPen(OUTLINE_COLOR, 1))
            painter.setBrush(QColor("#ffffff"))
            painter.drawPath(path)
            painter.setPen(QColor("#1c2026"))
            painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, str(number))


def paint_scale_line(painter: QPainter, viewport: Viewport, line: ScaleLine) -> None:
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    paint_outline(painter, viewport.map_polygon([line.start, line.end]), "#ffffff")
    middle = (line.start[0] + line.end[0]) / 2, (line.start[1] + line.end[1]) / 2
    TextLayer(middle, f"{line.length:g} {line.unit}").paint(painter, viewport, QRect())


class DecoratedCanvas(ImageCanvas):
    """Shows the regions and comments of `annotation` outside the editor, and frames `cell`."""

    annotation: Annotation | None = None
    cell: Box | None = None

    @override
    def paint_foreground(self, painter: QPainter, clip: QRect) -> None:
        if self.annotation and self.pyramid:
            if self.annotation.regions:
                paint_regions(painter, self.viewport, self.annotation, with_handles=False)
            if self.cell:
                paint_current_cell(painter, self.viewport, self.cell)
            paint_comments(painter, self.viewport, self.annotation.comments)


@dataclass(frozen=True)
class Legend:
    title: str
    low_text: str
    high_text: str
    colors: tuple[QColor, ...]
    """From low to high."""


def get_legend_rect(view: Viewport, index: int) -> QRect:
    """Legends are stacked upward from the bottom left corner."""
    top = view.size[1] - (index + 1) * (_LEGEND_SIZE.height() + _INSET_MARGIN)
    return QRect(QPoint(_INSET_MARGIN, top), _LEGEND_SIZE)


def paint_legend(painter: QPainter, rect: QRect, legend: Legend) -> None:
    inner = rect.adjusted(8, 3, -8, -3)
    bar = QRectF(inner.left(), inner.center().y() - 4, inner.width(), 9)
    gradient = QLinearGradient(bar.topLeft(), bar.topRight())
    for index, color in enumerate(legend.colors):
        gradient.setColorAt(index / (len(legend.colors) - 1), color)
    painter.fillRect(rect, QColor("#23262b"))
    painter.fillRect(bar, QColor("#8b929c"))
    painter.fillRect(bar, gradient)
    painter.setPen(Qt.GlobalColor.white)
    flags = Qt.AlignmentFlag
    painter.drawText(inner, flags.AlignTop, legend.title)
    painter.drawText(inner, flags.AlignBottom, legend.low_text)
    painter.drawText(inner, flags.AlignBottom | flags.AlignRight, legend.high_text)


def _paint_frame(painter: QPainter, rect: QRect) -> None:
    painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
    painter.setPen(QPen(QColor("#ffffff"), 1))
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawRect(rect.adjusted(0, 0, -1, -1))


class Minimap:
    """The whole image in the bottom right corner, shown while part of it is out of view."""

    def __init__(self, background: Background) -> None:
        self._background = background
        self._image = QImage()
        self._source: object = None
        self.is_enabled = True

    def get_rect(self, view: Viewport) -> QRect:
        """Return the area in widget coordinates, which is empty while the minimap is hidden."""
        if not self.is_enabled or self._background.pyramid is None:
            return QRect()
        (x1, y1, x2, y2), (width, height) = view.box, map(int, self._background.pyramid.box[2:])
        if x2 - x1 >= width - 1 and y2 - y1 >= height - 1:
            return QRect()
        size = QSize(width, height).scaled(_MINIMAP_SIDE, _MINIMAP_SIDE, Qt.AspectRatioMode.KeepAspectRatio)
        corner = QSize(*view.size) - size - QSize(_INSET_MARGIN, _INSET_MARGIN)
        return QRect(corner.width(), corner.height(), size.width(), size.height())

    def get_viewport(self, rect: QRect) -> Viewport:
        assert self._background.pyramid is not None
        return Viewport.fit_box((rect.width(), rect.height()), self._background.pyramid.box)

    def paint(self, painter: QPainter, view: Viewport, clip: QRect, checked_cells: Sequence[Box]) -> None:
        rect = self.get_rect(view)
        if not rect.intersects(clip):
            return
        viewport = self.get_viewport(rect)
        if self._source is not self._background.pyramid:
            self._source = self._background.pyramid
            self._image = self._background.render(viewport.scale_size(painter.device().devicePixelRatioF()))
        painter.save()
        painter.setClipRect(rect, Qt.ClipOperation.IntersectClip)
        painter.drawImage(rect, self._image)
        _paint_frame(painter, rect)
        painter.translate(rect.topLeft())
        if checked_cells:
            paint_checked_cells(painter, viewport, checked_cells, 110)
        paint_outline(painter, QPolygonF(viewport.map_box(view.box)), "#ffffff")
        painter.restore()


def get_magnifier_rect(view: Viewport, cursor: QPointF) -> QRect:
    """Return the top left corner of the canvas, or the top right one while the cursor is near it."""
    is_covering = max(cursor.x(), cursor.y()) < _MAGNIFIER_SIDE + 4 * _INSET_MARGIN
    left = view.size[0] - _MAGNIFIER_SIDE - _INSET_MARGIN if is_covering else _INSET_MARGIN
    return QRect(left, _INSET_MARGIN, _MAGNIFIER_SIDE, _MAGNIFIER_SIDE)


def paint_magnifier(
    painter: QPainter,
    view: Viewport,
    cursor: QPointF,
    background: Background,
    paint_layers: Callable[[QPainter, Viewport, QRect], None],
) -> None:
    rect, local_rect = get_magnifier_rect(view, cursor), QRect(0, 0, _MAGNIFIER_SIDE, _MAGNIFIER_SIDE)
    center, scale = view.map_to_image(cursor), view.scale * _MAGNIFICATION
    viewport = Viewport((_MAGNIFIER_SIDE, _MAGNIFIER_SIDE), center, scale)
    painter.save()
    painter.setClipRect(rect, Qt.ClipOperation.IntersectClip)
    painter.translate(rect.topLeft())
    painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
    painter.drawImage(local_rect, background.render(viewport.scale_size(painter.device().devicePixelRatioF())))
    paint_layers(painter, viewport, local_rect)
    _paint_frame(painter, local_rect)
    middle = _MAGNIFIER_SIDE // 2
    painter.drawLine(middle - 6, middle, middle + 6, middle)
    painter.drawLine(middle, middle - 6, middle, middle + 6)
    painter.restore()
