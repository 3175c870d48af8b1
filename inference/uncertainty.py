"""Prediction intervals and uncertainty maps for what the user has not yet checked. Imports no torch."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist

import cv2
import numpy as np

from ..annotation.model import Annotation
from ..annotation.objects import BoolArray, FloatArray
from ..annotation.proposal import Proposal, mask_open_candidates
from ..annotation.regions import rasterize_regions

CONFIDENCE_LEVEL = 0.9
INTERVAL_DEVIATIONS = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2)

_CELLS_PER_OBJECT_SIDE = 3
_MIN_SPOT_ERRORS = 0.03


@dataclass(frozen=True)
class CountEstimate:
    count: int
    low: int
    high: int
    variance: float = 0.0
    """The part of the error's variance that is independent between images."""
    bias_deviation: float = 0.0
    """The standard deviation of the part that images of one kind share."""

    @property
    def deviation(self) -> float:
        return math.sqrt(self.variance + self.bias_deviation**2)


def _make_estimate(count: int, minimum: int, variance: float, bias_deviation: float) -> CountEstimate:
    half_width = round(INTERVAL_DEVIATIONS * math.sqrt(variance + bias_deviation**2))
    return CountEstimate(count, max(count - half_width, minimum), count + half_width, variance, bias_deviation)


def estimate_count(annotation: Annotation, proposal: Proposal | None, label: str) -> CountEstimate:
    """Return the count of `label`, confirmed plus proposed, and its 90% prediction interval."""
    confirmed_count = annotation.counts.get(label, 0)
    if proposal is None or label not in proposal.labels:
        return CountEstimate(confirmed_count, confirmed_count, confirmed_count)
    label_index = proposal.labels.index(label)
    rows = mask_open_candidates(annotation, proposal) & (proposal.label_indices == label_index)
    scores = proposal.scores[rows]
    proposed_count, expected_count = int((scores >= proposal.threshold).sum()), float(scores.sum())
    # Also the change of the expected count per unit of log odds.
    doubt = float((scores * (1 - scores)).sum())
    # Each draw is summed before the variance is taken: the paper's eq. 9 would drop the covariances.
    sample_counts = (proposal.score_samples[rows] >= proposal.threshold).sum(axis=0)
    variance = (
        (float(sample_counts.var()) if sample_counts.size else 0.0)
        + doubt
        + float(_compute_unexplained_density(annotation, proposal, [label_index]).sum())
        + (expected_count - proposed_count) ** 2
    )
    calibration = proposal.calibration
    bias_deviation = calibration.scale * math.hypot(
        calibration.shared_bias * expected_count, calibration.score_bias * doubt
    )
    return _make_estimate(
        confirmed_count + proposed_count, confirmed_count, calibration.scale**2 * variance, bias_deviation
    )


def sum_estimates(estimates: Iterable[CountEstimate]) -> CountEstimate:
    """Return the total over images. Shared biases add linearly, so they do not average out."""
    parts = list(estimates)
    return _make_estimate(
        sum(part.count for part in parts),
        sum(part.low for part in parts),
        sum(part.variance for part in parts),
        sum(part.bias_deviation for part in parts),
    )


def compute_uncertainty_map(annotation: Annotation, proposal: Proposal) -> FloatArray:
    """Return a map over the whole image of the expected number of errors within an object's size of each position."""
    window = (_CELLS_PER_OBJECT_SIDE, _CELLS_PER_OBJECT_SIDE)
    return np.asarray(cv2.boxFilter(_compute_error_map(annotation, proposal), -1, window, normalize=False), np.float32)


def estimate_expected_errors(annotation: Annotation, proposal: Proposal) -> float:
    """Return the expected number of corrections. The model learns most from the images where it is highest."""
    return float(_compute_error_map(annotation, proposal).sum())


