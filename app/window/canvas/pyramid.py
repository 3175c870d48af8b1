"""Resampling of an image to a viewport, in time proportional to the viewport's size."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray
from PySide6.QtGui import QImage

from ....annotation.images import Pixels
from .viewport import Viewport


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

    def __init__(self, pixels: Pixels, image_size: tuple[int, int] | None = None) -> None:
        """`pixels` may be a reduced decode of an image whose full width and height are `image_size`."""
        self.pixels = pixels
        self.image_size = image_size or (pixels.shape[1], pixels.shape[0])
        self._levels = [pixels]

    @property
    def resolution(self) -> float:
        """Decoded pixels per image pixel."""
        return float(self.pixels.shape[1] / self.image_size[0])

    def get_level(self, scale: float) -> Pixels:
        """Return the smallest level with at least `scale` pixels per image pixel."""
        index = max(0, math.floor(math.log2(self.resolution / scale)))
        while len(self._levels) <= index and min(self._levels[-1].shape[:2]) >= 4:
            height, width = self._levels[-1].shape[:2]
            even = self._levels[-1][: height // 2 * 2, : width // 2 * 2]
            halved = cv2.resize(even, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
            self._levels.append(np.asarray(halved, np.uint8))
        return self._levels[min(index, len(self._levels) - 1)]

    def render(self, viewport: Viewport, pixel_ratio: float = 1.0) -> tuple[QImage, tuple[int, int]] | None:
        """Return the visible part of the image and its offset, both in device pixels, or None if none is visible."""
        corners = viewport.map_points([(0, 0), self.image_size]) * pixel_ratio
        start, stop = corners.round().clip(0, np.ceil(np.multiply(viewport.size, pixel_ratio))).astype(int)
        width, height = (stop - start).tolist()
        if width <= 0 or height <= 0:
            return None
        level = self.get_level(viewport.scale * pixel_ratio)
        step = np.array(level.shape[1::-1]) / (corners[1] - corners[0])
        first = (start + 0.5 - corners[0]) * step - 0.5
        # Cropping keeps the source within OpenCV's 16-bit coordinate range.
        x1, y1 = np.floor(first).clip(0, np.array(level.shape[1::-1]) - 1).astype(int)
        x2, y2 = np.ceil(first + step * (width, height)).astype(int) + 2
        matrix = np.array([[step[0], 0, first[0] - x1], [0, step[1], first[1] - y1]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        resampled = cv2.warpAffine(
            level[y1:y2, x1:x2], matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        image = QImage(width, height, QImage.Format.Format_RGB32)
        cv2.cvtColor(resampled, cv2.COLOR_RGB2BGRA, dst=view_qimage(image))
        return image, (int(start[0]), int(start[1]))
