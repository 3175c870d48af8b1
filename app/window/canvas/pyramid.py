"""Resampling of an image to a viewport, in time proportional to the viewport's size."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray
from PySide6.QtGui import QImage

from ....annotation.images import Pixels
from .viewport import Box, Viewport


def convert_to_qimage(pixels: NDArray[np.uint8]) -> QImage:
    """Return a copy of (height, width, 3) RGB or (height, width, 4) RGBA `pixels` in a format that Qt paints fast."""
    height, width, channel_count = pixels.shape
    contiguous = np.ascontiguousarray(pixels)
    source_format, target_format = (
        (QImage.Format.Format_RGB888, QImage.Format.Format_RGB32)
        if channel_count == 3
        else (QImage.Format.Format_RGBA8888, QImage.Format.Format_ARGB32_Premultiplied)
    )
    return QImage(contiguous.data, width, height, width * channel_count, source_format).convertToFormat(target_format)


def view_qimage(image: QImage) -> NDArray[np.uint8]:
    """Return a writable (height, width, 4) BGRA view of a 32-bit `image`."""
    return np.frombuffer(image.bits(), np.uint8).reshape(image.height(), image.width(), 4)


class ImagePyramid:
    """An image and its successive halvings, which are computed on first use."""

    def __init__(self, pixels: Pixels, box: Box) -> None:
        """`pixels` show the area `box` of the image, at any resolution."""
        self.pixels = pixels
        self.box = box
        self._levels = [pixels]

    @property
    def resolution(self) -> float:
        """Decoded pixels per image pixel."""
        return float(self.pixels.shape[1] / (self.box[2] - self.box[0]))

    def get_level(self, scale: float) -> Pixels:
        """Return the smallest level with at least `scale` pixels per image pixel."""
        index = max(0, math.floor(math.log2(self.resolution / scale)))
        while len(self._levels) <= index and min(self._levels[-1].shape[:2]) >= 4:
            height, width = self._levels[-1].shape[:2]
            even = self._levels[-1][: height // 2 * 2, : width // 2 * 2]
            halved = cv2.resize(even, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
            self._levels.append(np.asarray(halved, np.uint8))
        return self._levels[min(index, len(self._levels) - 1)]

    def render_into(self, target: NDArray[np.uint8], viewport: Viewport) -> NDArray[np.uint8]:
        """Draw into the BGRA `target`, which has the size of `viewport`. Return a view of the covered area."""
        corners = viewport.map_points(self.box)
        start, stop = corners.round().clip(0, viewport.size).astype(int)
        area = target[start[1] : stop[1], start[0] : stop[0]]
        if not area.size:
            return area
        level = self.get_level(viewport.scale)
        step = np.array(level.shape[1::-1]) / (corners[1] - corners[0])
        first = (start + 0.5 - corners[0]) * step - 0.5
        # Cropping keeps the source within OpenCV's 16-bit coordinate range.
        x1, y1 = np.floor(first).clip(0, np.array(level.shape[1::-1]) - 1).astype(int)
        x2, y2 = np.ceil(first + step * (stop - start)).astype(int) + 2
        matrix = np.array([[step[0], 0, first[0] - x1], [0, step[1], first[1] - y1]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        resampled = cv2.warpAffine(
            level[y1:y2, x1:x2], matrix, area.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        cv2.cvtColor(resampled, cv2.COLOR_RGB2BGRA, dst=area)
        return area
