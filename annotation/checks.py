"""Edits that record a person's check of an image: checked cells, spot-check squares, answers and exclusions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .edits import Selection, add_objects, delete_selection
from .errors import EditError
from .model import Annotation, Answer, Square, Status, StatusEvent
from .objects import Box, Objects, Origin
from .regions import mask_points_in_boxes

RESTORED_REASON = "restored"
"""The reason of the event that ends an exclusion."""


def check_cell(annotation: Annotation, cell: Box, proposed: Objects) -> Annotation:
    """Confirm the `proposed` points in `cell`, and record that it is complete for all labels."""
    if cell in annotation.checked_cells:
        return annotation
    objects = annotation.objects.append(proposed[mask_points_in_boxes(proposed.centers, [cell])])
    return replace(annotation, objects=objects, checked_cells=(*annotation.checked_cells, cell))


def check_square(annotation: Annotation, square: Square, objects: Objects) -> Annotation:
    """Record that `objects` are all the objects that `square` covers. Rows that the annotation has already are kept."""

    def list_keys(table: Objects) -> list[tuple[str, float, float]]:
        return list(zip(table.labels.tolist(), *table.centers.round(2).T.tolist(), strict=True))

    stored, objects = annotation.objects, objects[square.mask_points(objects.centers, objects.labels)]
    rows = np.flatnonzero(square.mask_points(stored.centers, stored.labels) & annotation.is_counted)
    stored_keys, new_keys = list_keys(stored[rows]), list_keys(objects)
    removed = Selection(rows[np.array([key not in new_keys for key in stored_keys], bool)])
    added = objects[np.array([key not in stored_keys for key in new_keys], bool)]
    squares = [other for other in annotation.squares if (other.box, other.labels) != (square.box, square.labels)]
    return replace(add_objects(delete_selection(annotation, removed), added), squares=(*squares, square))


def answer_candidate(
    annotation: Annotation, candidate: Objects, is_object: bool, score: float, label: str | None = None
) -> Annotation:
    """Confirm the one row of `candidate`, as `label` if given, or reject it. `score` is the one that it had."""
    label = label or candidate.labels[0]
    if is_object:
        annotation = add_objects(annotation, candidate.assign(np.array([0]), labels=label, origins=Origin.USER))
    else:
        annotation = delete_selection(annotation, Selection(proposed=candidate))
    answer = Answer(tuple(candidate.centers[0].tolist()), label, is_object, round(float(score), 4))
    return replace(annotation, answers=(*annotation.answers, answer))


def exclude_annotation(annotation: Annotation, reason: str, author: str | None = None) -> Annotation:
    """Keep the image out of counts, training, export and statistics. Its shapes stay in the file."""
    if not reason.strip():
        raise EditError("excluding an image requires a reason")
    if annotation.status is not Status.EXCLUDED:
        last_event = annotation.events[-1] if annotation.events else None
        if not last_event or (last_event.status, last_event.shapes_hash) != (annotation.status, annotation.shapes_hash):
            # `restore_annotation` needs the current status and shapes, whose author and time are unknown.
            event = StatusEvent(annotation.status, "", "", shapes_hash=annotation.shapes_hash)
            annotation = replace(annotation, events=(*annotation.events, event))
    return annotation.record_status(Status.EXCLUDED, author=author, reason=reason.strip())


def restore_annotation(annotation: Annotation, author: str | None = None) -> Annotation:
    """End an exclusion. An approved image becomes finished, and one that was edited meanwhile becomes a draft."""
    if annotation.status is not Status.EXCLUDED:
        raise EditError(f"the status is {annotation.status}, not excluded")
    earlier_events = [event for event in annotation.events if event.status is not Status.EXCLUDED]
    status = Status.DRAFT
    if earlier_events and earlier_events[-1].shapes_hash == annotation.shapes_hash:
        status = earlier_events[-1].status
    status = {Status.NEW: Status.DRAFT, Status.APPROVED: Status.FINISHED}.get(status, status)
    return annotation.record_status(status, author=author, reason=RESTORED_REASON)
