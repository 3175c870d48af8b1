"""The pixels behind the markers: the image with its tone and overlays, cached as tiles of the screen."""

import itertools
import math

import cv2
import numpy as np
from PySide6.QtCore import QPointF, QRect, QRectF
from PySide6.QtGui import QColor, QImage, QPainter

from .pyramid import ImagePyramid, view_qimage
from .viewport import Viewport

BACKGROUND_COLOR = QColor("#17191c")
_TILE_SIDE = 256
"""In device pixels."""
_RETAINED_SCREEN_COUNT = 4


class Background:
    """Call `clear_tiles` after changing an attribute."""

    def __init__(self) -> None:
        self.pyramid: ImagePyramid | None = None
        self.detail: ImagePyramid | None = None
        """A part of the image at a higher resolution than `pyramid`."""
        self.overlays: dict[str, tuple[QImage, float]] = {}
        """Name -> an image that is stretched over the whole image, and its opacity."""
        self.brightness = 0.0
        self.contrast = 0.0
        self._tiles: dict[tuple[int, int], QImage] = {}
        self._tile_scale = 0.0

    def clear_tiles(self) -> None:
        self._tiles.clear()

    def render(self, viewport: Viewport) -> QImage:
        """Return an image of `viewport.size` pixels."""
        image = QImage(*viewport.size, QImage.Format.Format_RGB32)
        image.fill(BACKGROUND_COLOR)
        if self.pyramid is None:
            return image
        for pyramid in filter(None, (self.pyramid, self.detail)):
            area = pyramid.render_into(view_qimage(image), viewport)
            if area.size and (self.brightness or self.contrast):
                levels = np.linspace(0, 1, 256) ** (3.0**-self.brightness)
                table = (((levels - 0.5) * 3.0**self.contrast + 0.5).clip(0, 1) * 255).round().astype(np.uint8)
                area[..., :3] = cv2.LUT(area[..., :3], table)
        for overlay, opacity in self.overlays.values():
            with QPainter(image) as painter:
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
                painter.setOpacity(opacity)
                painter.drawImage(viewport.map_box(self.pyramid.box), overlay)
        return image

    def paint(self, painter: QPainter, viewport: Viewport, clip: QRect) -> None:
        """Paint the widget area `clip`. The tiles are fixed to the image, so a pan renders only the new ones."""
        ratio = painter.device().devicePixelRatioF()
        scale = viewport.scale * ratio
        visible_tile_count = math.prod(length * ratio / _TILE_SIDE + 2 for length in viewport.size)
        if scale != self._tile_scale or len(self._tiles) > _RETAINED_SCREEN_COUNT * visible_tile_count:
            self._tiles = {}
            self._tile_scale = scale
        left, top = (math.floor(value * scale + 0.501) for value in viewport.origin)
        x1, y1, x2, y2 = (np.array(QRectF(clip).getCoords()) * ratio + (left, top, left - 1, top - 1)) // _TILE_SIDE
        keys = list(itertools.product(range(int(x1), int(x2) + 1), range(int(y1), int(y2) + 1)))
        if missing_keys := [key for key in keys if key not in self._tiles]:
            self._render_tiles(missing_keys, ratio)
        for column, row in keys:
            position = QPointF(column * _TILE_SIDE - left, row * _TILE_SIDE - top) / ratio
            painter.drawImage(position, self._tiles[column, row])

    def _render_tiles(self, keys: list[tuple[int, int]], pixel_ratio: float) -> None:
        """Render the tiles with the (column, row) `keys` as one block, which OpenCV does three times faster."""
        corners = np.array(keys) * _TILE_SIDE
        start, stop = corners.min(axis=0), corners.max(axis=0) + _TILE_SIDE
        center = (start + stop) / 2 / self._tile_scale
        block = self.render(Viewport(tuple((stop - start).tolist()), tuple(center.tolist()), self._tile_scale))
        block.setDevicePixelRatio(pixel_ratio)
        for key, (x, y) in zip(keys, (corners - start).tolist(), strict=True):
            self._tiles[key] = block.copy(x, y, _TILE_SIDE, _TILE_SIDE)
