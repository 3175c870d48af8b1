"""A probable annotation error, its fix, and the record of findings that a reviewer has dismissed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from ...annotation.dataset import ImageRecord
from ...annotation.labelme_extension import EXTENSION_KEY
from ...annotation.model import Annotation
from . import object_edits
from .object_edits import ObjectReference, Point
from .workflow import ReviewError, exclude_annotation, request_rework

_DISMISSED_KEY = "dismissed_findings"


class FindingKind(StrEnum):
    MISSING = "missing"
    SPURIOUS = "spurious"
    MISPLACED = "misplaced"
    DUPLICATE = "duplicate"
    OUTSIDE_IMAGE = "outside_image"
    UNSURE = "unsure"
    TOO_FEW_EXEMPLARS = "too_few_exemplars"
    LABEL_SPELLING = "label_spelling"
    DUPLICATE_IMAGE = "duplicate_image"
    UNCHECKED_PROPOSAL = "unchecked_proposal"


@dataclass(frozen=True)
class Finding:
    record: ImageRecord
    kind: FindingKind
    score: float
    """From 0 to 1: the estimated probability that this is an error."""
    message: str
    label: str = ""
    point: Point | None = None
    """None for a finding about the whole image."""
    subject: ObjectReference | None = None
    """The object that the fix changes."""
    destination: Point | None = None
    """Where the fix moves `subject`."""
    replacement: str = ""
    """The label that the fix uses, or the name of the image of which this one is a duplicate."""
    original: ImageRecord | None = None
    """The image of which this one is a duplicate."""

    def describe_fix(self) -> str:
        if self.destination is not None:
            return "Move the point"
        return {
            FindingKind.MISSING: "Add the point",
            FindingKind.UNSURE: "Clear the flag",
            FindingKind.TOO_FEW_EXEMPLARS: "Make boxes from points",
            FindingKind.LABEL_SPELLING: "Rename the label",
            FindingKind.DUPLICATE_IMAGE: "Exclude this copy",
            FindingKind.UNCHECKED_PROPOSAL: "Request rework",
        }.get(self.kind, "Delete it")


def merge_findings(basic_findings: Iterable[Finding], model_findings: Sequence[Finding]) -> list[Finding]:
    """Return both kinds, most probable first. The model's finding on an object replaces a `duplicate` one on it."""
    reassessed = {(finding.record, finding.subject) for finding in model_findings if finding.subject}
    findings = [
        finding
        for finding in basic_findings
        if finding.kind is not FindingKind.DUPLICATE or (finding.record, finding.subject) not in reassessed
    ]
    findings += model_findings
    return sorted(findings, key=lambda finding: -finding.score)


def apply_fix(annotation: Annotation, finding: Finding, reviewer: str | None = None) -> Annotation:
    """Return `annotation` with `finding` fixed. Raises ReviewError if an edit has made the finding obsolete."""
    if is_obsolete(annotation, finding):
        raise ReviewError("the annotation has changed and this finding no longer applies")
    if finding.subject is not None:
        if finding.destination is not None:
            return object_edits.move_object(annotation, finding.subject, finding.destination)
        if finding.kind is FindingKind.UNSURE:
            return object_edits.set_unsure(annotation, finding.subject, False)
        return object_edits.delete_object(annotation, finding.subject)
    match finding.kind:
        case FindingKind.MISSING if finding.point is not None:
            return object_edits.add_point(annotation, finding.point, finding.label)
        case FindingKind.TOO_FEW_EXEMPLARS:
            return object_edits.add_exemplar_boxes(annotation, finding.label)
        case FindingKind.LABEL_SPELLING:
            return object_edits.rename_label(annotation, finding.label, finding.replacement)
        case FindingKind.DUPLICATE_IMAGE:
            return exclude_annotation(annotation, f"duplicate of {finding.replacement}", reviewer)
        case _:
            return request_rework(annotation, finding.message, reviewer)


def is_obsolete(annotation: Annotation, finding: Finding) -> bool:
    """Return whether the object of a point finding is gone, its destination is occupied or its twin is gone."""
    objects = annotation.objects
    if finding.subject is not None:
        try:
            finding.subject.find_row(objects)
        except ReviewError:
            return True
    if finding.point is None or finding.kind not in (FindingKind.MISSING, FindingKind.MISPLACED, FindingKind.DUPLICATE):
        return False
    side = object_edits.estimate_label_sides(annotation).get(finding.label, math.inf)
    distances = np.hypot(*(objects.centers[annotation.is_counted] - (finding.destination or finding.point)).T)
    nearby_count = int((distances <= min(side, max(annotation.image_size) / 4) / 2).sum())
    return nearby_count < 2 if finding.kind is FindingKind.DUPLICATE else nearby_count > 0


def dismiss_finding(annotation: Annotation, finding: Finding) -> Annotation:
    """Return `annotation` with a record that `finding` is not an error, so that no later check lists it."""
    entry = {"kind": finding.kind.value, "label": finding.label, "point": finding.point and list(finding.point)}
    extension = {
        **annotation.source.get(EXTENSION_KEY, {}),
        _DISMISSED_KEY: [*get_dismissed_entries(annotation), entry],
    }
    return replace(annotation, source={**annotation.source, EXTENSION_KEY: extension})


def remove_dismissed(annotation: Annotation, findings: Iterable[Finding]) -> list[Finding]:
    entries = get_dismissed_entries(annotation)
    sides = object_edits.estimate_label_sides(annotation) if entries else {}
    return [finding for finding in findings if not is_dismissed(finding, entries, sides.get(finding.label, 0))]


def is_dismissed(finding: Finding, entries: Iterable[Any], object_side: float = 0) -> bool:
    # Another model puts its candidate for the same object at a slightly different position.
    tolerance = object_side / 3 if finding.kind is FindingKind.MISSING else 0
    for entry in entries:
        with suppress(KeyError, OverflowError, TypeError, ValueError):
            is_same_kind = (entry["kind"], entry["label"]) == (finding.kind, finding.label)
            if is_same_kind and (finding.point is None or math.dist(entry["point"], finding.point) <= tolerance):
                return True
    return False


def get_dismissed_entries(annotation: Annotation) -> list[Any]:
    entries = annotation.source.get(EXTENSION_KEY, {}).get(_DISMISSED_KEY)
    return entries if isinstance(entries, list) else []
