"""What a proposal says about each point, relative to the rest of the image's annotation.

Most of an annotation is right, so it shows how reliable the model is on this image. Measuring against it makes the
evidence comparable between images and between models.
"""

from __future__ import annotations

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.special import expit, logit

from ...annotation.objects import BoolArray, FloatArray, IntArray
from ...annotation.proposal import Proposal

# In object sides: the scatter of a click around a candidate, and the smoothing of the density map.
_CLICK_DEVIATION = 0.3
_DENSITY_SMOOTHING = 0.15
_NEIGHBOR_COUNT = 5
_MIN_RELATIVE_VALUE = 0.01

# Prior variances of the correction to the log odds: its offset, its slope, and its part that follows appearance.
_OFFSET_VARIANCE = 2.0
_SLOPE_VARIANCE = 0.15
_APPEARANCE_VARIANCE = 3.0
_APPEARANCE_SHARPNESS = 6.0
_MAX_CLASS_SIZE = 300
_NEWTON_STEP_COUNT = 6


def measure_support(proposal: Proposal, points: FloatArray, label: str) -> FloatArray:
    """Return the model's response at each of the (N, 2) `points` of `label`, where 1 is their median."""
    side = proposal.get_object_side(label)
    density: FloatArray = proposal.density_maps.sum(axis=0, dtype=np.float64)
    scale: FloatArray = np.divide(density.shape[::-1], proposal.image_size)
    smoothed: FloatArray = gaussian_filter(density, _DENSITY_SMOOTHING * side * float(scale.mean()))
    cells: FloatArray = points * scale - 0.5
    densities: FloatArray = map_coordinates(smoothed, cells.T[::-1], order=1, mode="nearest")
    product: FloatArray = _normalize_values(_measure_peaks(proposal, points, side)) * _normalize_values(densities)
    support: FloatArray = np.sqrt(product)
    return support


def _measure_peaks(proposal: Proposal, points: FloatArray, side: float) -> FloatArray:
    """Return, per point, the highest candidate score after weighting by the candidate's distance."""
    if not len(proposal):
        return np.zeros(len(points))
    distances, neighbors = map(np.asarray, proposal.point_tree.query(points, k=_NEIGHBOR_COUNT))
    rows: IntArray = neighbors.clip(max=len(proposal) - 1)
    sides: FloatArray = proposal.sides[rows].clip(0.7 * side)
    exponents: FloatArray = -0.5 * (distances / (_CLICK_DEVIATION * sides)) ** 2
    weights: FloatArray = np.exp(exponents)
    weighted_scores: FloatArray = proposal.scores[rows] * weights
    peaks: FloatArray = weighted_scores.max(axis=1)
    return peaks


def _normalize_values(values: FloatArray) -> FloatArray:
    median = float(np.median(values))
    ratios: FloatArray = (values + 1e-9) / (median + 1e-9)
    return ratios.clip(_MIN_RELATIVE_VALUE)


def predict_marked_log_odds(proposal: Proposal, is_marked: BoolArray, is_open: BoolArray) -> FloatArray:
    """Return, per open candidate, the log odds that the annotator would mark it, judging by all other candidates.

    It is the leave-one-out prediction of a Gaussian process classifier whose prior mean is the model's log odds
    (Laplace approximation). Candidates that are not open, or are far down the ranking, get minus infinity.
    """
    result = np.full(len(proposal), -np.inf)
    open_rows = np.flatnonzero(is_open)
    open_count = min(max(2 * int(is_marked.sum()), 40), _MAX_CLASS_SIZE)
    open_rows = open_rows[np.argsort(-proposal.scores[open_rows], kind="stable")[:open_count]]
    if not len(open_rows):
        return result
    # Sampling the marked candidates bounds the cubic cost, and shifts the log odds by a known amount.
    marked_rows = np.flatnonzero(is_marked)
    stride = max(-(-len(marked_rows) // _MAX_CLASS_SIZE), 1)
    rows = np.concatenate([open_rows, marked_rows[::stride]])
    log_odds = logit(proposal.scores[rows].astype(np.float64).clip(0.01, 0.99))
    descriptors = proposal.descriptors[rows].astype(np.float32)
    kernel = _OFFSET_VARIANCE + _SLOPE_VARIANCE * np.outer(log_odds, log_odds)
    kernel += _APPEARANCE_VARIANCE * np.exp(_APPEARANCE_SHARPNESS * (descriptors @ descriptors.T - 1))
    coefficients = np.zeros(len(rows))
    for _ in range(_NEWTON_STEP_COUNT):
        corrections = kernel @ coefficients
        probabilities = expit(log_odds + corrections - np.log(stride))
        variances = 1 / np.maximum(probabilities * (1 - probabilities), 0.02)
        targets = corrections + (is_marked[rows] - probabilities) * variances
        inverse = np.linalg.inv(kernel + np.diag(variances))
        coefficients = inverse @ targets
    result[open_rows] = (log_odds + targets - coefficients / np.diag(inverse))[: len(open_rows)]
    return result
