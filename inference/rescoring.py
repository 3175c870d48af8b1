"""Learning within one image: the user's edits shift the scores and labels of similar candidates. Imports no torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit, logit

from ..annotation.model import Annotation
from ..annotation.objects import BoolArray, FloatArray, IntArray, Objects, Origin
from ..annotation.proposal import Proposal, find_claimed_candidates
from ..annotation.regions import mask_points_in_boxes
from .descriptors import compute_part_distances

# Prior variances of the shift in log odds: for the whole image, and for candidates that look alike.
_GLOBAL_VARIANCE = 0.1
_APPEARANCE_VARIANCE = 2.0
# How fast similarity falls with the squared distance in features and in color.
_PART_SHARPNESS = np.array([2.5, 5.0], np.float32)
# Smaller shifts are noise: they flip as many borderline candidates the wrong way as the right way.
_DEAD_ZONE = 0.5
_MAX_EXAMPLE_COUNT = 400
_NEWTON_STEP_COUNT = 6

# Candidates within this many object sides of an edit have been looked at, so they do not change.
_WORKED_RADIUS = 1.0


def rescore_proposal(
    original: Proposal,
    annotation: Annotation,
    *,
    current: Proposal | None = None,
    protected_boxes: Sequence[tuple[float, float, float, float]] = (),
) -> Proposal:
    """Return the candidates of `original`, the model's proposal, with scores and labels fitted to `annotation`.

    Candidates keep what they have in `current`, the proposal on screen, in checked cells, near the user's edits and
    inside `protected_boxes`.
    """
    current = current or original
    confirmed = annotation.objects[annotation.objects.is_distinct]
    decided = Objects.concatenate([confirmed, annotation.rejected])
    claimed = find_claimed_candidates(original, decided)
    is_example = claimed >= 0
    is_positive = (np.arange(len(decided)) < len(confirmed))[is_example]
    rows, examples = claimed[is_example], decided[is_example]
    is_correction = is_positive != (original.scores[rows] >= current.threshold)
    is_relabelled = is_positive & (examples.labels != original.point_labels[rows])
    if not (is_correction | is_relabelled).any() and current is original:
        return original
    # Corrections say most, and the latest edits come last.
    order = np.argsort(is_correction | is_relabelled, kind="stable")[-_MAX_EXAMPLE_COUNT:]
    rows, examples, is_positive = rows[order], examples[order], is_positive[order]
    similarities = _compute_similarities(original, rows)
    logits = logit(original.scores.astype(np.float64).clip(1e-4, 1 - 1e-4))
    shifts = _fit_shifts(similarities, logits, rows, is_positive) if is_correction.any() else np.zeros(len(original))
    label_indices = _vote_labels(original, similarities, examples, is_positive, is_relabelled[order])
    is_frozen = _mask_frozen_candidates(original, annotation, decided, protected_boxes)
    samples = expit(logit(original.score_samples.clip(1e-4, 1 - 1e-4)) + shifts[:, None].astype(np.float32))
    return replace(
        current,
        scores=np.where(is_frozen, current.scores, expit(logits + shifts)),
        score_samples=np.where(is_frozen[:, None], current.score_samples, samples),
        label_indices=np.where(is_frozen, current.label_indices, label_indices),
    )


def _compute_similarities(proposal: Proposal, rows: IntArray) -> FloatArray:
    """Return the appearance kernel (N, len(rows)), from 0 to 1."""
    distances = compute_part_distances(proposal.descriptors, proposal.descriptors[rows])
    return np.asarray(np.exp(-distances @ _PART_SHARPNESS))


def _fit_shifts(similarities: FloatArray, logits: FloatArray, rows: IntArray, is_positive: BoolArray) -> FloatArray:
    """Return each candidate's shift in log odds: Gaussian process classification with `logits` as the prior mean."""
    covariances = _GLOBAL_VARIANCE + _APPEARANCE_VARIANCE * similarities
    kernel, coefficients = covariances[rows].astype(np.float64), np.zeros(len(rows))
    for _ in range(_NEWTON_STEP_COUNT):
        shifts = kernel @ coefficients
        probabilities = expit(logits[rows] + shifts)
        weights = np.maximum(probabilities * (1 - probabilities), 0.1)
        system = np.eye(len(rows)) + weights[:, None] * kernel
        coefficients = np.linalg.solve(system, weights * shifts + is_positive - probabilities)
    shifts = covariances @ coefficients.astype(np.float32)
    return np.asarray(shifts - shifts.clip(-_DEAD_ZONE, _DEAD_ZONE))


def _vote_labels(
    proposal: Proposal, similarities: FloatArray, examples: Objects, is_positive: BoolArray, is_relabelled: BoolArray
) -> IntArray:
    """Give a candidate a corrected label when its most similar confirmed object is one that the user relabelled."""
    is_voter = is_positive & np.isin(examples.labels, proposal.labels)
    if not (is_voter & is_relabelled).any():
        return proposal.label_indices
    nearest = np.flatnonzero(is_voter)[similarities[:, is_voter].argmax(axis=1)]
    example_indices = np.array(
        [proposal.labels.index(label) if label in proposal.labels else 0 for label in examples.labels]
    )
    return np.where(is_relabelled[nearest], example_indices[nearest], proposal.label_indices)


def _mask_frozen_candidates(
    proposal: Proposal,
    annotation: Annotation,
    decided: Objects,
    protected_boxes: Sequence[tuple[float, float, float, float]],
) -> BoolArray:
    is_frozen = mask_points_in_boxes(proposal.points, [*annotation.checked_cells, *protected_boxes])
    is_rejected = np.arange(len(decided)) >= len(decided) - len(annotation.rejected)
    edits = decided.centers[~decided.is_box & (is_rejected | (decided.origins == Origin.USER))]
    if len(edits) and len(proposal):
        radii = _WORKED_RADIUS * np.array(proposal.object_sides)[proposal.label_indices]
        is_frozen |= KDTree(edits).query(proposal.points)[0] < radii
    return is_frozen
