"""Calibration of the prediction interval, in training and on the user's finished images."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from .uncertainty import CONFIDENCE_LEVEL, INTERVAL_DEVIATIONS, CountEstimate

_MIN_CONFORMAL_COUNT = 19
_PRIOR_DEGREES = 4
_PRIOR_RATIO_PER_IMAGE = 0.85
_MIN_PRIOR_RATIO = 0.6

# A person who accepts proposals unchanged reports errors of zero, so the interval shrinks by at most this factor.
_MIN_SCALE_RATIO = 0.3


def compute_standardized_error(estimate: CountEstimate, true_count: int, scale: float) -> float:
    """Return the error in uncalibrated standard deviations. `scale` is the calibration that `estimate` had."""
    return abs(true_count - estimate.count) / max(estimate.deviation / scale, 0.25)


def fit_interval_scale(standardized_errors: Sequence[float], default: float, *, is_new_class: bool = False) -> float:
    """Return the scale at which the interval covers 90% of new images.

    It is the conformal quantile if there are enough errors for one, and otherwise the predictive quantile of a normal
    model whose prior is `default`. `is_new_class` says that `default` was fitted to classes without finished images,
    whose errors are larger than those that the learner leaves.
    """
    errors = np.sort(standardized_errors)
    if len(errors) >= _MIN_CONFORMAL_COUNT:
        half_width = errors[math.ceil((len(errors) + 1) * CONFIDENCE_LEVEL) - 1]
    else:
        quantile, degrees = (1 + CONFIDENCE_LEVEL) / 2, _PRIOR_DEGREES + len(errors)
        prior_scale = default * INTERVAL_DEVIATIONS / stdtrit(_PRIOR_DEGREES, quantile)
        if is_new_class:
            prior_scale *= max(_PRIOR_RATIO_PER_IMAGE ** len(errors), _MIN_PRIOR_RATIO)
        variance = (_PRIOR_DEGREES * prior_scale**2 + np.square(errors).sum()) / degrees
        half_width = math.sqrt(variance) * stdtrit(degrees, quantile)
    return float(max(half_width / INTERVAL_DEVIATIONS, _MIN_SCALE_RATIO * default))
