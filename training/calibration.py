"""The last step of training: choose the threshold and calibrate the interval on images that were not trained on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ..annotation.matching import MatchCounts
from ..annotation.sequences import group_items
from ..inference.calibration import compute_standardized_error, fit_interval_scale
from ..inference.config import ModelConfig
from .evaluation import ImageScore, Prediction, summarize_scores

_THRESHOLDS = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8)


def apply_threshold(prediction: Prediction, threshold: float) -> Prediction:
    return replace(prediction, proposal=replace(prediction.proposal, threshold=threshold))


def select_threshold(predictions: Sequence[Prediction]) -> float:
    """Return the threshold with the best F1 minus both relative errors, averaged over the kinds of object.

    One error is the mean over the images. The other is the total's: sparse images dominate the mean, and favor a
    threshold that undercounts every crowded one.
    """
    groups = group_items(predictions, lambda prediction: frozenset(prediction.labels)).values()

    def compute_group_quality(group: Sequence[Prediction], threshold: float) -> float:
        scores = [ImageScore.from_prediction(apply_threshold(member, threshold)) for member in group]
        total = sum((score.matches for score in scores), MatchCounts())
        total_error = abs(total.predicted_count - total.expected_count) / max(total.expected_count, 1)
        return total.f1 - summarize_scores(scores).relative_error - total_error

    def compute_quality(threshold: float) -> float:
        return sum(math.sqrt(len(group)) * compute_group_quality(group, threshold) for group in groups)

    return max(_THRESHOLDS, key=compute_quality)


def calibrate_interval(
    config: ModelConfig, predictions: Sequence[Prediction], *, is_new_class: bool = False
) -> ModelConfig:
    """Return `config` with the interval scale that `predictions` call for at its threshold."""
    errors = [
        compute_standardized_error(
            apply_threshold(prediction, config.threshold).estimate_count(),
            len(prediction.truth.counted_objects),
            prediction.proposal.calibration.scale,
        )
        for prediction in predictions
    ]
    return replace(config, interval_scale=fit_interval_scale(errors, config.interval_scale, is_new_class=is_new_class))
