"""The canvas widget: navigation, layers and overlays. It knows nothing of annotations."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import cast, override

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QEvent, QPointF, QRect, Qt, Signal
from PySide6.QtGui import (
    QInputDevice,
    QMouseEvent,
    QNativeGestureEvent,
    QPainter,
    QPaintEvent,
    QRegion,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QWidget

from ....annotation.images import Pixels
from .background import Background
from .markers import BoxLayer, Layer
from .pyramid import ImagePyramid, convert_to_qimage
from .viewport import Box, Point, Viewport, span_box

DRAG_THRESHOLD = 5
"""A button that is released within this many widget pixels of its press is a click."""
_MAX_SCALE = 40.0
_MAX_PAINTED_RECT_COUNT = 12


class ImageCanvas(QWidget):
    """The wheel or a pinch zooms; two fingers, or a drag with any button, pan.

    With `is_box_drag_enabled`, a left drag draws a box instead. All positions are in image pixels.
    """

    clicked = Signal(float, float)
    right_clicked = Signal(float, float)
    box_dragged = Signal(object)
    """The Box, clipped to the image."""
    view_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.is_box_drag_enabled = False
        self.image_size = (1, 1)
        self.background = Background()
        self.viewport = Viewport((self.width(), self.height()))
        self._fitted_box: Box | None = None
        self._levels: dict[int, Mapping[str, Layer]] = {}
        self._are_layers_visible = True
        self._layer_opacity = 1.0
        self._press_position: QPointF | None = None
        self._press_center: Point = (0, 0)
        self._is_dragging = False
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.PreventContextMenu)
        self.setMinimumSize(160, 120)

    @property
    def pyramid(self) -> ImagePyramid | None:
        return self.background.pyramid

    def set_image(
        self, pixels: Pixels | None, image_size: tuple[int, int] | None = None, *, keep_view: bool = False
    ) -> None:
        """Show `pixels`, which may be a reduced decode of an image of `image_size`. Layers and overlays are kept."""
        self.image_size = (1, 1) if pixels is None else image_size or (pixels.shape[1], pixels.shape[0])
        self.background.pyramid = None if pixels is None else ImagePyramid(pixels, (0, 0, *self.image_size))
        self.background.detail = None
        self._invalidate_background()
        if not keep_view:
            self.fit_image()

    def set_crop(self, pixels: Pixels, box: Box, image_size: tuple[int, int]) -> None:
        """Show only the area `box` of an image, which `pixels` cover."""
        self.set_image(None)
        self.image_size = image_size
        self.background.pyramid = ImagePyramid(pixels, box)
        self.fit_box(box)

    def set_detail(self, pixels: Pixels, box: Box) -> None:
        """Show `pixels` in the area `box` of an image that is too large to decode whole."""
        self.background.detail = ImagePyramid(pixels, box)
        self._invalidate_background()

    def set_layers(self, layers: Mapping[str, Layer], level: int = 0) -> None:
        """Replace the layers of `level`, which are painted over lower levels. Only what differs is repainted."""
        previous, self._levels[level] = self._levels.get(level, {}), layers
        region = QRegion()
        for name in previous.keys() - layers.keys():
            region |= previous[name].compute_dirty_rect(None, self.viewport)
        for name, layer in layers.items():
            if layer is not previous.get(name):
                region |= layer.compute_dirty_rect(previous.get(name), self.viewport)
        self.update(region)

    def set_layers_visible(self, is_visible: bool) -> None:
        self._are_layers_visible = is_visible
        self.update()

    def set_layer_opacity(self, opacity: float) -> None:
        self._layer_opacity = opacity
        self.update()

    def set_overlay(self, name: str, colors: NDArray[np.uint8] | None, opacity: float = 1.0) -> None:
        """Stretch the (height, width, 4) RGBA `colors` over the whole image; None removes the overlay."""
        if colors is not None:
            self.background.overlays[name] = convert_to_qimage(colors), opacity
        elif self.background.overlays.pop(name, None) is None:
            return
        self._invalidate_background()

    def set_tone(self, brightness: float, contrast: float) -> None:
        """Both values are in [-1, 1]; 0 leaves the image unchanged."""
        self.background.brightness = brightness
        self.background.contrast = contrast
        self._invalidate_background()

    def fit_image(self) -> None:
        self.fit_box((0, 0, *self.image_size))

    def fit_box(self, box: Box) -> None:
        """Fill the widget with `box`, also after a resize, until the user pans or zooms."""
        self._set_viewport(Viewport.fit_box((self.width(), self.height()), box))
        self._fitted_box = box

    def center_on(self, point: Point, scale: float | None = None) -> None:
        center = self.clip_point(point)
        self._set_viewport(replace(self.viewport, center=center, scale=self._clip_scale(scale or self.viewport.scale)))
        self._fitted_box = None

    def zoom_by(self, factor: float, anchor: QPointF | None = None) -> None:
        """Multiply the scale by `factor`, keeping the image position under the widget position `anchor` fixed."""
        scale = self._clip_scale(self.viewport.scale * factor)
        fixed = np.array(self.viewport.center if anchor is None else self.viewport.map_to_image(anchor))
        x, y = fixed + (self.viewport.center - fixed) * self.viewport.scale / scale
        self.center_on((x, y), scale)

    def pan_by(self, offset: QPointF) -> None:
        """Move the image by `offset` widget pixels."""
        x, y = self.viewport.center
        self.center_on((x - offset.x() / self.viewport.scale, y - offset.y() / self.viewport.scale))

    def clip_point(self, point: Point) -> Point:
        return float(min(max(point[0], 0), self.image_size[0])), float(min(max(point[1], 0), self.image_size[1]))

    def _clip_scale(self, scale: float) -> float:
        fitted_scale = Viewport.fit_box(self.viewport.size, (0, 0, *self.image_size)).scale
        return min(max(scale, min(fitted_scale / 2, 1)), max(_MAX_SCALE, fitted_scale))

    def _set_viewport(self, viewport: Viewport) -> None:
        previous, self.viewport = self.viewport, viewport
        if viewport == previous:
            return
        shift = viewport.map_point(previous.origin)
        step = shift.toPoint()
        is_scroll = math.hypot(shift.x() - step.x(), shift.y() - step.y()) < 1e-6
        if is_scroll and (viewport.size, viewport.scale) == (previous.size, previous.scale):
            # Qt moves the painted pixels, so a pan paints only the uncovered strips, whatever the number of markers.
            fixed_region = self.get_fixed_region()
            self.scroll(step.x(), step.y(), self.rect())
            self.update(fixed_region | fixed_region.translated(step))
        else:
            self.update()
        self.view_changed.emit()

    def _invalidate_background(self) -> None:
        self.background.clear_tiles()
        self.update()

    def get_fixed_region(self) -> QRegion:
        """Return the area in which `paint_foreground` paints things that do not move with the image."""
        return QRegion()

    def paint_layers(self, painter: QPainter, viewport: Viewport, clip: QRect) -> None:
        if self._are_layers_visible and self.pyramid:
            painter.setOpacity(self._layer_opacity)
            for level in sorted(self._levels):
                for layer in self._levels[level].values():
                    layer.paint(painter, viewport, clip)
            painter.setOpacity(1)

    def paint_foreground(self, painter: QPainter, clip: QRect) -> None:
        """Subclasses paint over the layers here, in widget coordinates."""

    @override
    def paintEvent(self, event: QPaintEvent) -> None:
        is_simple = event.region().rectCount() <= _MAX_PAINTED_RECT_COUNT
        rects = cast("Iterable[QRect]", event.region()) if is_simple else [event.rect()]
        with QPainter(self) as painter:
            for rect in rects:
                painter.setClipRect(rect)
                self.background.paint(painter, self.viewport, rect)
                self.paint_layers(painter, self.viewport, rect)
            painter.setClipping(False)
            self.paint_foreground(painter, event.rect())

    @override
    def resizeEvent(self, event: QResizeEvent) -> None:
        if self._fitted_box:
            self.fit_box(self._fitted_box)
        else:
            self._set_viewport(replace(self.viewport, size=(self.width(), self.height())))

    @override
    def event(self, event: QEvent) -> bool:
        if isinstance(event, QNativeGestureEvent) and event.gestureType() == Qt.NativeGestureType.ZoomNativeGesture:
            self.zoom_by(1 + event.value(), event.position())
            return True
        if event.type() == QEvent.Type.DevicePixelRatioChange:
            self._invalidate_background()
        return super().event(event)

    @override
    def wheelEvent(self, event: QWheelEvent) -> None:
        delta = event.angleDelta()
        # Windows reports a trackpad as a mouse whose steps are not whole notches, and a pinch as Ctrl+wheel.
        is_trackpad = (
            event.deviceType() == QInputDevice.DeviceType.TouchPad
            or event.phase() != Qt.ScrollPhase.NoScrollPhase
            or delta.x() != 0
            or delta.y() % 120 != 0
        )
        if is_trackpad and not event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.pan_by(QPointF(delta if event.pixelDelta().isNull() else event.pixelDelta()))
        else:
            self.zoom_by(1.25 ** (delta.y() / 120), event.position())

    def _is_drawing_box(self, buttons: Qt.MouseButton) -> bool:
        return self.is_box_drag_enabled and buttons == Qt.MouseButton.LeftButton

    def _get_dragged_box(self, start: QPointF, end: QPointF) -> Box:
        return span_box(*(self.clip_point(self.viewport.map_to_image(position)) for position in (start, end)))

    @override
    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._press_position, self._press_center, self._is_dragging = event.position(), self.viewport.center, False

    @override
    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._press_position is None:
            return
        offset = (event.position() - self._press_position).toPoint()
        self._is_dragging |= offset.manhattanLength() > DRAG_THRESHOLD
        if self._is_dragging and self._is_drawing_box(event.buttons()):
            box = self._get_dragged_box(self._press_position, event.position())
            self.set_layers({"dragged box": BoxLayer(np.array([box]), "#ffffff")}, level=1)
        elif self._is_dragging:
            x, y = self._press_center
            self.center_on((x - offset.x() / self.viewport.scale, y - offset.y() / self.viewport.scale))

    @override
    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        start, self._press_position = self._press_position, None
        if start is None or self.pyramid is None:
            return
        point = self.viewport.map_to_image(start)
        if self._is_dragging or (event.position() - start).manhattanLength() > DRAG_THRESHOLD:
            if self._is_drawing_box(event.button()):
                self.set_layers({}, level=1)
                self.box_dragged.emit(self._get_dragged_box(start, event.position()))
        elif point == self.clip_point(point) and event.button() == Qt.MouseButton.LeftButton:
            self.clicked.emit(*point)
        elif event.button() == Qt.MouseButton.RightButton:
            self.right_clicked.emit(*point)
