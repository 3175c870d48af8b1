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
    """Change the exposure, saturation, sharpness and noise as another camera or hour of the day would."""
    brightness = 255 * (_LEVELS / 255) ** np.exp(rng.normal(0, 0.25)) * rng.uniform(0.75, 1.2)
    hue = (_LEVELS + hue_shift + rng.integers(-6, 7)) % 256
    saturation = _LEVELS * rng.uniform(0.6, 1.35) * (rng.random() > 0.03)
    pixels = _apply_hsv_table(pixels, np.stack([hue, saturation, brightness], 1))
    choice, sigma = rng.random(), rng.uniform(0.5, 1.4)
    if choice < 0.3:
        blurred = np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma), np.uint8)
        pixels = blurred if choice < 0.17 else np.asarray(cv2.addWeighted(pixels, 2, blurred, -1, 0), np.uint8)
    elif choice < 0.37:
        gain = rng.uniform(0.03, 0.2)
        noise = rng.integers(256, size=pixels.shape, dtype=np.uint8)
        pixels = np.asarray(cv2.addWeighted(pixels, 1, noise, gain, -128 * gain), np.uint8)
    elif choice < 0.39:  # Hot and dead pixels.
        count = int(rng.uniform(0.005, 0.06) * pixels.size / 3)
        pixels.reshape(-1, 3)[rng.integers(pixels.size // 3, size=count)] = 255 * rng.integers(2, size=(count, 1))
    return pixels
