"""Every edit of an annotation's objects, as a pure function. Coordinates are image pixels.

An edit reuses the values that it does not change. Its result passes through `apply_edit`.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace

import numpy as np
from numpy.typing import ArrayLike

from .errors import EditError
from .labelme_shapes import adopt_outlines
from .labels import LabelSet, get_label_key
from .model import Annotation, Status
from .objects import (
    BoolArray,
    Box,
    ExtentOrigin,
    FloatArray,
    IntArray,
    Objects,
    Origin,
    Point,
    compute_box_centers,
    find_central_points,
    make_square_boxes,
)
from .project import Completeness, Project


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


@dataclass(frozen=True)
class ObjectReference:
    """Identifies an object by its label and box, since other edits shift row indices."""

    label: str
    box: Box

    @classmethod
    def from_row(cls, objects: Objects, row: int) -> ObjectReference:
        return cls(objects.labels[row], tuple(objects.boxes[row].tolist()))

    @property
    def center(self) -> Point:
        x1, y1, x2, y2 = self.box
        return (x1 + x2) / 2, (y1 + y2) / 2

    def find_row(self, objects: Objects) -> int:
        """Return the last row with this label and box. Raises EditError if there is none."""
        for row in np.flatnonzero((objects.boxes == self.box).all(axis=1))[::-1]:
            if get_label_key(objects.labels[row]) == get_label_key(self.label):
                return int(row)
        raise EditError("the object at ({:.0f}, {:.0f}) has been moved or deleted".format(*self.center))

    def select(self, annotation: Annotation) -> Selection:
        return Selection(np.array([self.find_row(annotation.objects)]))


def apply_edit(annotation: Annotation, edited: Annotation, project: Project) -> Annotation:
    """Return `edited` with what the edit of `annotation` implies, including its status unless the edit set one."""
    edited = adopt_outlines(LabelSet([*edited.finished_labels, *edited.objects.label_names]).respell(edited))
    if edited.status is not annotation.status:
        return edited
    if edited.status not in (Status.NEW, Status.EXTERNAL):
        return edited.void_stale_approval()
    if project.get_completeness(annotation) is Completeness.IMPORTED:
        return replace(edited, is_imported_complete=True)
    has_same_shapes = edited.objects is annotation.objects and edited.rejected is annotation.rejected
    return edited if edited.status is Status.EXTERNAL and has_same_shapes else replace(edited, status=Status.DRAFT)


def is_unchanged(previous: Annotation, edited: Annotation) -> bool:
    """Return whether an edit had nothing to do."""
    return all(getattr(previous, column.name) is getattr(edited, column.name) for column in fields(Annotation))


def mask_unconfirmed_objects(annotation: Annotation) -> BoolArray:
    """Return which rows of `objects` are points that `count` wrote and nobody has checked."""
    objects = annotation.objects
    if annotation.status is not Status.UNREVIEWED:
        return np.zeros(len(objects), bool)
    is_model_point: BoolArray = (objects.origins == Origin.MODEL) & ~objects.is_box
    return is_model_point & ~annotation.mask_checked_points(objects.centers, objects.labels)


def remove_unconfirmed_objects(annotation: Annotation) -> Annotation:
    objects = annotation.objects.remove(mask_unconfirmed_objects(annotation))
    return annotation if objects is annotation.objects else replace(annotation, objects=objects)


def add_objects(annotation: Annotation, added: Objects, object_side: float | None = None) -> Annotation:
    """Append `added`. Each one replaces a rejected point within half of `object_side`, by default the typical one."""
    rejected = annotation.rejected
    if len(added) and len(rejected):
        side = object_side or annotation.get_object_side(added.labels[0])
        rejected = _forget_rejections(rejected, added.centers, side)
    return replace(annotation, objects=annotation.objects.append(added), rejected=rejected)


def add_point(
    annotation: Annotation,
    point: ArrayLike,
    label: str,
    object_side: float | None = None,
    proposed: Objects | None = None,
    *,
    size: ArrayLike | None = None,
) -> Annotation:
    """Add an object with the predicted width and height `size`.

    Shown `proposed` points right beside it are confirmed, or it would be taken for one of them.
    """
    added = Objects.from_points(_round(point), label, sizes=None if size is None else _round(size))
    if proposed is not None and len(proposed):
        radius = (object_side or annotation.get_object_side(label)) / 2
        neighbors = proposed[np.hypot(*(proposed.centers - added.centers).T) <= radius]
        annotation = replace(annotation, objects=annotation.objects.append(neighbors))
    return add_objects(annotation, added, object_side)


def add_box(annotation: Annotation, box: ArrayLike, label: str, *, is_negative: bool = False) -> Annotation:
    """Add an exemplar. It replaces the point on the same object, so that one object has one label."""
    added = Objects.from_boxes(_round(box), label)
    objects, rejected = (_remove_covered_point(table, added) for table in (annotation.objects, annotation.rejected))
    if is_negative:
        return replace(annotation, objects=objects, rejected=rejected.append(added))
    return replace(annotation, objects=objects.append(added), rejected=rejected)


def resize_selection(annotation: Annotation, selection: Selection, box: ArrayLike) -> Annotation:
    """Make `box` (4,) the drawn extent of the selection. A point moves to its center and becomes no exemplar."""
    corners = Objects.from_boxes(_round(box), "").boxes
    objects, rows = _confirm_proposed(annotation, selection)
    point_rows, center = rows[~objects.is_box[rows]], compute_box_centers(corners)
    rejected = annotation.rejected.assign(selection.negative_rows, boxes=corners)
    for row in point_rows:
        side = annotation.get_object_side(objects.labels[row])
        rejected = _reject_vacated_positions(rejected, objects[[row]], center[0] - objects.centers[row], side)
    objects = objects.assign(rows, boxes=corners, origins=Origin.USER, extent_origins=ExtentOrigin.DRAWN)
    sizes = _round(corners[:, 2:] - corners[:, :2]).clip(0.01)
    objects = objects.assign(point_rows, boxes=np.tile(center, 2), sizes=sizes, is_outline=False)
    return replace(annotation, objects=objects, rejected=rejected)


def set_predicted_sizes(annotation: Annotation, rows: IntArray, sizes: FloatArray) -> Annotation:
    """Give the points among `rows` (N,) the widths and heights `sizes` (N, 2), unless their extent is drawn."""
    objects = annotation.objects
    is_open = ~objects.is_box[rows] & (objects.extent_origins[rows] != ExtentOrigin.DRAWN)
    objects = objects.assign(rows[is_open], sizes=_round(sizes)[is_open], extent_origins=ExtentOrigin.PREDICTED)
    return replace(annotation, objects=objects)


def delete_selection(annotation: Annotation, selection: Selection) -> Annotation:
    """Delete the selection, and record each deleted object as rejected, so that no later proposal restores it.

    Three deletions reject nothing, since the object is still there: that of a user's second point on it, that of a
    point in its box, and that of an exemplar drawn in an image that is still being annotated.
    """
    objects, rows = annotation.objects, selection.rows
    is_under_review = annotation.status not in (Status.NEW, Status.DRAFT, Status.UNREVIEWED)
    object_rows = rows[objects.is_distinct[rows] & (is_under_review | ~objects.is_drawn_box[rows])]
    deleted, objects = objects[object_rows], objects.remove(np.union1d(rows, _find_repeats(objects, object_rows)))
    user_rows = np.flatnonzero(deleted.origins == Origin.USER)
    if len(user_rows):
        squares = make_square_boxes(deleted.centers[user_rows], annotation.get_object_side(deleted.labels[0]))
        deleted = deleted.remove(user_rows[find_central_points(squares, objects.centers)[0]])
    rejections = _create_rejections(deleted.append(selection.proposed))
    rejected = annotation.rejected.remove(selection.negative_rows).append(rejections)
    return replace(annotation, objects=objects, rejected=rejected)


def limit_offset(annotation: Annotation, selection: Selection, offset: ArrayLike) -> FloatArray:
    """Return the (2,) `offset`, reduced so that it moves no selected shape out of the image."""
    boxes = selection.get_objects(annotation).boxes
    lower = np.minimum(-boxes[:, :2].min(axis=0), 0)
    upper = np.maximum(annotation.image_size - boxes[:, 2:].max(axis=0), 0)
    limited: FloatArray = np.clip(_round(offset), lower, upper)
    return limited


def move_selection(
    annotation: Annotation, selection: Selection, offset: ArrayLike, object_side: float | None = None
) -> Annotation:
    """Move and confirm the selection. A point that leaves its object rejects the position that it came from."""
    shift = limit_offset(annotation, selection, offset)
    objects, rows = _confirm_proposed(annotation, selection)
    negative_boxes = annotation.rejected.boxes[selection.negative_rows]
    rejected = annotation.rejected.assign(selection.negative_rows, boxes=negative_boxes + np.tile(shift, 2))
    if len(points := objects[rows[~objects.is_box[rows]]]):
        side = object_side or annotation.get_object_side(points.labels[0])
        rejected = _reject_vacated_positions(rejected, points, shift, side)
    rows = np.union1d(rows, _find_repeats(annotation.objects, rows))
    objects = objects.assign(rows, boxes=objects.boxes[rows] + np.tile(shift, 2), origins=Origin.USER)
    return replace(annotation, objects=objects, rejected=rejected)


def confirm_selection(annotation: Annotation, selection: Selection) -> Annotation:
    return replace(annotation, objects=_confirm_proposed(annotation, selection)[0])


def relabel_selection(annotation: Annotation, selection: Selection, label: str) -> Annotation:
    """If a finished label loses its last object to a label that is not finished, that one takes its place."""
    objects, rows = _confirm_proposed(annotation, selection)
    old_labels = objects[rows].label_names
    objects = objects.assign(np.union1d(rows, _find_repeats(annotation.objects, rows)), labels=label)
    rejected = annotation.rejected.assign(selection.negative_rows, labels=label)
    edited = replace(annotation, objects=objects, rejected=rejected)
    vacated_labels = set(old_labels).intersection(annotation.finished_labels) - set(objects.label_names)
    if vacated_labels and label not in LabelSet(annotation.finished_labels):
        return edited.map_labels(lambda old_label: label if old_label in vacated_labels else old_label)
    return edited


def set_unsure(annotation: Annotation, selection: Selection, is_unsure: bool) -> Annotation:
    objects, rows = _confirm_proposed(annotation, selection)
    return replace(annotation, objects=objects.assign(rows, is_unsure=is_unsure))


def toggle_unsure(annotation: Annotation, selection: Selection) -> Annotation:
    is_unsure = annotation.objects.is_unsure[selection.rows].all() and not len(selection.proposed)
    return set_unsure(annotation, selection, not is_unsure)


def rename_label(annotation: Annotation, old_label: str, new_label: str) -> Annotation:
    """Give every spelling of both labels the spelling `new_label`. An approval holds unless the total changes."""
    keys = get_label_key(old_label), get_label_key(new_label)
    renamed = annotation.map_labels(lambda label: new_label if get_label_key(label) in keys else label)
    if renamed is annotation or not annotation.events or renamed.is_counted.sum() != annotation.is_counted.sum():
        return renamed
    return renamed.replace_shapes_hash(annotation.shapes_hash)


def _round(values: ArrayLike) -> FloatArray:
    return np.round(np.asarray(values, np.float64), 2)


def _confirm_proposed(annotation: Annotation, selection: Selection) -> tuple[Objects, IntArray]:
    """Return the objects with the selection confirmed, and the rows of the selection in them."""
    objects = annotation.objects.append(selection.proposed)
    rows = np.concatenate([selection.rows, np.arange(len(annotation.objects), len(objects))])
    if annotation.status is Status.UNREVIEWED:  # There, a point with the model's origin is still a proposal.
        objects = objects.assign(rows[~objects.is_box[rows]], origins=Origin.USER)
    return objects, rows


def _find_repeats(objects: Objects, rows: IntArray) -> IntArray:
    """Return the rows that repeat a box or outline in `rows`. Left behind, they would count as objects of their own."""
    return np.flatnonzero(np.isin(objects.enclosing_rows, rows))


def _create_rejections(objects: Objects) -> Objects:
    return Objects.from_points(objects.centers, objects.labels.tolist())


def _forget_rejections(rejected: Objects, points: FloatArray, object_side: float) -> Objects:
    """Remove each rejected point that one of the (N, 2) `points` now marks as an object after all."""
    for point in points if len(rejected) else ():
        distances = np.where(rejected.is_box, np.inf, np.hypot(*(rejected.centers - point).T))
        if len(distances) and distances.min() <= object_side / 2:
            rejected = rejected.remove(np.array([distances.argmin()]))
    return rejected


def _reject_vacated_positions(rejected: Objects, points: Objects, shift: FloatArray, object_side: float) -> Objects:
    if np.hypot(*shift) <= object_side / 2:
        return rejected
    return _forget_rejections(rejected, points.centers + shift, object_side).append(_create_rejections(points))


def _remove_covered_point(table: Objects, box: Objects) -> Objects:
    """Remove the point of any label that marks the same object as `box`. Another tool's outline stays."""
    rows = np.flatnonzero(~table.is_box & ~table.is_outline)
    return table.remove(rows[find_central_points(box.boxes, table.centers[rows])[1][:1]])
