"""From a group's count per image to its number of objects and their weight. All intervals are 90%."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from ...annotation.objects import FloatArray
from ..uncertainty import INTERVAL_DEVIATIONS, CountEstimate
from .settings import Planting
from .totals import Estimate, compute_student_quantile

_PRIOR_PLANT_VARIATION = 0.2
"""The assumed coefficient of variation between plants of the picked count over the visible count."""
_PRIOR_PLANT_COUNT = 2
"""The weight of that assumption, in plants. It keeps the interval open when one or two plants are picked."""


@dataclass(frozen=True)
class PickedCalibration:
    """The picked objects per visible object of a group."""

    ratio: float
    relative_error: float
    """The half-width of the interval over `ratio`."""
    plant_count: int
    visit: date | None


@dataclass(frozen=True)
class YieldEstimate:
    planting: Planting
    calibration: PickedCalibration | None
    """None: only the visible objects are estimated."""
    object_count: Estimate
    kilograms: Estimate | None
    relative_errors: Mapping[str, float]
    """Source of error -> the relative half-width that it alone would give."""


def calibrate_picked_plants(
    picked_counts: Sequence[int], visible_counts: Sequence[float], visit: date | None
) -> PickedCalibration | None:
    """Return the ratio estimator over the plants, or None if either count is 0 for all of them."""
    picked, visible = np.array(picked_counts, float), np.array(visible_counts, float)
    if not picked.sum() or not visible.sum():
        return None
    ratio = picked.sum() / visible.sum()
    residuals = (picked - ratio * visible) / picked.mean()
    degrees_of_freedom = len(picked) - 1 + _PRIOR_PLANT_COUNT
    variance = (residuals @ residuals + _PRIOR_PLANT_COUNT * _PRIOR_PLANT_VARIATION**2) / degrees_of_freedom
    relative_error = compute_student_quantile(degrees_of_freedom) * math.sqrt(variance / len(picked))
    return PickedCalibration(float(ratio), relative_error, len(picked), visit)


def estimate_yield(
    counts: FloatArray,
    total: CountEstimate,
    planting: Planting,
    calibration: PickedCalibration | None,
    visit: date | None,
) -> YieldEstimate:
    """`counts` are the corrected counts of a group's images on `visit`, in capture order, and `total` is their sum."""
    object_count = float(counts.mean()) * planting.images_per_plant * planting.plant_count
    visible_total = max(float(counts.sum()), 1)
    sampled_share = min(len(counts) / planting.images_per_plant / planting.plant_count, 1)
    # The spread between plants contains the independent counting errors of the share that was not photographed.
    counting_variance = sampled_share * total.variance
    if calibration is None or calibration.visit != visit:
        counting_variance += total.bias_deviation**2  # Otherwise the ratio has the same bias, which cancels.
    sampling_error = _estimate_sampling_error(counts, planting, sampled_share)
    errors = {"counting": INTERVAL_DEVIATIONS * math.sqrt(counting_variance) / visible_total}
    if sampling_error is not None:
        errors["choice of plants"] = sampling_error
    if calibration:
        object_count *= calibration.ratio
        errors["hidden objects"] = calibration.relative_error

    def create_estimate(value: float) -> Estimate:
        return Estimate.from_half_width(value, None if sampling_error is None else value * math.hypot(*errors.values()))

    objects, kilograms = create_estimate(object_count), None
    if planting.object_grams:
        errors["weight"] = planting.weight_error_percent / 100
        kilograms = create_estimate(object_count * planting.object_grams / 1000)
    return YieldEstimate(planting, calibration, objects, kilograms, errors)


def _estimate_sampling_error(counts: FloatArray, planting: Planting, sampled_share: float) -> float | None:
    """Return the relative half-width for the mean of all plants. None if only one of several plants was photographed.

    Consecutive images are taken to show one plant, because its images are not independent.
    """
    if sampled_share == 1:
        return 0.0
    plants = (np.arange(len(counts)) / max(planting.images_per_plant, 1)).astype(int)
    residuals = np.bincount(plants, counts - counts.mean()) / max(float(counts.sum()), 1)
    plant_count = len(residuals)
    if plant_count < 2:
        return None
    variance = (1 - sampled_share) * plant_count / (plant_count - 1) * float(residuals @ residuals)
    return compute_student_quantile(plant_count - 1) * math.sqrt(variance)
