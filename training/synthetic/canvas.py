"""Composites sprites and tracks how much of each stays visible."""

from __future__ import annotations

import math

import cv2
import numpy as np
from numpy.random import Generator

from ...annotation.images import Pixels
from ...annotation.objects import FloatArray, Objects
from .sprites import SPRITE_RADIUS, SPRITE_SIZE, Sprite

# Less visible objects than this are not annotated: a person could not find them either.
_MIN_VISIBLE_FRACTION = 0.18


class Canvas:
    def __init__(self, background: FloatArray | Pixels) -> None:
        self._colors = background.astype(np.float32)
        self._instance_map = np.zeros(background.shape[:2], np.int32)
        self._instances: list[tuple[str, float, tuple[slice, slice], tuple[int, int, int, int]]] = []

    def draw_sprite(
        self,
        sprite: Sprite,
        center: FloatArray,
        size: tuple[float, float],
        angle: float = 0.0,
        gain: float = 1.0,
        label: str | None = None,
        blur_sigma: float = 0.0,
    ) -> None:
        """Draw `sprite` with its outline stretched to `size`, then rotated. With `label` it is an object."""
        cosine, sine = math.cos(angle), math.sin(angle)
        linear = np.array([[cosine, -sine], [sine, cosine]]) * size / (2 * SPRITE_RADIUS)
        extent = np.abs(linear).sum(1) * SPRITE_SIZE / 2
        left, top = np.maximum(center - extent, 0).astype(int).tolist()
        right, bottom = np.minimum(center + extent, self._instance_map.shape[::-1]).astype(int).tolist()
        if right <= left or bottom <= top:
            return
        offset = center - (left + 0.5, top + 0.5) - linear.sum(1) * (SPRITE_SIZE - 1) / 2
        patch = np.asarray(cv2.warpAffine(sprite, np.c_[linear, offset], (right - left, bottom - top)), np.float32)
        if blur_sigma:
            patch = np.asarray(cv2.GaussianBlur(patch, (0, 0), blur_sigma), np.float32)
        window = np.s_[top:bottom, left:right]
        self._colors[window] = self._colors[window] * (1 - patch[..., 3:]) + np.float32(gain) * patch[..., :3]
        is_covered = patch[..., 3] > 0.5
        self._instance_map[window][is_covered] = 0 if label is None else len(self._instances) + 1
        if label is not None:
            area = np.count_nonzero(sprite[..., 3] > 0.5) * size[0] * size[1] / (2 * SPRITE_RADIUS) ** 2
            x, y, width, height = cv2.boundingRect(is_covered.view(np.uint8))
            self._instances.append((label, area, window, (x, y, width, height)))

    def draw_branch(self, rng: Generator, color: FloatArray, thickness: float) -> None:
        size = np.array(self._instance_map.shape[::-1])
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.15, 12).cumsum()
        steps = np.c_[np.cos(angles), np.sin(angles)].cumsum(0) * size.max() * rng.uniform(0.02, 0.09)
        path = (rng.uniform(0, size) + steps - steps[6]).astype(np.int32)
        for fraction, gain in ((1.0, 0.6), (0.7, 0.85), (0.3, 1.1)):
            cv2.polylines(self._colors, [path], False, (color * gain).tolist(), math.ceil(thickness * fraction))
        cv2.polylines(self._instance_map, [path], False, (0,), math.ceil(thickness))

    def render_pixels(self, blur_sigma: float = 0.6, illumination: FloatArray | float = 1.0) -> Pixels:
        colors = np.asarray(cv2.GaussianBlur(self._colors, (0, 0), blur_sigma), np.float32) * illumination
        return np.asarray(colors.clip(0, 255), np.uint8)

    def collect_objects(self) -> Objects:
        """Return a box for each visible object, halfway between its full and its visible extent."""
        boxes, labels = [], []
        for index, (label, area, window, full_extent) in enumerate(self._instances, 1):
            is_visible = self._instance_map[window] == index
            if np.count_nonzero(is_visible) > _MIN_VISIBLE_FRACTION * area:
                x, y, width, height = np.add(cv2.boundingRect(is_visible.view(np.uint8)), full_extent) / 2
                left, top = window[1].start + x, window[0].start + y
                boxes.append((left, top, left + width, top + height))
                labels.append(label)
        return Objects.from_boxes(boxes, labels)
