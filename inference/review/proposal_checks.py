"""Missing, spurious, misplaced and duplicate points, from the disagreement between an annotation and a proposal.

A score is the logistic function of a sum of terms. Their weights are rounded fits to errors planted in training images.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from ...annotation.dataset import ImageRecord
from ...annotation.model import Annotation, Status
from ...annotation.objects import BoolArray, FloatArray, IntArray, Objects
from ...annotation.proposal import Proposal, find_claimed_candidates, mask_open_candidates
from .evidence import measure_support, predict_marked_log_odds
from .findings import Finding, FindingKind, remove_dismissed
from .image_checks import MIN_SCORE, create_object_finding, find_close_pairs
from .object_edits import EXPECTED_EXEMPLAR_COUNT, estimate_row_sides

_SPURIOUS_BIAS = -2.0
_SUPPORT_WEIGHT = 1.0
_SUPPORT_RANK_WEIGHT = 2.0
_BORDER_WEIGHT = 3.0
_MAX_SPURIOUS_SUPPORT = 0.5
# A point with less support is always reported, even among many others like it.
_NEGLIGIBLE_SUPPORT = 0.1

_MISSING_BIAS = 0.5
_CROWDING_WEIGHT = 4.0
_SIZE_WEIGHT = 3.0
_MISSING_RANK_WEIGHT = 1.0

# The factors on the odds of a duplicate when the model sees one object at the two markers, and two.
_ONE_OBJECT_FACTOR, _TWO_OBJECT_FACTOR = 2.0, 0.3

_MAX_MOVE_DISTANCE = 3.0
"""In object sides."""
_MIN_MOVE_SCORE = 0.3


def check_against_proposal(record: ImageRecord, annotation: Annotation, proposal: Proposal) -> list[Finding]:
    """Return the findings of an annotation that claims to be complete. `proposal` comes from its exemplars alone."""
    objects = annotation.objects
    claimed = np.full(len(objects), -1)
    claimed[objects.is_distinct] = find_claimed_candidates(proposal, objects[objects.is_distinct])
    is_tested = annotation.is_counted & ((objects.centers >= 0) & (objects.centers <= annotation.image_size)).all(1)
    is_detected = np.isin(claimed, np.flatnonzero(proposal.scores >= proposal.threshold))
    duplicates, is_repeat = [], np.zeros(len(objects), bool)
    for row, twin_row, finding in find_close_pairs(record, annotation, estimate_row_sides(annotation)):
        weighted = finding.score * (_TWO_OBJECT_FACTOR if is_detected[[row, twin_row]].all() else _ONE_OBJECT_FACTOR)
        score = weighted / (weighted + 1 - finding.score)
        # A finding that the model-free check reports is always returned, since it replaces that one.
        if max(score, finding.score) >= MIN_SCORE:
            duplicates.append(replace(finding, score=score))
            is_repeat[row] = True
    spurious = list(_find_spurious_objects(record, annotation, proposal, is_tested & ~is_repeat))
    spurious = remove_dismissed(annotation, spurious)
    unmarked = _UnmarkedCandidates(record, annotation, proposal, claimed[claimed >= 0])
    misplaced = [unmarked.absorb_into_move(finding) for finding in sorted(spurious, key=lambda item: -item.score)]
    return remove_dismissed(annotation, [*duplicates, *misplaced, *unmarked.create_findings()])


def _find_spurious_objects(
    record: ImageRecord, annotation: Annotation, proposal: Proposal, is_tested: BoolArray
) -> Iterator[Finding]:
    objects = annotation.objects
    for label in proposal.labels:
        rows = np.flatnonzero(is_tested & (objects.labels == label))
        if not len(rows):
            continue
        centers = objects.centers[rows]
        support = measure_support(proposal, centers, label)
        # Many unsupported points suggest that the model fails on this image, and it often fails on cut objects.
        ranks = np.searchsorted(np.sort(support), support, side="right")
        margins = np.minimum(centers, annotation.image_size - centers).min(axis=1) / proposal.get_object_side(label)
        scores = expit(
            _SPURIOUS_BIAS
            - _SUPPORT_WEIGHT * np.log(support)
            - _SUPPORT_RANK_WEIGHT * np.log(ranks)
            - _BORDER_WEIGHT * (0.6 - margins).clip(0)
        )
        is_reported = ((scores >= MIN_SCORE) & (support < _MAX_SPURIOUS_SUPPORT)) | (support < _NEGLIGIBLE_SUPPORT)
        if objects.is_box[rows].sum() <= EXPECTED_EXEMPLAR_COUNT:
            is_reported &= ~objects.is_box[rows]
        for row, score in zip(rows[is_reported].tolist(), scores[is_reported], strict=True):
            message = "the model sees no object here"
            yield create_object_finding(record, annotation, row, FindingKind.SPURIOUS, score, message)


class _UnmarkedCandidates:
    """The candidates without a marker. Each becomes the destination of one misplaced point, or a missing point."""

    def __init__(self, record: ImageRecord, annotation: Annotation, proposal: Proposal, marked_rows: IntArray) -> None:
        # A reviewer questions what the annotator has checked or finished, but only for the labels that are complete.
        is_open = mask_open_candidates(replace(annotation, status=Status.DRAFT, checked_cells=()), proposal)
        if annotation.finished_labels:
            is_open &= np.isin(proposal.point_labels, [*annotation.finished_labels, *annotation.objects.label_names])
        log_odds = predict_marked_log_odds(proposal, np.isin(np.arange(len(proposal)), marked_rows), is_open)
        object_sides = np.array(proposal.object_sides)[proposal.label_indices]
        log_sizes = np.log(proposal.sides / object_sides)
        size_errors = np.abs(log_sizes - (np.median(log_sizes[marked_rows]) if len(marked_rows) else 0))
        rows = np.flatnonzero(is_open & ((proposal.scores >= proposal.threshold) | (log_odds > 0)))
        rows = rows[np.argsort(-log_odds[rows], kind="stable")]
        self._record, self._markers = record, annotation.counted_objects
        self._candidates: Objects = proposal.select_objects(rows)
        self._object_sides, self._model_scores = object_sides[rows], proposal.scores[rows]
        self._is_available = np.ones(len(rows), bool)
        self._log_odds = (
            _MISSING_BIAS
            + log_odds[rows]
            - _SIZE_WEIGHT * size_errors[rows]
            - _MISSING_RANK_WEIGHT * np.log1p(np.arange(len(rows)))
        )
        distances = KDTree(self._markers.centers).query(self._candidates.centers, k=2)[0]
        self._marker_distances = np.asarray(distances) / self._object_sides[:, None]

    def absorb_into_move(self, spurious: Finding) -> Finding:
        """Return a `misplaced` finding if a probable object is near the point of `spurious`, or else `spurious`."""
        assert spurious.point is not None
        distances = np.hypot(*(self._candidates.centers - spurious.point).T) / self._object_sides
        nearest, second = self._marker_distances.T
        scores = self._compute_scores(np.where(np.isclose(distances, nearest), second, nearest))
        is_eligible = self._is_available & (distances <= _MAX_MOVE_DISTANCE) & (scores >= _MIN_MOVE_SCORE)
        is_eligible &= self._candidates.labels == spurious.label
        if spurious.score < _MIN_MOVE_SCORE or not is_eligible.any():
            return spurious
        index = np.where(is_eligible, distances, np.inf).argmin()
        self._is_available[index] = False
        destination = tuple(self._candidates.centers[index].tolist())
        return replace(
            spurious,
            kind=FindingKind.MISPLACED,
            score=float(1 - (1 - spurious.score) * (1 - scores[index])),
            message=f"{spurious.message}, but an unmarked one nearby",
            destination=destination,
        )

    def create_findings(self) -> Iterator[Finding]:
        nearest = self._marker_distances[:, 0]
        # Where an annotator left out many objects, they resemble the model's mistakes; they rank last, but are listed.
        scores = np.maximum(self._compute_scores(nearest), MIN_SCORE * self._model_scores)
        for index in np.flatnonzero(self._is_available & (nearest > 0.5)):
            point, label = tuple(self._candidates.centers[index].tolist()), self._candidates.labels[index]
            message = "the model sees an unmarked object here"
            yield Finding(self._record, FindingKind.MISSING, float(scores[index]), message, label, point)

    def _compute_scores(self, marker_distances: FloatArray) -> FloatArray:
        """A candidate close to a marker is often that object's other half."""
        return np.asarray(expit(self._log_odds - _CROWDING_WEIGHT * (1 - marker_distances).clip(0)))
