"""Corrects the model's counts in unchecked areas by its errors in the areas that a person has checked.

The relative error in an image is the sum of three normal effects: one shared by all images, one per stratum (a group
on one visit) and one per image. Each error adds independent noise. The variances are unknown, so the posterior is
averaged over a grid of them. `docs/checking-counts.md` states the model.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from ...annotation.objects import FloatArray, IntArray
from .model import LabelMeasurement

AREA_WEIGHT = 0.4
"""The share of an exposure that follows the area, not the model's count, because "empty" areas hide objects too."""

# Equally likely standard deviations of the shared, stratum and image effects, and factors on the noise's variance,
# which exceed 1 because errors cluster.
_GRID = np.array(list(itertools.product((0.06, 0.15, 0.5), (0.03, 0.07, 0.15), (0.05, 0.1, 0.2, 0.5), (1, 1.5, 2.5))))
_SHARED_VARIANCE, _STRATUM_VARIANCE, _IMAGE_VARIANCE = (_GRID[:, :3] ** 2).T[:, :, None]
_NOISE_FACTOR = _GRID[:, 3:]
# The error rate starts from this many errors in this many objects.
_PRIOR_ERROR_COUNT = 3
_PRIOR_OBJECT_COUNT = 15


def compute_exposure[T: (float, FloatArray)](model_count: T, area_share: T, mean_count: float) -> T:
    """Return the number of objects that an area's error is proportional to. `mean_count` is per image."""
    return (1 - AREA_WEIGHT) * model_count + AREA_WEIGHT * max(mean_count, 1) * area_share


@dataclass(frozen=True)
class ErrorEstimate:
    """The uncertainty of a corrected total, split as in `CountEstimate`."""

    variance: float
    bias_deviation: float

    @property
    def deviation(self) -> float:
        return math.sqrt(self.variance + self.bias_deviation**2)


@dataclass(frozen=True, eq=False)
class _Posterior:
    """Per row of _GRID: H rows, N images."""

    log_likelihoods: FloatArray
    """(H,)."""
    corrections: FloatArray
    """(H, N) expected errors of the unchecked areas."""
    independent_variances: FloatArray
    """(H, N)."""
    stratum_loadings: FloatArray
    """(H, N) standard deviations that are fully correlated within a stratum."""
    shared_loadings: FloatArray
    """(H, N) standard deviations that are fully correlated across all images."""


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """The errors of one label. Every array has one value per image."""

    strata: IntArray
    open_exposures: FloatArray
    checked_exposures: FloatArray
    differences: FloatArray
    """The hand count minus the model's count in the checked area."""
    mean_count: float
    error_rate: float
    """False points plus missed objects per unit of exposure. It is about the variance of the noise."""

    @classmethod
    def fit(cls, counts: Sequence[LabelMeasurement], strata: Sequence[int]) -> ErrorModel:
        open_count, open_share, model_count, checked_share, hand_count = np.array(
            [
                (area.open_count, area.open_share, area.model_count, area.checked_share, area.hand_count)
                for area in (count.areas for count in counts)
            ],
            float,
        ).T
        mean_count = float(np.mean([count.estimate.count for count in counts]))
        checked_exposures = compute_exposure(model_count, checked_share, mean_count)
        error_count = sum(count.areas.error_count for count in counts)
        return cls(
            np.array(strata),
            compute_exposure(open_count, open_share, mean_count),
            checked_exposures,
            hand_count - model_count,
            mean_count,
            (error_count + _PRIOR_ERROR_COUNT) / (float(checked_exposures.sum()) + _PRIOR_OBJECT_COUNT),
        )

    @property
    def has_checks(self) -> bool:
        return bool(self.checked_exposures.any())

    @cached_property
    def corrections(self) -> FloatArray:
        """The expected true count minus the model's count in each image's unchecked area."""
        return np.asarray(self._grid_weights @ self._posterior.corrections)

    def estimate_error(self, indices: IntArray, planned_exposures: FloatArray | None = None) -> ErrorEstimate:
        """Return the uncertainty of the sum of `corrections[indices]`.

        With `planned_exposures`, it is the uncertainty expected once that much more of each image is checked.
        """
        posterior = self._posterior
        if planned_exposures is not None:
            added = np.minimum(planned_exposures, self.open_exposures)
            checked = self.checked_exposures + added
            planned = replace(self, open_exposures=self.open_exposures - added, checked_exposures=checked)
            posterior = planned._posterior
        stratum_sums = _sum_by_stratum(posterior.stratum_loadings[:, indices], self.strata[indices])
        bias_variances = (stratum_sums**2).sum(axis=1) + posterior.shared_loadings[:, indices].sum(axis=1) ** 2
        if planned_exposures is None:
            bias_variances += (posterior.corrections[:, indices].sum(axis=1) - self.corrections[indices].sum()) ** 2
        variances = posterior.independent_variances[:, indices].sum(axis=1)
        return ErrorEstimate(float(self._grid_weights @ variances), math.sqrt(self._grid_weights @ bias_variances))

    @cached_property
    def _grid_weights(self) -> FloatArray:
        return np.asarray(softmax(self._posterior.log_likelihoods))

    @cached_property
    def _posterior(self) -> _Posterior:
        exposures, noise_variance = self.checked_exposures, _NOISE_FACTOR * self.error_rate
        rates = self.differences / np.maximum(exposures, 1e-9)
        precisions = exposures / (_IMAGE_VARIANCE * exposures + noise_variance)
        stratum_precisions = _sum_by_stratum(precisions, self.strata)
        stratum_scores = _sum_by_stratum(precisions * rates, self.strata)
        # A shrinkage is the weight that an effect's posterior mean gives to the level above it.
        image_shrinkages = 1 - _IMAGE_VARIANCE * precisions
        stratum_shrinkages = 1 / (1 + _STRATUM_VARIANCE * stratum_precisions)
        shared_precision = 1 / _SHARED_VARIANCE + (stratum_precisions * stratum_shrinkages).sum(axis=1, keepdims=True)
        shared_effect = (stratum_scores * stratum_shrinkages).sum(axis=1, keepdims=True) / shared_precision
        stratum_effects = stratum_shrinkages * (shared_effect + _STRATUM_VARIANCE * stratum_scores)
        image_effects = image_shrinkages * stratum_effects[:, self.strata] + (1 - image_shrinkages) * rates
        deviances = (
            (precisions * rates**2 - np.log(precisions, where=precisions > 0, out=np.zeros_like(precisions))).sum(1)
            - (np.log(stratum_shrinkages) + _STRATUM_VARIANCE * stratum_scores**2 * stratum_shrinkages).sum(1)
            + (np.log(_SHARED_VARIANCE * shared_precision) - shared_precision * shared_effect**2)[:, 0]
        )
        loadings, shrinkages = self.open_exposures * image_shrinkages, stratum_shrinkages[:, self.strata]
        return _Posterior(
            log_likelihoods=-deviances / 2,
            corrections=self.open_exposures * image_effects,
            independent_variances=self.open_exposures * (loadings * _IMAGE_VARIANCE + noise_variance),
            stratum_loadings=loadings * np.sqrt(_STRATUM_VARIANCE * shrinkages),
            shared_loadings=loadings * shrinkages / np.sqrt(shared_precision),
        )


def _sum_by_stratum(values: FloatArray, strata: IntArray) -> FloatArray:
    """(H, N) values and (N,) stratum indices -> (H, largest index + 1) sums."""
    return np.array([np.bincount(strata, row) for row in values])
