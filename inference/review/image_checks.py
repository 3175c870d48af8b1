"""Checks that need only the annotation of one image."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...annotation.dataset import ImageRecord
from ...annotation.model import Annotation, Status
from ...annotation.objects import Origin, build_point_tree
from ...annotation.project import Project
from ...annotation.proposal import EXEMPLAR_COUNT
from .findings import Finding, FindingKind, create_object_finding
from .workflow import get_review_rounds

MIN_SCORE = 0.2
"""Less probable errors are not reported."""

# Two markers at this distance, in object sides, are as likely one object as two.
_EVEN_DUPLICATE_DISTANCE = 0.25
_MAX_DUPLICATE_DISTANCE = 0.5
_NEIGHBOR_COUNT = 6
# Nobody verifies proposed points faster than this.
_MIN_SECONDS_PER_IMAGE = 1.0
_MIN_SECONDS_PER_POINT = 0.04
_MIN_UNCHECKED_POINT_COUNT = 5


def check_annotation(record: ImageRecord, annotation: Annotation, project: Project) -> list[Finding]:
    """Return the findings that need neither the model nor other images."""
    if not len(annotation.objects):
        return []
    findings = [
        *_find_outside_objects(record, annotation),
        *(finding for _, _, finding in find_close_pairs(record, annotation) if finding.score >= MIN_SCORE),
        *_find_unsure_objects(record, annotation),
        *_find_unchecked_proposal(record, annotation),
    ]
    if project.is_complete(annotation):
        findings += _find_too_few_exemplars(record, annotation)
    return findings


def _find_outside_objects(record: ImageRecord, annotation: Annotation) -> Iterator[Finding]:
    objects = annotation.objects
    nearest = objects.centers.clip(0, annotation.image_size)
    distances = np.hypot(*(objects.centers - nearest).T)
    for row in np.flatnonzero(distances > 0).tolist():
        message = f"{distances[row]:,.1f} px outside the image"
        # An object that the border cuts can have its center just outside.
        destination = tuple(nearest[row].tolist()) if distances[row] <= annotation.row_sides[row] / 2 else None
        finding = create_object_finding(record, objects, row, FindingKind.OUTSIDE_IMAGE, 1.0, message)
        yield replace(finding, destination=destination)


def find_close_pairs(record: ImageRecord, annotation: Annotation) -> Iterator[tuple[int, int, Finding]]:
    """Yield the rows of two markers that may mark one object, and a `duplicate` finding on the first of them."""
    objects = annotation.objects
    sides = annotation.row_sides
    rows = np.flatnonzero(annotation.is_counted)
    if len(rows) < 2:
        return
    # Of two markers the later one is reported, but a point rather than an exemplar box.
    rows = rows[np.argsort(~objects.is_box[rows], kind="stable")]
    centers = objects.centers[rows]
    distances, neighbors = map(np.asarray, build_point_tree(centers).query(centers, k=_NEIGHBOR_COUNT))
    distances[neighbors >= np.arange(len(rows))[:, None]] = np.inf
    columns = distances.argmin(axis=1)
    for index in np.flatnonzero(distances.min(axis=1) <= _MAX_DUPLICATE_DISTANCE * sides[rows]):
        row, twin_row = int(rows[index]), int(rows[neighbors[index, columns[index]]])
        distance = distances[index, columns[index]]
        score = 1 / (1 + (distance / min(sides[row], sides[twin_row]) / _EVEN_DUPLICATE_DISTANCE) ** 4)
        message = f"{distance:.1f} px from another marker"
        if objects.labels[row] != objects.labels[twin_row]:
            message += f", labelled {objects.labels[twin_row]!r}"
        yield (
            row,
            twin_row,
            create_object_finding(record, annotation.objects, row, FindingKind.DUPLICATE, score, message),
        )


def _find_unsure_objects(record: ImageRecord, annotation: Annotation) -> Iterator[Finding]:
    for row in np.flatnonzero(annotation.objects.is_unsure).tolist():
        yield create_object_finding(record, annotation.objects, row, FindingKind.UNSURE, 0.5, "flagged as unsure")


def _find_too_few_exemplars(record: ImageRecord, annotation: Annotation) -> Iterator[Finding]:
    objects = annotation.objects
    box_labels = objects.labels[objects.is_box & annotation.is_counted].tolist()
    for label, count in annotation.counts.items():
        box_count, expected_count = box_labels.count(label), min(count, EXEMPLAR_COUNT)
        if box_count < expected_count:
            message = f"{box_count} of {expected_count} exemplar boxes for {label!r}"
            yield Finding(record, FindingKind.TOO_FEW_EXEMPLARS, 0.7 - 0.1 * box_count, message, label)


def _find_unchecked_proposal(record: ImageRecord, annotation: Annotation) -> Iterator[Finding]:
    if annotation.status is not Status.FINISHED or get_review_rounds(annotation):
        return
    objects = annotation.objects
    is_unchecked = (objects.origins == Origin.MODEL) & ~annotation.mask_checked_points(objects.centers, objects.labels)
    point_count = int(is_unchecked.sum())
    if point_count < _MIN_UNCHECKED_POINT_COUNT:
        return
    has_correction = len(annotation.rejected) or ((objects.origins == Origin.USER) & ~objects.is_box).any()
    seconds, min_seconds = annotation.editing_seconds, _MIN_SECONDS_PER_IMAGE + _MIN_SECONDS_PER_POINT * point_count
    if 0 < seconds < min_seconds:
        score = (0.95 - 0.45 * seconds / min_seconds) * (0.6 if has_correction else 1)
        message = f"{point_count} proposed points accepted after {seconds:.1f} s"
        yield Finding(record, FindingKind.UNCHECKED_PROPOSAL, score, message)
    elif not seconds and not has_correction:
        message = f"{point_count} proposed points accepted with no correction and no recorded viewing time"
        yield Finding(record, FindingKind.UNCHECKED_PROPOSAL, 0.5, message)
