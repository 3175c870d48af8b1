"""A probable annotation error, its fix, and the record of findings that a reviewer has dismissed."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from ...annotation import edits
from ...annotation.checks import exclude_annotation
from ...annotation.dataset import ImageRecord
from ...annotation.edits import ObjectReference
from ...annotation.errors import EditError
from ...annotation.labels import get_label_key
from ...annotation.model import Annotation
from ...annotation.objects import Objects, build_point_tree
from ...annotation.proposal import add_exemplar_boxes
from .workflow import request_rework

type Point = tuple[float, float]

_DISMISSED_KEY = "dismissed_findings"


class FindingKind(StrEnum):
    MISSING = "missing"
    SPURIOUS = "spurious"
    MISPLACED = "misplaced"
    INCOMPLETE = "incomplete"
    DUPLICATE = "duplicate"
    OUTSIDE_IMAGE = "outside_image"
    UNSURE = "unsure"
    TOO_FEW_EXEMPLARS = "too_few_exemplars"
    LABEL_SPELLING = "label_spelling"
    DUPLICATE_IMAGE = "duplicate_image"
    UNCHECKED_PROPOSAL = "unchecked_proposal"
    WRONG_LABEL = "wrong_label"
    """Only a comparison reports it."""
    UNREADABLE = "unreadable"
    """Only the window reports it, where `check` prints an error. It has no fix."""


_FIX_TITLES = {
    FindingKind.MISSING: "Add the point",
    FindingKind.INCOMPLETE: "Request rework",
    FindingKind.UNSURE: "Clear the flag",
    FindingKind.TOO_FEW_EXEMPLARS: "Make boxes from points",
    FindingKind.LABEL_SPELLING: "Rename the label",
    FindingKind.DUPLICATE_IMAGE: "Exclude this copy",
    FindingKind.UNCHECKED_PROPOSAL: "Request rework",
    FindingKind.WRONG_LABEL: "Change the label",
    FindingKind.UNREADABLE: "No fix",
}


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
    unmarked: Objects | None = field(default=None, compare=False)
    """The object of a `missing` finding, or the objects of an `incomplete` one."""

    def describe_fix(self) -> str:
        return "Move the point" if self.destination else _FIX_TITLES.get(self.kind, "Delete it")


def create_object_finding(
    record: ImageRecord, objects: Objects, row: int, kind: FindingKind, score: float, message: str
) -> Finding:
    """Return a finding on `objects[row]`, which is unmarked if `kind` is `missing`."""
    reference = ObjectReference.from_row(objects, row)
    subject, unmarked = (None, objects[[row]]) if kind is FindingKind.MISSING else (reference, None)
    return Finding(record, kind, float(score), message, reference.label, reference.center, subject, unmarked=unmarked)


def apply_fix(annotation: Annotation, finding: Finding) -> Annotation:
    """Return `annotation` with `finding` fixed. Raises EditError if an edit has made the finding obsolete."""
    if is_obsolete(annotation, finding):
        raise EditError("the annotation has changed and this finding no longer applies")
    return edit_annotation(annotation, finding)


def edit_annotation(annotation: Annotation, finding: Finding) -> Annotation:
    """Apply the fix of `finding`, whatever is near its position."""
    if finding.subject is not None:
        selection = finding.subject.select(annotation)
        if finding.destination is not None:
            return edits.move_selection(annotation, selection, np.subtract(finding.destination, finding.subject.center))
        if finding.kind is FindingKind.UNSURE:
            return edits.set_unsure(annotation, selection, False)
        if finding.kind is FindingKind.WRONG_LABEL:
            return edits.relabel_selection(annotation, selection, finding.replacement)
        return edits.delete_selection(annotation, selection)
    match finding.kind, finding.unmarked:
        case FindingKind.MISSING, Objects() as added if added.is_box[0]:
            return edits.add_box(annotation, added.boxes[0], finding.label)
        case FindingKind.MISSING, Objects() as added:
            size = added.sizes[0] if added.sizes[0].all() else None
            return edits.add_point(annotation, added.centers[0], finding.label, size=size)
        case FindingKind.TOO_FEW_EXEMPLARS, _:
            edited = add_exemplar_boxes(annotation, finding.label)
            if edited.objects == annotation.objects:
                raise EditError(f"no point of label {finding.label!r} has room for a box; draw one in the editor")
            return edited
        case FindingKind.LABEL_SPELLING, _:
            return edits.rename_label(annotation, finding.label, finding.replacement)
        case FindingKind.DUPLICATE_IMAGE, _:
            return exclude_annotation(annotation, f"duplicate of {finding.replacement}")
        case _:
            return request_rework(annotation, finding.message)


def is_obsolete(annotation: Annotation, finding: Finding) -> bool:
    """Return whether the finding's object is gone, its position or most of its positions are marked, or a duplicate
    has lost its other marker."""
    if finding.subject is not None:
        try:
            finding.subject.find_row(annotation.objects)
        except EditError:
            return True
    positions = np.reshape(finding.destination or finding.point or (), (-1, 2))
    if finding.unmarked is not None:
        positions = finding.unmarked.centers
    elif finding.kind not in (FindingKind.MISPLACED, FindingKind.DUPLICATE):
        return False
    tree = build_point_tree(annotation.counted_objects.centers)
    nearby_counts = tree.query_ball_point(positions, annotation.get_object_side(finding.label) / 2, return_length=True)
    if finding.kind is FindingKind.DUPLICATE:
        return bool(nearby_counts[0] < 2)
    return bool(np.mean(nearby_counts > 0) > 0.5)


def dismiss_finding(annotation: Annotation, finding: Finding) -> Annotation:
    """Return `annotation` with a record that `finding` is not an error, so that no later check lists it."""
    entry = {"kind": finding.kind.value, "label": finding.label, "point": finding.point and list(finding.point)}
    return annotation.set_extension(_DISMISSED_KEY, [*get_dismissed_entries(annotation), entry])


def remove_dismissed(annotation: Annotation, findings: Iterable[Finding]) -> list[Finding]:
    if not (entries := get_dismissed_entries(annotation)):
        return list(findings)
    return [item for item in findings if not is_dismissed(item, entries, annotation.get_object_side(item.label))]


def is_dismissed(finding: Finding, entries: Iterable[Any], object_side: float = 0) -> bool:
    # Another model puts its candidate for the same object at a slightly different position.
    tolerance = object_side / 3 if finding.kind is FindingKind.MISSING else 0
    for entry in entries:
        with suppress(KeyError, OverflowError, TypeError, ValueError):
            is_same_kind = (entry["kind"], get_label_key(entry["label"])) == (
                finding.kind,
                get_label_key(finding.label),
            )
            if is_same_kind and (finding.point is None or math.dist(entry["point"], finding.point) <= tolerance):
                return True
    return False


def get_dismissed_entries(annotation: Annotation) -> list[Any]:
    entries = annotation.get_extension(_DISMISSED_KEY)
    return entries if isinstance(entries, list) else []
