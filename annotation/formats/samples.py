"""Selects the images and objects of an export."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path, PurePosixPath

import numpy as np

from ..dataset import ImageRecord
from ..duplicates import Fingerprint, compute_image_fingerprint
from ..images import ImageHeader, read_image_header
from ..matching import estimate_object_side
from ..metadata import read_capture_metadata
from ..model import Annotation, Status
from ..objects import FloatArray, Objects, make_square_boxes
from ..regions import mask_included_points
from .options import ExportOptions
from .transfer import Omission

_STATUS_REASONS = {
    Status.NEW: "not annotated",
    Status.EXTERNAL: "from another tool and possibly incomplete; see --assume-finished",
    Status.UNREVIEWED: "counted by the model and not checked",
    Status.DRAFT: "not finished",
    Status.NEEDS_REWORK: "needs rework",
    Status.EXCLUDED: "excluded",
}


@dataclass
class Sample:
    """One image of an export."""

    record: ImageRecord
    source_name: str
    """The POSIX path relative to the exported directory."""
    annotation: Annotation
    """Its `objects` are exactly the exported ones. It lacks the keys of other tools, to save memory."""
    header: ImageHeader
    is_embedded: bool
    fingerprint: Fingerprint
    capture_time: datetime | None
    omissions: list[Omission]
    name: str = ""
    """The POSIX path relative to the export's image directory."""
    split: str = ""

    def estimate_boxes(self) -> FloatArray:
        """Return (N, 4) boxes for all objects. A point gets a square with the mean side of its label's boxes."""
        objects = self.annotation.objects
        boxes = objects.boxes.copy()
        for label in objects.label_names:
            has_label = objects.labels == label
            if (is_point := has_label & ~objects.is_box).any():
                side = estimate_object_side(objects[has_label], self.annotation.image_size)
                boxes[is_point] = make_square_boxes(objects.centers[is_point], side)
        return boxes


def select_sample(
    record: ImageRecord,
    directory: Path,
    options: ExportOptions,
    external_is_complete: bool | None,
    *,
    is_lossless: bool,
) -> Sample | Omission:
    """Read the record, and return why it is left out if it is. Raises FileError.

    `external_is_complete` is the project's setting. `is_lossless` says that the format holds every LabelMe shape.
    """
    name = _get_source_name(record, directory)
    annotation = record.read_annotation()
    is_complete = annotation.is_ground_truth(assume_finished=options.assume_finished)
    if annotation.status is Status.EXTERNAL and external_is_complete is not None:
        is_complete = external_is_complete or options.assume_finished
    if options.approved_only and annotation.status is not Status.APPROVED:
        return Omission(name, "not approved")
    if not is_complete:
        return Omission(name, _STATUS_REASONS[annotation.status])
    objects, omitted_counts = _select_objects(annotation, is_lossless=is_lossless)
    path, content = record.get_image_source(annotation)
    return Sample(
        record=record,
        source_name=name,
        annotation=replace(annotation, objects=objects, other_shapes=(), source={}),
        header=read_image_header(path, content),
        is_embedded=content is not None,
        fingerprint=compute_image_fingerprint(record),
        capture_time=read_capture_metadata(record.image_path).time,
        omissions=[Omission(name, reason, count) for reason, count in omitted_counts.items() if count],
    )


def _select_objects(annotation: Annotation, *, is_lossless: bool) -> tuple[Objects, dict[str, int]]:
    """Return the objects to export, and the number of shapes left out per reason."""
    objects = annotation.objects
    is_included = mask_included_points(objects.centers, annotation.regions)
    is_kept = annotation.is_counted
    omitted_counts = {"outside the counted regions": int((~is_included).sum())}
    if not is_lossless:
        is_inside = ((objects.centers >= 0) & (objects.centers <= annotation.image_size)).all(axis=1)
        omitted_counts["a point that repeats a rectangle"] = int((is_included & ~is_kept).sum())
        omitted_counts["outside the image"] = int((is_kept & ~is_inside).sum())
        omitted_counts["neither a point nor a rectangle"] = len(annotation.other_shapes)
        is_kept = is_kept & is_inside
    return replace(objects, sources=np.empty(len(objects), object))[is_kept], omitted_counts


def _get_source_name(record: ImageRecord, directory: Path) -> str:
    for path in (record.image_path, record.annotation_path):
        parts = os.path.relpath(path.parent, directory).split(os.sep)  # noqa: PTH206 (Path.relative_to is far slower)
        if ".." not in parts:
            break
    return str(PurePosixPath(*parts, record.image_path.name))
