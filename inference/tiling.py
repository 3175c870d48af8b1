"""Working scale and edge-aware tiles (MaskCount section 3.1)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..annotation.errors import ExemplarError
from ..annotation.exemplars import Exemplar
from ..annotation.images import Pixels
from ..annotation.objects import FloatArray, IntArray
from .config import EXEMPLAR_CROP_SIZE, TILE_MULTIPLE, ModelConfig

type Scale = tuple[float, float]
"""Resizing factors for x and y."""

# Scales are powers of this step, so that a further exemplar rarely invalidates the cached features.
SCALE_STEP = 2**0.25
MAX_WORKING_PIXELS = 400_000_000

# The working object side is the largest whose image stays within the paired number of pixels.
_SIDES_BY_PIXEL_BUDGET = ((44.0, 0.5e6), (30.0, 4.0e6))


def select_scale(image_size: tuple[int, int], object_side: float, config: ModelConfig) -> float:
    """Return the factor by which to resize an image: small images afford more pixels per object than large ones."""
    pixel_count = math.prod(image_size)
    scales = [min(side / object_side, math.sqrt(budget / pixel_count)) for side, budget in _SIDES_BY_PIXEL_BUDGET]
    scale = max(min(max(scales), config.max_scale), config.min_working_side / object_side)
    scale = config.working_side / object_side or scale
    scale = float(SCALE_STEP ** round(math.log(scale, SCALE_STEP)))
    if pixel_count * scale**2 > MAX_WORKING_PIXELS:
        raise ExemplarError(
            f"objects of {object_side:.1f} px are too small for a {image_size[0]}×{image_size[1]} image; crop the image"
        )
    return scale


def resize_pixels(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize without aliasing. Halving first is several times faster than one area interpolation."""
    while pixels.shape[1] > 2 * size[0] and pixels.shape[0] > 2 * size[1]:
        half_size = pixels.shape[1] // 2, pixels.shape[0] // 2
        pixels = np.asarray(cv2.resize(pixels, half_size, interpolation=cv2.INTER_LINEAR), np.uint8)
    return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR), np.uint8)


def compute_scaled_size(image_size: tuple[int, ...], scale: ArrayLike) -> tuple[int, int]:
    """`scale` is one factor, or one per axis."""
    width, height = (np.asarray(scale, float) * image_size).round().clip(1).astype(int).tolist()
    return width, height


def crop_with_padding(pixels: Pixels, origin: tuple[int, int], size: tuple[int, int]) -> Pixels:
    """Return the `size` (width, height) window at `origin` (x, y), black outside the image."""
    (x, y), (width, height) = origin, size
    window = np.zeros((height, width, 3), np.uint8)
    content = pixels[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]
    top, left = max(-y, 0), max(-x, 0)
    window[top : top + content.shape[0], left : left + content.shape[1]] = content
    return window


def render_exemplar(exemplar: Exemplar, scale: ArrayLike) -> tuple[Pixels, FloatArray]:
    """Return a crop centered on the exemplar, at `scale` times its source size, and the box's (width, height) in it."""
    corners = np.reshape(exemplar.box, (2, 2))
    stored_size = exemplar.pixels.shape[1::-1]
    stored_side = math.sqrt(np.prod(corners[1] - corners[0]))
    size = compute_scaled_size(stored_size, np.asarray(scale, float) * exemplar.source_side / stored_side)
    corners = corners * size / stored_size
    x, y = np.round(corners.mean(axis=0) - EXEMPLAR_CROP_SIZE / 2).astype(int).tolist()
    crop = crop_with_padding(resize_pixels(exemplar.pixels, size), (x, y), (EXEMPLAR_CROP_SIZE, EXEMPLAR_CROP_SIZE))
    return crop, (corners[1] - corners[0]).clip(2, EXEMPLAR_CROP_SIZE)


@dataclass(frozen=True)
class TileGrid:
    """Equal tiles that overlap by twice the padding. Where two overlap, each keeps the half nearer to its center."""

    size: tuple[int, int]
    """Width and height of the scaled image."""
    stride: tuple[int, int]
    padding: int
    inset: int = 0
    """From the image's border to the outer tiles' central regions. Their padding is black beyond this."""

    @classmethod
    def fit_image(
        cls, size: tuple[int, int], max_tile_size: int, padding: int, *, pads_border: bool = True
    ) -> TileGrid:
        """Return the grid with the fewest tiles, and of those the smallest tiles."""
        strides, inset = [], 0 if pads_border else padding
        for length in size:
            length = max(length - 2 * inset, 1)
            tile_count = math.ceil(length / (max_tile_size - 2 * padding))
            tile_length = math.ceil((length / tile_count + 2 * padding) / TILE_MULTIPLE) * TILE_MULTIPLE
            strides.append(tile_length - 2 * padding)
        return cls(size, (strides[0], strides[1]), padding, inset)

    @property
    def tile_size(self) -> tuple[int, int]:
        return self.stride[0] + 2 * self.padding, self.stride[1] + 2 * self.padding

    @property
    def origins(self) -> list[tuple[int, int]]:
        """The (x, y) of each tile's central region, in row-major order."""
        columns, rows = (
            range(self.inset, max(length - self.inset, self.inset + 1), stride)
            for length, stride in zip(self.size, self.stride, strict=True)
        )
        return [(x, y) for y in rows for x in columns]

    def get_kept_regions(self, origins: ArrayLike) -> tuple[IntArray, IntArray]:
        """Return the starts and stops (N, 2) of the tiles' kept regions. Those of the outer tiles reach the border."""
        starts: IntArray = np.asarray(origins)
        stops: IntArray = starts + self.stride
        return starts * (starts > self.inset), stops + self.inset * (stops + self.inset >= self.size)

    def get_tile_indices(self, origins: ArrayLike) -> IntArray:
        """Return a distinct number for each of `origins` (N, 2)."""
        return np.asarray(np.asarray(origins) @ (1, self.size[0]))

    def crop_tile(self, scaled_pixels: Pixels, origin: tuple[int, int]) -> Pixels:
        return crop_with_padding(scaled_pixels, (origin[0] - self.padding, origin[1] - self.padding), self.tile_size)
