"""The best totals and means of one label: the images' counts, corrected by every check. All intervals are 90%."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ...annotation.objects import FloatArray, IntArray
from ..uncertainty import CONFIDENCE_LEVEL, INTERVAL_DEVIATIONS, CountEstimate, sum_estimates
from .correction import ErrorModel
from .model import ImageEntry


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None
    """None if the data says nothing about the spread."""

    @classmethod
    def from_half_width(cls, value: float, half_width: float | None) -> Estimate:
        return cls(value, None if half_width is None else (max(value - half_width, 0), value + half_width))


class CorrectedCounts:
    """The images of a directory in which `label` is counted."""

    def __init__(self, entries: Sequence[ImageEntry], label: str) -> None:
        self.label = label
        self.entries = [entry for entry in entries if label in entry.counts]
        self._indices = {entry.name: index for index, entry in enumerate(self.entries)}
        self._counts = [entry.counts[label] for entry in self.entries]
        strata: dict[object, int] = {}
        indices = [strata.setdefault((entry.group, entry.visit), len(strata)) for entry in self.entries]
        self.model = ErrorModel.fit(self._counts, indices)
        self.values: FloatArray = np.array([count.estimate.count for count in self._counts], float)
        """The corrected count per image."""
        self._minimums = np.array([count.areas.confirmed_count for count in self._counts])
        if self.model.has_checks:
            corrections = self.model.corrections
            # The part of an image's expected error that was already corrected in the image is not added again.
            applied = np.array([count.areas.applied_correction for count in self._counts])
            corrections = corrections - applied.clip(np.minimum(corrections, 0), np.maximum(corrections, 0))
            self.values = np.maximum(self.values + corrections, self._minimums)

    def get_indices(self, entries: Sequence[ImageEntry]) -> IntArray:
        """Return the rows of those of `entries` in which the label is counted."""
        return np.array([self._indices[entry.name] for entry in entries if entry.name in self._indices], int)

    def get_values(self, entries: Sequence[ImageEntry]) -> FloatArray:
        return self.values[self.get_indices(entries)]

    def estimate_total(self, entries: Sequence[ImageEntry]) -> CountEstimate:
        """Without any check of the label, this is the sum of the images' estimates."""
        indices = self.get_indices(entries)
        if not self.model.has_checks:
            return sum_estimates(self._counts[index].estimate for index in indices)
        total, error = float(self.values[indices].sum()), self.model.estimate_error(indices)
        half_width = INTERVAL_DEVIATIONS * error.deviation
        low = max(round(total - half_width), int(self._minimums[indices].sum()))
        return CountEstimate(round(total), low, round(total + half_width), error.variance, error.bias_deviation)


def compute_student_quantile(degrees_of_freedom: float) -> float:
    """Return the half-width of a 90% interval, in estimated standard errors."""
    return float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2))


def estimate_mean(counts: FloatArray, total: CountEstimate) -> Estimate:
    """Return the mean of the images' `counts`, with an interval for the mean of the area that the images sample.

    The spread of the counts already contains the errors that are independent between images, so their variance is
    only its lower bound. The shared bias does not average out, and is added in quadrature.
    """
    image_count, mean = len(counts), float(counts.mean())
    if image_count < 2:
        return Estimate(mean, None)
    standard_error = math.sqrt(max(float(counts.var(ddof=1)), total.variance / image_count) / image_count)
    sampling_error = compute_student_quantile(image_count - 1) * standard_error
    return Estimate.from_half_width(
        mean, math.hypot(sampling_error, INTERVAL_DEVIATIONS * total.bias_deviation / image_count)
    )
