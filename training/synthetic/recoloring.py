"""Stages of one kind of object, such as ripe and unripe fruit, made by recoloring."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator

from ...annotation.images import Pixels
from ...annotation.objects import FloatArray, compute_box_centers
from .sprites import convert_hsv

STAGE_SEPARATOR = "\N{SECTION SIGN}"
"""Labels that are equal up to this character are stages of one kind."""

_BLACK_LEVEL = 16.0
_MIN_STAGE_DISTANCE = 0.4
_MAX_GAIN = 3.5
_BRIGHTNESS_WEIGHT = 0.45
_SAMPLE_OFFSETS = 0.17 * np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1]), 2).reshape(-1, 2)


def get_kind(label: str) -> str:
    return label.partition(STAGE_SEPARATOR)[0]


def sample_color(rng: Generator) -> FloatArray:
    return convert_hsv(rng.random(), rng.random() * (rng.random() < 0.8), rng.uniform(0.05, 1) ** 0.6)


def sample_fruit_color(rng: Generator) -> FloatArray:
    kind = rng.choice(["green", "warm", "blue", "dark"], p=[0.38, 0.36, 0.16, 0.1])
    if kind == "green":
        return convert_hsv(rng.normal(0.21, 0.04), rng.uniform(0.25, 0.85), rng.uniform(0.4, 1))
    if kind == "warm":
        return convert_hsv(rng.normal(0.03, 0.06), rng.uniform(0.4, 0.95), rng.uniform(0.35, 1))
    if kind == "blue":
        return convert_hsv(rng.normal(0.68, 0.08), rng.uniform(0.15, 0.6), rng.uniform(0.2, 0.6))
    return convert_hsv(rng.normal(0.85, 0.12), rng.uniform(0.05, 0.5), rng.uniform(0.07, 0.25))


def measure_color_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the distances between RGB colors (..., 3). Brightness counts less than hue, since shade changes it."""
    ratios: FloatArray = np.log((first + _BLACK_LEVEL) / (second + _BLACK_LEVEL))
    brightness: FloatArray = ratios.mean(-1, keepdims=True)
    return np.asarray(np.linalg.norm(ratios - (1 - _BRIGHTNESS_WEIGHT / 3**0.5) * brightness, axis=-1))


def sample_stage_color(rng: Generator, other_colors: FloatArray, *, is_fruit: bool) -> FloatArray | None:
    """Return a recoloring of the first of `other_colors` (N, 3) that is unlike each, if a few draws find one."""
    for _ in range(12):
        drawn_color = sample_fruit_color(rng) if is_fruit else sample_color(rng)
        color: FloatArray = other_colors[0] * compute_color_gains(other_colors[0], drawn_color)
        if measure_color_distances(color, other_colors).min() > _MIN_STAGE_DISTANCE:
            return color
    return None


def compute_color_gains(old_color: FloatArray, new_color: FloatArray) -> FloatArray:
    """Return the factor per channel that turns `old_color` into about `new_color` and keeps the shading."""
    gains: FloatArray = (new_color + _BLACK_LEVEL / 2) / (old_color + _BLACK_LEVEL / 2)
    return np.asarray(gains * min(_MAX_GAIN / float(gains.max()), 1.0), np.float32)


def measure_box_colors(pixels: Pixels, boxes: FloatArray) -> FloatArray:
    """Return the median color (N, 3) around the center of each of `boxes` (N, 4)."""
    positions = compute_box_centers(boxes)[:, None] + (boxes[:, 2:] - boxes[:, :2])[:, None] * _SAMPLE_OFFSETS
    indices = positions.astype(int).clip(0, np.array(pixels.shape[1::-1]) - 1)
    return np.asarray(np.sort(pixels[indices[..., 1], indices[..., 0]], axis=1)[:, len(_SAMPLE_OFFSETS) // 2], float)


def recolor_objects(pixels: Pixels, boxes: FloatArray, gains: FloatArray) -> None:
    """Multiply, in place, the pixels of each box's ellipse that resemble its center by `gains` (3,)."""
    corners = boxes.round().astype(int).clip(0, np.tile(pixels.shape[1::-1], 2))
    for (left, top, right, bottom), color in zip(corners.tolist(), measure_box_colors(pixels, boxes), strict=True):
        if right <= left or bottom <= top:
            continue
        patch = pixels[top:bottom, left:right].astype(np.float32)
        x, y = (np.square(np.linspace(-1, 1, length, dtype=np.float32)) for length in (right - left, bottom - top))
        squared_radii = x + y[:, None]
        resemblances = np.exp(-np.square(measure_color_distances(patch, color.astype(np.float32)) / 0.28))
        weights = (4 * (1.1 - squared_radii)).clip(0, 1) * (1.5 * resemblances + (0.3 - squared_radii).clip(0)).clip(
            0, 1
        )
        pixels[top:bottom, left:right] = (patch * (1 + weights[..., None] * (gains - 1))).clip(0, 255)
