"""An image to count, with the resized copies that the model needs. Imports no torch."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import cv2
import numpy as np

from ..annotation.exemplars import Exemplar
from ..annotation.images import Pixels
from .config import ModelConfig
from .queries import assign_scales, build_queries
from .tiling import compute_scaled_size, resize_pixels

_CLIP_PATCH_SIZE = 16
_CLIP_PATCH_COUNT = 256


def reduce_for_clip(pixels: Pixels) -> Pixels:
    """Resize to about _CLIP_PATCH_COUNT patches, keeping the aspect ratio."""
    height, width = pixels.shape[:2]
    column_count = min(max(round(math.sqrt(_CLIP_PATCH_COUNT * width / height)), 2), _CLIP_PATCH_COUNT // 2)
    size = column_count * _CLIP_PATCH_SIZE, round(_CLIP_PATCH_COUNT / column_count) * _CLIP_PATCH_SIZE
    step = max(min(width // size[0], height // size[1]) // 3, 1)  # Averaging 3×3 samples suffices against aliasing.
    return np.asarray(cv2.resize(pixels[::step, ::step], size, interpolation=cv2.INTER_AREA), np.uint8)


class SourceImage:
    def __init__(self, pixels: Pixels, key: Hashable = None) -> None:
        """`key` identifies the pixels in the feature cache. By default they equal no other image."""
        self.pixels, self.key = pixels, object() if key is None else key
        self.size: tuple[int, int] = pixels.shape[1], pixels.shape[0]
        self._clip_pixels: Pixels | None = None
        self._resized: dict[tuple[int, int], Pixels] = {}

    def get_clip_pixels(self) -> Pixels:
        if self._clip_pixels is None:
            self._clip_pixels = reduce_for_clip(self.pixels)
        return self._clip_pixels

    def get_resized_pixels(self, size: tuple[int, int]) -> Pixels:
        if size not in self._resized:
            self._resized = {size: resize_pixels(self.pixels, size)}
        return self._resized[size]

    def resize_ahead(self, exemplars: Sequence[Exemplar], config: ModelConfig) -> None:
        """Compute the copies for this image's `exemplars`, so that the model's thread need not."""
        if config.needs_clip:
            self.get_clip_pixels()
        if not all(exemplar.is_negative for exemplar in exemplars):
            scale = next(iter(assign_scales(build_queries(exemplars, ()), self.size, config)))
            self.get_resized_pixels(compute_scaled_size(self.size, scale))
