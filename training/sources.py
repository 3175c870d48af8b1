"""Windows of annotated images under a linear transform."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ..annotation.images import Pixels
from ..annotation.objects import BoolArray, FloatArray, compute_box_centers
from ..inference.config import EMBEDDING_STRIDE, EXEMPLAR_CROP_SIZE
from ..inference.tiling import compute_scaled_size, resize_pixels
from .samples import Sample

# An object that a panel's border cuts remains an object if this fraction of its box is inside.
_MIN_VISIBLE_FRACTION = 0.3


@dataclass(frozen=True)
class Panel:
    pixels: Pixels
    mask: FloatArray
    """CLIP's background probabilities at EMBEDDING_STRIDE; 0.5 where there are none."""
    boxes: FloatArray
    is_drawn: BoolArray
    labels: NDArray[np.object_]


def sample_orientation(rng: Generator) -> FloatArray:
    """Return a random 2×2 transform with determinant ±1: flips, a small rotation and a stretch."""
    angle = rng.normal(0, 0.12) * (rng.random() < 0.25)
    stretch = np.exp(rng.normal(0, 0.25 if rng.random() < 0.15 else 0.06))
    linear = np.diag([stretch * rng.choice([-1, 1]), rng.choice([-1, 1, 1, 1]) / stretch])
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.asarray(rotation @ (linear[::-1] if rng.random() < 0.2 else linear))


class Source:
    """A sample's decoded pixels under one linear transform."""

    def __init__(self, sample: Sample, linear: FloatArray) -> None:
        self.sample = sample
        self.linear = linear
        self.size = np.array(sample.annotation.image_size)
        self._pixels = sample.read_pixels()
        scale = np.sqrt(abs(np.linalg.det(linear)))
        if scale < 0.5:  # warpAffine would alias.
            self._pixels = resize_pixels(self._pixels, compute_scaled_size(sample.annotation.image_size, 1.5 * scale))

    def transform_sizes(self, sizes: FloatArray) -> FloatArray:
        """Map box sizes (N, 2) as the axes of ellipses, so that a rotation does not inflate them."""
        return np.asarray(np.sqrt(np.square(sizes) @ np.square(self.linear).T))

    def _warp(
        self, layer: np.ndarray, center: FloatArray, size: tuple[int, int], stride: int, fill: float
    ) -> np.ndarray:
        linear = self.linear * self.size / layer.shape[1::-1] / stride
        offset = (np.array(size) / 2 - self.linear @ center) / stride + linear.sum(1) / 2 - 0.5
        output_size = size[0] // stride, size[1] // stride
        return np.asarray(cv2.warpAffine(layer, np.c_[linear, offset], output_size, borderValue=(fill,) * 3))

    def crop_pixels(self, center: FloatArray, size: tuple[int, int]) -> Pixels:
        return self._warp(self._pixels, center, size, 1, 0)

    def crop_exemplars(self, centers: FloatArray) -> Pixels:
        """Return the exemplar crops (K, size, size, 3) around the source positions `centers` (K, 2)."""
        size = EXEMPLAR_CROP_SIZE, EXEMPLAR_CROP_SIZE
        return np.array([self.crop_pixels(center, size) for center in centers], np.uint8).reshape(-1, *size, 3)

    def crop_panel(self, rng: Generator, label: str | None, size: tuple[int, int]) -> Panel:
        """Return a random window, usually near an object of `label`, with the objects of every label.

        Their boxes end at the window's border, as boxes do at the border of an image.
        """
        centers = compute_box_centers(self.sample.get_boxes(label)[0])
        half_size = np.abs(np.linalg.inv(self.linear)) @ size / 2
        center = rng.choice(centers) if len(centers) and rng.random() < 0.85 else rng.uniform(0, self.size)
        slack = np.abs(self.size / 2 - half_size) + 0.15 * half_size * (rng.random() < 0.4)
        center = (center + rng.uniform(-0.8, 0.8, 2) * half_size).clip(self.size / 2 - slack, self.size / 2 + slack)
        names = self.sample.annotation.counted_objects.label_names or (None,)
        groups = [self._transform_boxes(name, center, size) for name in names]
        labels = np.repeat(np.array(names, object), [len(boxes) for boxes, _ in groups])
        boxes, is_drawn = map(np.concatenate, zip(*groups, strict=True))
        clipped = boxes.clip(0, np.tile(size, 2) - 1e-2)
        visible_areas, areas = ((corners[:, 2:] - corners[:, :2]).prod(1) for corners in (clipped, boxes))
        rows = visible_areas > _MIN_VISIBLE_FRACTION * areas
        mask = np.full((1, 1), 0.5, np.float32) if self.sample.mask is None else self.sample.mask
        mask = self._warp(mask, center, size, EMBEDDING_STRIDE, 0.5)
        return Panel(self.crop_pixels(center, size), mask, clipped[rows], is_drawn[rows], labels[rows])

    def _transform_boxes(
        self, label: str | None, center: FloatArray, size: tuple[int, int]
    ) -> tuple[FloatArray, BoolArray]:
        boxes, is_drawn = self.sample.get_boxes(label)
        centers = (compute_box_centers(boxes) - center) @ self.linear.T + np.array(size) / 2
        half_sizes = self.transform_sizes(boxes[:, 2:] - boxes[:, :2]) / 2
        return np.hstack([centers - half_sizes, centers + half_sizes]), is_drawn
