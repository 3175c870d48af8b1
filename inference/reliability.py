"""Plain-word warnings about inputs on which the model is unreliable."""

from __future__ import annotations

import cv2
import numpy as np

from maskcount.annotation.exemplars import Exemplar
from maskcount.annotation.objects import FloatArray
from maskcount.inference.queries import Query
from maskcount.inference.tiling import render_exemplar

_MIN_RELIABLE_SIDE = 10.0
_MAX_SIDE_RATIO = 3.0
_MIN_AGREEMENT = 0.3
_MIN_SHARPNESS = 0.1
_SHARPNESS_SIDE = 24


def measure_sharpness(exemplar: Exemplar) -> float:
    """Return the ratio of fine to coarse detail around an exemplar, at a fixed object size."""
    crop = render_exemplar(exemplar, _SHARPNESS_SIDE / exemplar.source_side)[0]
    start = len(crop) // 2 - _SHARPNESS_SIDE // 2
    gray = crop[start : start + _SHARPNESS_SIDE, start : start + _SHARPNESS_SIDE].mean(axis=2, dtype=np.float32)
    slightly_blurred, blurred = (np.asarray(cv2.GaussianBlur(gray, (0, 0), sigma)) for sigma in (1, 4))
    return float((gray - slightly_blurred).std() / ((gray - blurred).std() + 1e-3))


def describe_problems(query: Query, descriptors: FloatArray) -> list[str]:
    """Return the warnings for one label, whose exemplars have `descriptors` (K, D)."""
    warnings = []
    if query.object_side < _MIN_RELIABLE_SIDE:
        warnings.append(f"The objects are only {query.object_side:.0f} pixels wide. Take the photo closer.")
    elif query.own and max(map(measure_sharpness, query.own[:3])) < _MIN_SHARPNESS:
        warnings.append("The image is blurred, so objects may be missed. Check the count by eye.")
    sides = [exemplar.source_side for exemplar in query.own]
    if sides and max(sides) > _MAX_SIDE_RATIO * min(sides):
        warnings.append(f"The boxes of “{query.label}” differ a lot in size. Draw each around one typical object.")
    elif len(descriptors) > 1:
        similarities = descriptors @ descriptors.T
        if ((similarities.sum(axis=1) - 1) / (len(descriptors) - 1)).min() < _MIN_AGREEMENT:
            warnings.append(f"One box of “{query.label}” looks unlike the others. Check that all show the same thing.")
    return warnings
