"""The mapping between image pixels and widget coordinates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPolygonF

from ....annotation.objects import Box as Box
from ....annotation.objects import FloatArray
from ....annotation.objects import Point as Point


def span_box(first: Point, second: Point) -> Box:
    """Return the box that has `first` and `second` as opposite corners."""
    return min(first[0], second[0]), min(first[1], second[1]), max(first[0], second[0]), max(first[1], second[1])


@dataclass(frozen=True)
class Viewport:
    size: tuple[int, int]
    """Widget width and height, in device-independent pixels."""
    center: Point = (0, 0)
    """The image position at the center of the widget."""
    scale: float = 1.0
    """Widget pixels per image pixel."""

    @classmethod
    def fit_box(cls, size: tuple[int, int], box: Box) -> Self:
        x1, y1, x2, y2 = box
        scale = min(max(size[0], 1) / max(x2 - x1, 1), max(size[1], 1) / max(y2 - y1, 1))
        return cls(size, ((x1 + x2) / 2, (y1 + y2) / 2), scale)

    @property
    def origin(self) -> Point:
        """The image position at the top left corner of the widget."""
        return self.center[0] - self.size[0] / 2 / self.scale, self.center[1] - self.size[1] / 2 / self.scale

    @property
    def box(self) -> Box:
        return (*self.origin, *self.map_to_image(QPointF(*self.size)))

    def scale_size(self, factor: float) -> Viewport:
        """Return the viewport that shows the same area with `factor` times as many pixels per side."""
        return Viewport((round(self.size[0] * factor), round(self.size[1] * factor)), self.center, self.scale * factor)

    def map_to_image(self, position: QPointF) -> Point:
        x, y = self.origin
        return x + position.x() / self.scale, y + position.y() / self.scale

    def map_points(self, points: ArrayLike) -> FloatArray:
        """(N, 2) image pixels -> (N, 2) widget coordinates."""
        return (np.asarray(points, np.float64).reshape(-1, 2) - self.origin) * self.scale

    def map_point(self, point: ArrayLike) -> QPointF:
        return QPointF(*self.map_points(point)[0].tolist())

    def map_box(self, box: ArrayLike) -> QRectF:
        x1, y1, x2, y2 = self.map_points(box).ravel().tolist()
        return QRectF(x1, y1, x2 - x1, y2 - y1)

    def map_polygon(self, vertices: ArrayLike) -> QPolygonF:
        return QPolygonF([QPointF(x, y) for x, y in self.map_points(vertices).tolist()])
