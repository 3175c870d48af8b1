"""A canvas that frames one square and shades all that is not to be counted."""

from collections.abc import Sequence
from typing import override

import numpy as np
from PySide6.QtCore import QRect, QRectF
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen

from ....annotation.images import Pixels
from ....annotation.objects import Box
from ....annotation.regions import Region, rasterize_regions
from ..canvas import ImageCanvas

_SHADE_ALPHA = 130


class SquareCanvas(ImageCanvas):
    frame_box: Box | None = None
    origin = (0, 0)

    def show_square(self, pixels: Pixels, origin: tuple[int, int], box: Box, regions: Sequence[Region]) -> None:
        """`pixels` is the crop at `origin` of an image, in whose coordinates `box` and `regions` are."""
        x, y = self.origin = origin
        self.frame_box = box[0] - x, box[1] - y, box[2] - x, box[3] - y
        self.set_image(pixels)
        self.fit_box((0, 0, pixels.shape[1], pixels.shape[0]))
        shifted = [
            Region(region.name, tuple((vertex[0] - x, vertex[1] - y) for vertex in region.vertices), region.is_excluded)
            for region in regions
        ]
        shade = np.zeros((512, 512, 4), np.uint8)
        shade[..., 3] = _SHADE_ALPHA * (1 - rasterize_regions(shifted, (pixels.shape[1], pixels.shape[0]), (512, 512)))
        self.set_overlay("excluded regions", shade if regions else None)

    @override
    def paint_foreground(self, painter: QPainter, clip: QRect) -> None:
        if self.frame_box is None or self.pyramid is None:
            return
        frame = self.viewport.map_box(self.frame_box)
        outside = QPainterPath()
        outside.addRect(QRectF(self.rect()).united(frame))
        outside.addRect(frame)
        painter.fillPath(outside, QColor(0, 0, 0, _SHADE_ALPHA))
        painter.setPen(QPen(QColor("white"), 2))
        painter.drawRect(frame)
