"""Edits of single objects. An object is identified by its label and box, since other edits shift row indices."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from ...annotation.limits import MIN_EXEMPLAR_SIDE
from ...annotation.matching import estimate_object_side
from ...annotation.model import Annotation
from ...annotation.objects import FloatArray, Objects, Origin, make_square_boxes
from .workflow import ReviewError

type Point = tuple[float, float]

EXPECTED_EXEMPLAR_COUNT = 3


@dataclass(frozen=True)
class ObjectReference:
    label: str
    box: tuple[float, float, float, float]

    @classmethod
    def from_row(cls, objects: Objects, row: int) -> ObjectReference:
        return cls(objects.labels[row], tuple(objects.boxes[row].tolist()))

    @property
    def center(self) -> Point:
        x1, y1, x2, y2 = self.box
        return (x1 + x2) / 2, (y1 + y2) / 2

    def find_row(self, objects: Objects) -> int:
        """Return the last row with this label and box. Raises ReviewError if there is none."""
        rows = np.flatnonzero((objects.boxes == self.box).all(axis=1) & (objects.labels == self.label))
        if not len(rows):
            raise ReviewError("the object at ({:.0f}, {:.0f}) has been moved or deleted".format(*self.center))
        return int(rows[-1])


def collect_references(labels: Iterable[str], boxes: FloatArray) -> set[ObjectReference]:
    return set(map(ObjectReference, labels, map(tuple, boxes.tolist())))


def estimate_label_sides(annotation: Annotation) -> dict[str, float]:
    objects = annotation.objects
    if len(objects.label_names) == 1:
        return {objects.label_names[0]: estimate_object_side(objects, annotation.image_size)}
    return {
        label: estimate_object_side(objects[objects.labels == label], annotation.image_size)
        for label in objects.label_names
    }


def estimate_row_sides(annotation: Annotation) -> FloatArray:
    """Return the (N,) typical side of each object's label."""
    sides = estimate_label_sides(annotation)
    return np.array([sides[label] for label in annotation.objects.labels.tolist()])


def add_point(annotation: Annotation, point: Point, label: str) -> Annotation:
    return replace(annotation, objects=Objects.concatenate([annotation.objects, Objects.from_points([point], label)]))


def delete_object(annotation: Annotation, reference: ObjectReference) -> Annotation:
    """Delete an object. A box is deleted with the point that repeats it, which would otherwise be counted instead."""
    objects = annotation.objects
    is_kept = np.arange(len(objects)) != reference.find_row(objects)
    if objects.is_box[~is_kept].any():
        is_kept[is_kept] = objects.is_distinct[is_kept] | ~objects[is_kept].is_distinct
    return replace(annotation, objects=objects[is_kept])


def move_object(annotation: Annotation, reference: ObjectReference, center: Point) -> Annotation:
    objects = annotation.objects
    row = reference.find_row(objects)
    boxes, origins = objects.boxes.copy(), objects.origins.copy()
    half_size = (boxes[row, 2:] - boxes[row, :2]) / 2
    boxes[row], origins[row] = [*(center - half_size), *(center + half_size)], Origin.USER
    return replace(annotation, objects=replace(objects, boxes=boxes, origins=origins))


def set_unsure(annotation: Annotation, reference: ObjectReference, is_unsure: bool) -> Annotation:
    flags = annotation.objects.is_unsure.copy()
    flags[reference.find_row(annotation.objects)] = is_unsure
    return replace(annotation, objects=replace(annotation.objects, is_unsure=flags))


def rename_label(annotation: Annotation, old_label: str, new_label: str) -> Annotation:
    def rename_rows(objects: Objects) -> Objects:
        labels = objects.labels.copy()
        labels[labels == old_label] = new_label
        return replace(objects, labels=labels)

    finished_labels = (new_label if label == old_label else label for label in annotation.finished_labels)
    return replace(
        annotation,
        objects=rename_rows(annotation.objects),
        rejected=rename_rows(annotation.rejected),
        finished_labels=tuple(dict.fromkeys(finished_labels)),
    )


def add_exemplar_boxes(annotation: Annotation, label: str) -> Annotation:
    """Turn the most isolated points of `label` into boxes of its typical side. The counts do not change."""
    objects = annotation.objects
    has_label = (objects.labels == label) & annotation.is_counted
    rows = np.flatnonzero(has_label & ~objects.is_box)
    missing_count = EXPECTED_EXEMPLAR_COUNT - int((has_label & objects.is_box).sum())
    if not len(rows) or missing_count <= 0:
        raise ReviewError(f"label {label!r} has enough exemplars, or no point to make one from")
    centers = objects.centers[rows]
    # A box must stay inside the image and must not absorb a neighboring point.
    spacings = np.asarray(KDTree(objects.centers).query(centers, k=[2])[0])[:, 0]
    max_sides = 2 * np.minimum(spacings, np.minimum(centers, annotation.image_size - centers).min(axis=1))
    chosen = np.argsort(-max_sides, kind="stable")[:missing_count]
    chosen = chosen[max_sides[chosen] >= MIN_EXEMPLAR_SIDE]
    if not len(chosen):
        raise ReviewError(f"no point of label {label!r} has room for a box; draw one in the editor")
    boxes, is_box, origins = objects.boxes.copy(), objects.is_box.copy(), objects.origins.copy()
    sides = np.minimum(max_sides[chosen], estimate_label_sides(annotation)[label])
    boxes[rows[chosen]] = make_square_boxes(centers[chosen], sides)
    is_box[rows[chosen]], origins[rows[chosen]] = True, Origin.MODEL
    return replace(annotation, objects=replace(objects, boxes=boxes, is_box=is_box, origins=origins))
