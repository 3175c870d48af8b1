"""Random views of the training images at the working scale. A batch is a function of its seed alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...annotation.cache import LruCache
from ...annotation.images import Pixels
from ...annotation.objects import FloatArray, compute_box_centers, compute_box_sides
from ...inference.config import EXEMPLAR_CROP_SIZE, ModelConfig
from ...inference.tiling import TileGrid, compute_scaled_size, resize_pixels
from ..augmentation import jitter_appearance
from ..samples import Sample

VIEW_MULTIPLE = 32
"""The stride of ResNet-50's last stage."""
_MAX_SCALE_JITTER = 1.3
_OBJECT_WINDOW_PROBABILITY = 0.6
_CACHE_BYTES = 1 << 30
_PADDING_COORDINATE = -1e4


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """The objects of one label in one image."""

    sample: Sample
    label: str
    centers: FloatArray
    exemplar_boxes: FloatArray
    object_side: float

    @classmethod
    def from_sample(cls, sample: Sample, label: str, default_side: float) -> LabelledImage:
        """`default_side` stands in for the median side if `sample` has no box of `label`."""
        boxes, is_drawn = sample.get_boxes(label)
        side = float(np.median(compute_box_sides(boxes[is_drawn]))) if is_drawn.any() else default_side
        return cls(sample, label, compute_box_centers(boxes), boxes[is_drawn], side)

    @cached_property
    def kind(self) -> tuple[Path, str]:
        """Images of one directory and label can share their exemplars, as they do in counting."""
        return self.sample.group, self.label

    def compute_scale(self, config: ModelConfig) -> float:
        if config.crop_mode == "resize":
            return config.max_tile_size / max(self.sample.annotation.image_size)
        return config.working_side / self.object_side


@dataclass(frozen=True)
class Truth:
    """The ground truth of B views, in their pixels."""

    centers: Tensor
    """(B, N, 2) as (x, y). It includes the objects just outside a view, and padding far outside."""
    extents: Tensor
    """(B, 2, 2): the upper left and lower right corners of the image."""
    sides: Tensor
    """(B,), the typical object side."""

    @classmethod
    def concatenate(cls, parts: Sequence[Truth]) -> Truth:
        centers = [row for part in parts for row in part.centers]
        return cls(
            pad_sequence(centers, batch_first=True, padding_value=_PADDING_COORDINATE),
            torch.cat([part.extents for part in parts]),
            torch.cat([part.sides for part in parts]),
        )

    def move_origin(self, origin: Sequence[int]) -> Truth:
        offset = self.centers.new_tensor(origin)
        return replace(self, centers=self.centers - offset, extents=self.extents - offset)

    def list_centers(self, size: int) -> FloatArray:
        """Return the centers (N, 2) inside the first view, whose side is `size`."""
        centers: FloatArray = self.centers[0].numpy()
        return centers[((centers >= 0) & (centers < size)).all(axis=1)]

    def copy_to(self, device: torch.device) -> Truth:
        return Truth(*(getattr(self, field.name).to(device) for field in fields(self)))


@dataclass(frozen=True)
class View:
    image: LabelledImage
    pixels: Pixels
    truth: Truth
    exemplar_crops: Pixels
    """(K, EXEMPLAR_CROP_SIZE, EXEMPLAR_CROP_SIZE, 3). K is 1, or 0 if the preset needs no exemplars."""
    exemplar_sizes: FloatArray
    """(K, 2)."""


def select_window_start(
    rng: Generator, centers: FloatArray, low: FloatArray, high: FloatArray, size: int
) -> FloatArray:
    """Return a corner between `low` and `high`. Most windows contain one of `centers`, which may be sparse."""
    start = rng.uniform(low - size / 4, high + size / 4)
    if len(centers) and rng.random() < _OBJECT_WINDOW_PROBABILITY:
        start = rng.choice(centers) - rng.uniform(0, size, 2)
    return np.asarray(start.clip(low, high))


