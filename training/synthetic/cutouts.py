"""Real objects, cut out of their boxes."""

from __future__ import annotations

import cv2
import numpy as np

from ...annotation.images import Pixels
from ...annotation.objects import FloatArray
from .sprites import SPRITE_RADIUS, SPRITE_SIZE

_SEGMENTATION_SIZE = 48
_COORDINATES = (np.arange(_SEGMENTATION_SIZE) + 0.5 - _SEGMENTATION_SIZE / 2) * (
    SPRITE_SIZE / _SEGMENTATION_SIZE / SPRITE_RADIUS
)
_RADII = np.hypot(_COORDINATES, _COORDINATES[:, None])
_IS_IN_BOX = np.maximum(np.abs(_COORDINATES), np.abs(_COORDINATES[:, None])) < 1
_INITIAL_CLASSES = np.select(
    [~_IS_IN_BOX, _RADII < 0.2, _RADII < 0.95], [cv2.GC_BGD, cv2.GC_FGD, cv2.GC_PR_FGD], cv2.GC_PR_BGD
).astype(np.uint8)
_MIN_FILLED_FRACTION = 0.25


def cut_out_object(pixels: Pixels, box: FloatArray) -> tuple[FloatArray, FloatArray] | None:
    """Return the colors and the coverage of the object in `box`, stretched to a square sprite, or None on failure."""
    gains = (box[2:] - box[:2]) / (2 * SPRITE_RADIUS)
    transform = np.c_[np.diag(gains), (box[:2] + box[2:]) / 2 - gains * (SPRITE_SIZE - 1) / 2 - 0.5]
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    colors = cv2.warpAffine(pixels, transform, (SPRITE_SIZE,) * 2, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    reduced = cv2.resize(colors, (_SEGMENTATION_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    classes = _INITIAL_CLASSES.copy()
    cv2.setRNGSeed(0)
    cv2.grabCut(reduced, classes, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), 1, cv2.GC_INIT_WITH_MASK)
    components = cv2.connectedComponents(np.isin(classes, (cv2.GC_FGD, cv2.GC_PR_FGD)).view(np.uint8))[1]
    is_object = components == components[_SEGMENTATION_SIZE // 2, _SEGMENTATION_SIZE // 2]
    if is_object.sum() < _MIN_FILLED_FRACTION * _IS_IN_BOX.sum():
        return None
    smoothed = cv2.GaussianBlur(cv2.resize(is_object.astype(np.float32), (SPRITE_SIZE,) * 2), (0, 0), 2)
    return np.asarray(colors, np.float32), (3 * np.asarray(smoothed, np.float32) - 1.2).clip(0, 1)
