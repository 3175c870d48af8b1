"""Random choices, and color and sharpness augmentation."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from ..annotation.images import Pixels
from ..annotation.objects import FloatArray

_LEVELS = np.arange(256.0)


def select_item[T](rng: Generator, items: Sequence[T]) -> T:
    return items[int(rng.integers(len(items)))]


def _apply_hsv_table(pixels: Pixels, table: FloatArray) -> Pixels:
    hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL), table.clip(0, 255).astype(np.uint8)[None])
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL), np.uint8)


def shift_hue(pixels: Pixels, shift: int) -> Pixels:
    """Rotate the hue by `shift` / 256 turns."""
    return _apply_hsv_table(pixels, np.stack([(_LEVELS + shift) % 256, _LEVELS, _LEVELS], 1))


def jitter_appearance(pixels: Pixels, rng: Generator, hue_shift: int = 0) -> Pixels:
    """Change the exposure, saturation and sharpness as another camera or hour of the day would."""
    brightness = 255 * (_LEVELS / 255) ** np.exp(rng.normal(0, 0.25)) * rng.uniform(0.75, 1.2)
    hue = (_LEVELS + hue_shift + rng.integers(-6, 7)) % 256
    pixels = _apply_hsv_table(pixels, np.stack([hue, _LEVELS * rng.uniform(0.6, 1.35), brightness], 1))
    choice, sigma = rng.random(), rng.uniform(0.5, 1.4)
    if choice < 0.3:
        blurred = np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma), np.uint8)
        pixels = blurred if choice < 0.15 else np.asarray(cv2.addWeighted(pixels, 2, blurred, -1, 0), np.uint8)
    return pixels
