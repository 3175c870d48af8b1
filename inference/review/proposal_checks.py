"""Missing, spurious, misplaced and duplicate points, from the disagreement between an annotation and a proposal.

A score is the logistic function of a sum of terms. Their weights are rounded fits to errors planted in training images.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from ...annotation.dataset import ImageRecord
from ...annotation.model import Annotation, Status
from ...annotation.objects import BoolArray, FloatArray, IntArray, build_point_tree
from ...annotation.proposal import EXEMPLAR_COUNT, Proposal, find_claimed_candidates, mask_open_candidates
from .evidence import measure_support, predict_marked_log_odds
from .findings import Finding, FindingKind, create_object_finding, remove_dismissed
from .image_checks import MIN_SCORE, find_close_pairs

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

# An unsupported point and an unmarked object within this many object sides are probably one error.
_MAX_PAIR_DISTANCE = 3.0
_MIN_PAIR_SCORE = 0.3
# The fix moves a point only if it is just off the object. Farther away, it may be on an object that the model missed.
_MAX_MOVE_DISTANCE = 1.0
_MIN_MOVE_SCORE = 0.7

# An image is incomplete with this many clear, unmarked objects, if they are also this share of all clear objects.
_MIN_INCOMPLETE_COUNT = 6
_MIN_INCOMPLETE_SHARE = 0.4
_MIN_CLEAR_SCORE = 0.6


def check_against_proposal(record: ImageRecord, annotation: Annotation, proposal: Proposal) -> list[Finding]:
    """Return the findings of an annotation that claims to be complete. `proposal` must not know its points."""
    objects = annotation.objects
    claimed = np.full(len(objects), -1)
    claimed[objects.is_distinct] = find_claimed_candidates(proposal, objects[objects.is_distinct])
    is_tested = annotation.is_counted & ((objects.centers >= 0) & (objects.centers <= annotation.image_size)).all(1)
    is_detected = np.isin(claimed, np.flatnonzero(proposal.scores >= proposal.threshold))
    findings = []
    for row, twin_row, finding in find_close_pairs(record, annotation):
        weighted = finding.score * (_TWO_OBJECT_FACTOR if is_detected[[row, twin_row]].all() else _ONE_OBJECT_FACTOR)
        score = weighted / (weighted + 1 - finding.score)
        # A finding that the model-free check reports is always returned, since it replaces that one.
        if max(score, finding.score) >= MIN_SCORE:
            findings.append(replace(finding, score=score))
            is_tested[row] = False
    spurious = remove_dismissed(annotation, _find_spurious_objects(record, annotation, proposal, is_tested))
    unmarked = _UnmarkedCandidates(record, annotation, proposal, claimed[claimed >= 0])
    if incomplete := list(unmarked.find_incomplete_image()):
        return [*findings, *spurious, *incomplete]
    for finding in sorted(spurious, key=lambda item: -item.score):
        findings += unmarked.pair_with_spurious(finding)
    return [*findings, *unmarked.find_missing_objects()]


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
        if objects.is_box[rows].sum() <= EXEMPLAR_COUNT:
            is_reported &= ~objects.is_box[rows]
        for row, score in zip(rows[is_reported].tolist(), scores[is_reported], strict=True):
            message = "the model sees no object here"
            yield create_object_finding(record, objects, row, FindingKind.SPURIOUS, score, message)


class _UnmarkedCandidates:
    """The candidates without a marker. Each is paired with at most one unsupported point."""

    def __init__(self, record: ImageRecord, annotation: Annotation, proposal: Proposal, marked_rows: IntArray) -> None:
        # A reviewer questions what the annotator has checked or finished, but only for the labels that are complete.
        is_open = mask_open_candidates(replace(annotation, status=Status.DRAFT, checked_cells=(), squares=()), proposal)
        if annotation.finished_labels:
            is_open &= np.isin(proposal.point_labels, [*annotation.finished_labels, *annotation.objects.label_names])
        log_odds = predict_marked_log_odds(proposal, np.isin(np.arange(len(proposal)), marked_rows), is_open)
        object_sides = np.array(proposal.object_sides)[proposal.label_indices]
        log_sizes = np.log(proposal.sides / object_sides)
        size_errors = np.abs(log_sizes - (np.median(log_sizes[marked_rows]) if len(marked_rows) else 0))
        rows = np.flatnonzero(is_open & ((proposal.scores >= proposal.threshold) | (log_odds > 0)))
        rows = rows[np.argsort(-log_odds[rows], kind="stable")]
        self._record = record
        self._candidates = proposal.select_objects(rows)
        self._object_sides = object_sides[rows]
        self._model_scores = proposal.scores[rows]
        self._clear_marked_count = int((proposal.scores[marked_rows] >= _MIN_CLEAR_SCORE).sum())
        self._is_unpaired = np.ones(len(rows), bool)
        self._log_odds = (
            _MISSING_BIAS
            + log_odds[rows]
            - _SIZE_WEIGHT * size_errors[rows]
            - _MISSING_RANK_WEIGHT * np.log1p(np.arange(len(rows)))
        )
        distances = build_point_tree(annotation.counted_objects.centers).query(self._candidates.centers, k=2)[0]
        self._nearest_distances, self._second_distances = np.asarray(distances).T / self._object_sides

    def find_incomplete_image(self) -> Iterator[Finding]:
        is_apart = self._nearest_distances > 0.5
        clear_count = int((is_apart & (self._model_scores >= _MIN_CLEAR_SCORE)).sum())
        share = clear_count / max(clear_count + self._clear_marked_count, 1)
        if clear_count >= _MIN_INCOMPLETE_COUNT and share >= _MIN_INCOMPLETE_SHARE:
            unmarked = self._candidates[is_apart]
            message = f"the model sees {len(unmarked):,} unmarked objects, so the image may be partly annotated"
            yield Finding(self._record, FindingKind.INCOMPLETE, min(0.4 + share, 0.95), message, unmarked=unmarked)

    def pair_with_spurious(self, spurious: Finding) -> list[Finding]:
        """Return `spurious`, or the findings that take its place if a probable object near its point is unmarked."""
        assert spurious.point is not None
        distances = np.hypot(*(self._candidates.centers - spurious.point).T) / self._object_sides
        is_nearest = np.isclose(distances, self._nearest_distances)
        scores = self._compute_scores(np.where(is_nearest, self._second_distances, self._nearest_distances))
        is_eligible = self._is_unpaired & (distances <= _MAX_PAIR_DISTANCE) & (scores >= _MIN_PAIR_SCORE)
        is_eligible &= self._candidates.labels == spurious.label
        if spurious.score < _MIN_PAIR_SCORE or not is_eligible.any():
            return [spurious]
        index = int(np.where(is_eligible, distances, np.inf).argmin())
        self._is_unpaired[index] = False
        missing = self._create_missing_finding(index, scores[index])
        score = 1 - (1 - spurious.score) * (1 - missing.score)
        if distances[index] <= _MAX_MOVE_DISTANCE and min(spurious.score, missing.score) >= _MIN_MOVE_SCORE:
            message = "the point is beside an unmarked object"
            return [
                replace(spurious, kind=FindingKind.MISPLACED, score=score, message=message, destination=missing.point)
            ]
        # Each half has its own fix. The less certain one ranks low, since it leads a reviewer to no further place.
        second, first = sorted((spurious, missing), key=lambda finding: finding.score)
        return [replace(first, score=score), replace(second, score=_MIN_PAIR_SCORE * second.score)]

    def find_missing_objects(self) -> Iterator[Finding]:
        # Where an annotator left out many objects, they resemble the model's mistakes; they rank last, but are listed.
        scores = np.maximum(self._compute_scores(self._nearest_distances), MIN_SCORE * self._model_scores)
        for index in np.flatnonzero(self._is_unpaired & (self._nearest_distances > 0.5)).tolist():
            yield self._create_missing_finding(index, scores[index])

    def _create_missing_finding(self, index: int, score: float) -> Finding:
        message = "the model sees an unmarked object here"
        return create_object_finding(self._record, self._candidates, index, FindingKind.MISSING, score, message)

    def _compute_scores(self, marker_distances: FloatArray) -> FloatArray:
        """A candidate close to a marker is often that object's other half."""
        return np.asarray(expit(self._log_odds - _CROWDING_WEIGHT * (1 - marker_distances).clip(0)))
