"""Plain-word warnings about inputs on which the model is unreliable."""

from __future__ import annotations

import math

import numpy as np

from ..annotation.exemplars import Exemplar
from ..annotation.model import Annotation
from ..annotation.objects import FloatArray
from ..annotation.proposal import Proposal, mask_visible_candidates
from .queries import Query
from .questions import find_other_match_candidates
from .tiling import compute_scaled_size, resize_pixels
from .uncertainty import estimate_expected_errors

_MIN_RELIABLE_SIDE = 10.0
_MAX_SIDE_RATIO = 3.0
_MIN_AGREEMENT = 0.3
_MIN_SHARPNESS = 0.42  # Reached at a Gaussian blur of about a tenth of the object side.
_SHARPNESS_SIDE = 24
# The count is unreliable if the expected corrections exceed this number, and this share of the count.
_MIN_ERROR_COUNT = 2
_MAX_ERROR_SHARE = 0.4


def measure_sharpness(exemplar: Exemplar) -> float:
    """Return the ratio of second to first differences in an exemplar, at a fixed object size."""
    side = math.sqrt((exemplar.box[2] - exemplar.box[0]) * (exemplar.box[3] - exemplar.box[1]))
    crop = resize_pixels(
        exemplar.thumbnail, compute_scaled_size(exemplar.thumbnail.shape[1::-1], _SHARPNESS_SIDE / side)
    )
    gray = crop.mean(axis=2, dtype=np.float32)
    curvature, slope = (sum(np.abs(np.diff(gray, order, axis)).sum() for axis in (0, 1)) for order in (2, 1))
    return float(curvature / (slope + 1e-3))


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


def describe_count_problems(proposal: Proposal, annotation: Annotation, *, is_match_chosen: bool) -> list[str]:
    """Return the warnings that follow from the scores of a complete `proposal`."""
    warnings = []
    proposed_count = int(mask_visible_candidates(annotation, proposal).sum())
    max_error_count = max(_MIN_ERROR_COUNT, _MAX_ERROR_SHARE * (proposed_count + len(annotation.counted_objects)))
    if not proposed_count and annotation.objects.is_box.all() and not annotation.checked_cells:
        warnings.append("The exemplars find almost nothing in this image. Check it by eye, or draw boxes in it.")
    elif estimate_expected_errors(annotation, proposal) > max_error_count:
        warnings.append("The model is unsure of much of this image, so the count may be far off. Check it by eye.")
    if not is_match_chosen and len(rows := find_other_match_candidates(annotation, proposal)):
        warnings.append(
            f"{len(rows)} of the objects look unlike the exemplars. They are counted under `--match kind`, "
            "and left out under `--match appearance`."
        )
    return warnings