class ViewSampler:
    def __init__(self, images: Sequence[LabelledImage], config: ModelConfig) -> None:
        self.images, self._config = images, config
        # Crowded images carry more information per view.
        weights = np.sqrt([len(image.centers) + 1 for image in images])
        self._weights = weights / weights.sum()
        self._cache: LruCache[LabelledImage, Pixels] = LruCache(_CACHE_BYTES, lambda pixels: pixels.nbytes)

    @cached_property
    def tile_size(self) -> int:
        """The side of a typical tile when these images are counted, as a multiple of VIEW_MULTIPLE."""
        config, sides = self._config, []
        for image in self.images:
            size = compute_scaled_size(image.sample.annotation.image_size, image.compute_scale(config))
            sides.append(max(TileGrid.fit_image(size, config.max_tile_size, config.tile_padding).tile_size))
        return max(round(float(np.median(sides)) / VIEW_MULTIPLE), 1) * VIEW_MULTIPLE

    def make_view(self, rng: Generator, size: int, zoom: float | None = None) -> View:
        """Return a square window with the black border that tiles have at inference.

        Augmentation is a random position, scale, flips, transposition and appearance. Without it, the window is one of
        a fixed grid. `zoom` is the factor on the working scale, by default a random one near 1.
        """
        image = self.images[rng.choice(len(self.images), p=self._weights)]
        is_augmented = self._config.use_augmentation
        flips, axes = np.ones(2), [0, 1]
        if is_augmented:
            zoom = zoom or _MAX_SCALE_JITTER ** rng.triangular(-1, 0, 1)
            flips, axes = rng.choice([-1.0, 1.0], 2), rng.permutation(2).tolist()
        scale = image.compute_scale(self._config) * (zoom or 1)
        linear: FloatArray = np.diag(scale * flips)[axes]
        diagonal: FloatArray = linear @ image.sample.annotation.image_size
        extent = np.sort([np.zeros(2), diagonal], axis=0)
        centers: FloatArray = image.centers @ linear.T
        start = self._select_start(rng, centers, extent, size)
        side = scale * image.object_side
        distances: FloatArray = centers - start - size / 2
        is_near = abs(distances).max(axis=1) < size / 2 + side
        arrays = centers[is_near] - start, extent - start, side
        truth = Truth(*(torch.tensor(array, dtype=torch.float32)[None] for array in arrays))

        boxes = np.zeros((0, 4))
        if self._config.needs_exemplars:
            boxes = rng.choice(image.exemplar_boxes, 1)
        crop_starts: FloatArray = compute_box_centers(boxes) @ linear.T - EXEMPLAR_CROP_SIZE / 2
        windows = [self._crop_window(image, linear, start, size)]
        windows += [self._crop_window(image, linear, crop_start, EXEMPLAR_CROP_SIZE) for crop_start in crop_starts]
        if is_augmented and rng.random() < 0.5:
            seed = rng.integers(1 << 32)
            windows = [jitter_appearance(window, np.random.default_rng(seed)) for window in windows]
        sizes: FloatArray = (boxes[:, 2:] - boxes[:, :2]) @ abs(linear).T
        return View(image, windows[0], truth, np.array(windows[1:], np.uint8), sizes.clip(2, EXEMPLAR_CROP_SIZE))

    def _select_start(self, rng: Generator, centers: FloatArray, extent: FloatArray, size: int) -> FloatArray:
        low: FloatArray = extent[0] - self._config.tile_padding
        if not self._config.use_augmentation:
            window_counts: FloatArray = -((low - extent[1]) // size)
            offset: FloatArray = size * rng.integers(window_counts.astype(int)).astype(float)
            return low + offset
        high: FloatArray = extent[1] + self._config.tile_padding - size
        return select_window_start(rng, centers, low, high.clip(low), size)

    def _crop_window(self, image: LabelledImage, linear: FloatArray, start: FloatArray, size: int) -> Pixels:
        """Return the window in which the source position p lies at `linear` @ p - `start`."""
        pixels = self._cache.get_or_compute(image, lambda: self._read_reduced_pixels(image))
        linear = linear * image.sample.annotation.image_size / pixels.shape[1::-1]
        offset: FloatArray = linear.sum(axis=1) / 2 - start - 0.5  # OpenCV's origin is a pixel's center.
        window = cv2.warpAffine(pixels, np.c_[linear, offset], (size, size))
        return np.asarray(window, np.uint8)

    def _read_reduced_pixels(self, image: LabelledImage) -> Pixels:
        """Reduce the image to about the working scale, since warpAffine would alias."""
        pixels, scale = image.sample.read_pixels(), 1.5 * image.compute_scale(self._config)
        return resize_pixels(pixels, compute_scaled_size(pixels.shape[1::-1], scale)) if scale < 1 else pixels