def rank_uncertain_spots(annotation: Annotation, proposal: Proposal) -> FloatArray:
    """Return the centers (K, 2) of object-sized spots that do not overlap, by expected errors in descending order."""
    errors = _compute_error_map(annotation, proposal)
    kernel = np.array([1, 1.05, 1], np.float32)  # The center weighs more, so a lone candidate is centered.
    totals = np.asarray(cv2.sepFilter2D(errors, -1, kernel, kernel, borderType=cv2.BORDER_CONSTANT))
    rows, columns = np.nonzero(totals > _MIN_SPOT_ERRORS)
    order = np.argsort(-totals[rows, columns], kind="stable")
    is_covered, spots = np.zeros(errors.shape, bool), []
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if not is_covered[row, column]:
            is_covered[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = True
            spots.append((column + 0.5, row + 0.5))
    return np.asarray(np.reshape(spots, (-1, 2)) * proposal.image_size / errors.shape[::-1])


def _get_grid_size(proposal: Proposal) -> tuple[int, int]:
    cell_size = max(
        min(proposal.object_sides) / _CELLS_PER_OBJECT_SIDE, math.sqrt(math.prod(proposal.image_size) / 4e6)
    )
    return math.ceil(proposal.image_size[0] / cell_size), math.ceil(proposal.image_size[1] / cell_size)


def _accumulate_points(proposal: Proposal, rows: BoolArray, weights: FloatArray, size: tuple[int, int]) -> FloatArray:
    columns, grid_rows = (proposal.points[rows] / proposal.image_size * size).astype(int).clip(0, np.array(size) - 1).T
    totals = np.bincount(grid_rows * size[0] + columns, weights[rows], size[0] * size[1])
    return totals.reshape(size[::-1]).astype(np.float32)


def _compute_error_map(annotation: Annotation, proposal: Proposal) -> FloatArray:
    """Return the expected number of errors per cell."""
    is_visible = proposal.scores >= proposal.threshold
    probabilities = np.where(is_visible, 1 - proposal.scores, proposal.scores)
    if proposal.score_samples.size:
        flip_rates = ((proposal.score_samples >= proposal.threshold) != is_visible[:, None]).mean(axis=1)
        probabilities = np.maximum(probabilities, flip_rates)
    size = _get_grid_size(proposal)
    unexplained = _compute_unexplained_density(annotation, proposal, range(len(proposal.labels)))
    return np.asarray(
        _accumulate_points(proposal, mask_open_candidates(annotation, proposal), probabilities, size)
        + _resize_mass(unexplained, size) * _mask_unchecked_cells(annotation, size)
    )


def _compute_unexplained_density(
    annotation: Annotation, proposal: Proposal, label_indices: Iterable[int]
) -> FloatArray:
    """Return, per object-sized cell in unchecked areas, the density that no candidate accounts for."""
    width, height = (math.ceil(length / _CELLS_PER_OBJECT_SIDE) for length in _get_grid_size(proposal))
    total = np.zeros((height, width), np.float32)
    # One label's density also covers similar objects that went to another label or were rejected: all explain it.
    scores = proposal.scores
    if proposal.other_match_scores is not None:
        scores = np.maximum(scores, proposal.other_match_scores)
    explained = _accumulate_points(proposal, np.ones(len(proposal), bool), np.sqrt(scores), (width, height))
    for index in label_indices:
        if not (annotation.is_finished and proposal.labels[index] in (annotation.finished_labels or proposal.labels)):
            difference = _resize_mass(proposal.density_maps[index], (width, height)) - explained
            total += np.asarray(cv2.GaussianBlur(difference, (0, 0), 1), np.float32).clip(0)
    return total * _mask_unchecked_cells(annotation, (width, height))


def _resize_mass(values: FloatArray, size: tuple[int, int]) -> FloatArray:
    resized = np.asarray(cv2.resize(values.astype(np.float32), size, interpolation=cv2.INTER_AREA), np.float32)
    return np.asarray(resized * (values.size / resized.size))


def _mask_unchecked_cells(annotation: Annotation, size: tuple[int, int]) -> BoolArray:
    is_unchecked = rasterize_regions(annotation.regions, annotation.image_size, size) > 0
    scale = np.tile(np.divide(size, annotation.image_size), 2)
    for x1, y1, x2, y2 in (np.reshape(annotation.checked_cells, (-1, 4)) * scale).round().clip(0).astype(int).tolist():
        is_unchecked[y1:y2, x1:x2] = False
    return is_unchecked
