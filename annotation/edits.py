"""The editor's operations, as pure functions from one annotation to the next. Coordinates are image pixels."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .model import Annotation, Status
from .objects import BoolArray, FloatArray, IntArray, Objects, Origin
from .regions import mask_points_in_boxes


def _create_empty_rows() -> IntArray:
    return np.zeros(0, np.intp)


@dataclass(frozen=True, eq=False)
class Selection:
    rows: IntArray = field(default_factory=_create_empty_rows)
    """Indices into `Annotation.objects`."""
    proposed: Objects = field(default_factory=Objects.create_empty)
    """Proposed points, by value, so that a newer proposal does not invalidate the selection."""
    negative_rows: IntArray = field(default_factory=_create_empty_rows)
    """Indices of boxes in `Annotation.rejected`."""

    def __len__(self) -> int:
        return len(self.rows) + len(self.proposed) + len(self.negative_rows)

    def __or__(self, other: Selection) -> Selection:
        proposed = Objects.concatenate([self.proposed, other.proposed])
        return Selection(
            np.union1d(self.rows, other.rows),
            proposed[np.unique(proposed.boxes, axis=0, return_index=True)[1]],
            np.union1d(self.negative_rows, other.negative_rows),
        )

    def get_objects(self, annotation: Annotation) -> Objects:
        return Objects.concatenate(
            [annotation.objects[self.rows], self.proposed, annotation.rejected[self.negative_rows]]
        )


def _remove_rows(table: Objects, rows: IntArray | BoolArray) -> Objects:
    kept = np.delete(np.arange(len(table)), rows)
    return table if len(kept) == len(table) else table[kept]


def _append_rows(table: Objects, *additions: Objects) -> Objects:
    return Objects.concatenate([table, *additions]) if any(map(len, additions)) else table


def _assign_rows(table: Objects, rows: IntArray, **values: Any) -> Objects:
    columns = {name: getattr(table, name).copy() for name in values}
    for name, value in values.items():
        columns[name][rows] = value
    return replace(table, **columns) if len(rows) else table


def _forget_rejections(rejected: Objects, points: FloatArray, object_side: float) -> Objects:
    """Remove each rejected point that one of the (N, 2) `points` now marks as an object after all."""
    for point in points if len(rejected) else ():
        distances = np.where(rejected.is_box, np.inf, np.hypot(*(rejected.centers - point).T))
        if len(distances) and distances.min() <= object_side / 2:
            rejected = _remove_rows(rejected, np.array([distances.argmin()]))
    return rejected


def _remove_covered_point(table: Objects, box: Objects) -> Objects:
    """Remove the point of any label that marks the same object as `box`."""
    rows = np.flatnonzero(~table.is_box)
    probe = Objects.concatenate([box, Objects.from_points(table.centers[rows], box.labels[0])])
    return _remove_rows(table, rows[~probe.is_distinct[1:]])


def _confirm_proposed(annotation: Annotation, selection: Selection) -> tuple[Objects, IntArray]:
    """Return the objects with the selected proposed points appended, and the rows of the selection in them."""
    objects = _append_rows(annotation.objects, selection.proposed)
    return objects, np.concatenate([selection.rows, np.arange(len(annotation.objects), len(objects))])


def mask_unconfirmed_objects(annotation: Annotation) -> BoolArray:
    """Return which rows of `objects` are points that `count` wrote and nobody has checked."""
    objects = annotation.objects
    if annotation.status is not Status.UNREVIEWED:
        return np.zeros(len(objects), bool)
    is_model_point: BoolArray = (objects.origins == Origin.MODEL) & ~objects.is_box
    return is_model_point & ~mask_points_in_boxes(objects.centers, annotation.checked_cells)


def add_point(
    annotation: Annotation, point: ArrayLike, label: str, object_side: float, proposed: Objects | None = None
) -> Annotation:
    """Add an object. Shown `proposed` points right beside it are confirmed, or it would be taken for one of them."""
    added = Objects.from_points(np.round(np.asarray(point, np.float64), 2), label)
    rejected = _forget_rejections(annotation.rejected, added.centers, object_side)
    neighbors = (
        [] if proposed is None else [proposed[np.hypot(*(proposed.centers - added.centers).T) <= object_side / 2]]
    )
    return replace(annotation, objects=_append_rows(annotation.objects, *neighbors, added), rejected=rejected)


def add_box(annotation: Annotation, box: ArrayLike, label: str, *, is_negative: bool = False) -> Annotation:
    """Add an exemplar. It replaces the point on the same object, so that one object has one label."""
    added = Objects.from_boxes(np.round(np.asarray(box, np.float64), 2), label)
    objects, rejected = (_remove_covered_point(table, added) for table in (annotation.objects, annotation.rejected))
    if is_negative:
        return replace(annotation, objects=objects, rejected=_append_rows(rejected, added))
    return replace(annotation, objects=_append_rows(objects, added), rejected=rejected)


def resize_box(annotation: Annotation, selection: Selection, box: ArrayLike) -> Annotation:
    corners = np.round(np.asarray(box, np.float64), 2)
    return replace(
        annotation,
        objects=_assign_rows(annotation.objects, selection.rows, boxes=corners, origins=Origin.USER),
        rejected=_assign_rows(annotation.rejected, selection.negative_rows, boxes=corners),
    )


def delete_selection(annotation: Annotation, selection: Selection) -> Annotation:
    """Deleted points are recorded as rejected, so that no later proposal restores them."""
    deleted = Objects.concatenate([annotation.objects[selection.rows], selection.proposed])
    points = deleted[~deleted.is_box]
    rejected = _remove_rows(annotation.rejected, selection.negative_rows)
    return replace(
        annotation,
        objects=_remove_rows(annotation.objects, selection.rows),
        rejected=_append_rows(rejected, Objects.from_points(points.centers, points.labels.tolist())),
    )


def limit_offset(annotation: Annotation, selection: Selection, offset: ArrayLike) -> FloatArray:
    """Return the (2,) `offset`, reduced so that it moves no selected shape out of the image."""
    boxes = selection.get_objects(annotation).boxes
    lower = np.minimum(-boxes[:, :2].min(axis=0), 0)
    upper = np.maximum(annotation.image_size - boxes[:, 2:].max(axis=0), 0)
    limited: FloatArray = np.clip(np.round(np.asarray(offset, np.float64), 2), lower, upper)
    return limited


def move_selection(annotation: Annotation, selection: Selection, offset: ArrayLike, object_side: float) -> Annotation:
    """Move and confirm the selection. A point that leaves its object rejects the position that it came from."""
    shift = np.tile(limit_offset(annotation, selection, offset), 2)
    objects, rows = _confirm_proposed(annotation, selection)
    negative_boxes = annotation.rejected.boxes[selection.negative_rows]
    rejected = _assign_rows(annotation.rejected, selection.negative_rows, boxes=negative_boxes + shift)
    if np.hypot(*shift[:2]) > object_side / 2:
        points = objects[rows[~objects.is_box[rows]]]
        rejected = _forget_rejections(rejected, points.centers + shift[:2], object_side)
        rejected = _append_rows(rejected, Objects.from_points(points.centers, points.labels.tolist()))
    objects = _assign_rows(objects, rows, boxes=objects.boxes[rows] + shift, origins=Origin.USER)
    return replace(annotation, objects=objects, rejected=rejected)


def confirm_selection(annotation: Annotation, selection: Selection) -> Annotation:
    objects, rows = _confirm_proposed(annotation, selection)
    if annotation.status is Status.UNREVIEWED:
        objects = _assign_rows(objects, rows[~objects.is_box[rows]], origins=Origin.USER)
    return replace(annotation, objects=objects)


def relabel_selection(annotation: Annotation, selection: Selection, label: str) -> Annotation:
    objects, rows = _confirm_proposed(annotation, selection)
    return replace(
        annotation,
        objects=_assign_rows(objects, rows, labels=label),
        rejected=_assign_rows(annotation.rejected, selection.negative_rows, labels=label),
    )


def toggle_unsure(annotation: Annotation, selection: Selection) -> Annotation:
    objects, rows = _confirm_proposed(annotation, selection)
    return replace(annotation, objects=_assign_rows(objects, rows, is_unsure=not objects.is_unsure[rows].all()))


def rename_label(annotation: Annotation, old_label: str, new_label: str) -> Annotation:
    objects, rejected = (
        _assign_rows(table, np.flatnonzero(table.labels == old_label), labels=new_label)
        for table in (annotation.objects, annotation.rejected)
    )
    finished_labels = dict.fromkeys(new_label if label == old_label else label for label in annotation.finished_labels)
    return replace(annotation, objects=objects, rejected=rejected, finished_labels=tuple(finished_labels))


def check_cell(annotation: Annotation, cell: tuple[float, float, float, float], proposed: Objects) -> Annotation:
    """Confirm the `proposed` points in `cell`, and record that it is complete."""
    if cell in annotation.checked_cells:
        return annotation
    objects = _append_rows(annotation.objects, proposed[mask_points_in_boxes(proposed.centers, [cell])])
    return replace(annotation, objects=objects, checked_cells=(*annotation.checked_cells, cell))


def update_status(previous: Annotation, edited: Annotation, *, is_external_complete: bool) -> Annotation:
    """Return `edited` with the status that the edit implies, unless the edit itself set one."""
    if edited.status is not previous.status:
        return edited
    if edited.status is Status.NEW or (edited.status is Status.EXTERNAL and not is_external_complete):
        return replace(edited, status=Status.DRAFT)
    return edited.void_stale_approval()


def is_unchanged(previous: Annotation, edited: Annotation) -> bool:
    """Return whether an operation had nothing to do. The operations reuse the values that they do not change."""
    return all(getattr(previous, column.name) is getattr(edited, column.name) for column in fields(Annotation))
