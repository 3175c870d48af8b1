"""Agreement between two annotations of the same images. The first, A, is the reference."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ...annotation.dataset import ImageRecord, find_image_records
from ...annotation.errors import FileError
from ...annotation.labelme import read_labelme_annotation
from ...annotation.matching import MatchCounts, estimate_object_side, match_points
from ...annotation.model import Annotation, Status
from ...annotation.objects import Objects
from ...annotation.proposal import Proposal, accept_candidates
from ...annotation.regions import mask_included_points
from ...annotation.storage import open_atomically

AGREED_COLOR, ONLY_A_COLOR, ONLY_B_COLOR = (255, 255, 255), (255, 140, 0), (0, 200, 255)


@dataclass(frozen=True, eq=False)
class Comparison:
    record: ImageRecord
    agreed: Objects
    """The objects of A that B also has."""
    only_a: Objects
    only_b: Objects
    object_side: float

    @property
    def counts(self) -> MatchCounts:
        """Precision and recall are those of B."""
        return MatchCounts(len(self.agreed) + len(self.only_b), len(self.agreed) + len(self.only_a), len(self.agreed))

    @property
    def count_difference(self) -> int:
        """The count of B minus the count of A."""
        return len(self.only_b) - len(self.only_a)


@dataclass(frozen=True)
class SkippedImage:
    record: ImageRecord
    reason: str


def compare_annotations(
    record: ImageRecord, annotation_a: Annotation, annotation_b: Annotation, *, ignore_labels: bool = False
) -> Comparison:
    """Match the objects of each label one to one within half an exemplar side, where both annotations count."""
    objects_a, objects_b = annotation_a.counted_objects, annotation_b.counted_objects
    objects_a = objects_a[mask_included_points(objects_a.centers, annotation_b.regions)]
    objects_b = objects_b[mask_included_points(objects_b.centers, annotation_a.regions)]
    keys_a, keys_b = (
        np.array(["" if ignore_labels else normalize_label(label) for label in objects.labels], object)
        for objects in (objects_a, objects_b)
    )
    is_matched_a, is_matched_b = np.zeros(len(objects_a), bool), np.zeros(len(objects_b), bool)
    for key in set(keys_a) & set(keys_b):
        rows_a, rows_b = np.flatnonzero(keys_a == key), np.flatnonzero(keys_b == key)
        radius = _estimate_side(objects_a[rows_a], objects_b[rows_b], annotation_a.image_size) / 2
        matched_a, matched_b = match_points(objects_a.centers[rows_a], objects_b.centers[rows_b], radius)
        is_matched_a[rows_a[matched_a]], is_matched_b[rows_b[matched_b]] = True, True
    side = _estimate_side(objects_a, objects_b, annotation_a.image_size)
    return Comparison(record, objects_a[is_matched_a], objects_a[~is_matched_a], objects_b[~is_matched_b], side)


def compare_with_proposal(
    record: ImageRecord, annotation: Annotation, proposal: Proposal, *, ignore_labels: bool = False
) -> Comparison:
    """Compare `annotation` with what the model counts from its exemplar boxes alone."""
    objects = annotation.objects
    exemplars = objects[objects.is_box]
    if len(exemplars) == len(objects):  # In a file with a box on every object, the boxes are the answer.
        exemplars = exemplars[:0]
    predicted = accept_candidates(Annotation(annotation.image_size, exemplars, regions=annotation.regions), proposal)
    return compare_annotations(record, annotation, predicted, ignore_labels=ignore_labels)


def compare_directories(
    directory_a: Path, directory_b: Path, *, ignore_labels: bool = False
) -> Iterator[Comparison | SkippedImage | FileError]:
    """Compare the LabelMe files with equal relative paths. Only one of the directories needs to hold the images."""
    image_paths: dict[Path, Path] = {}
    for directory in (directory_b, directory_a):
        if not directory.is_dir():
            raise FileError(directory, "no such directory")
        for record in find_image_records(directory):
            image_paths[record.annotation_path.relative_to(directory)] = record.image_path
    if not image_paths:
        raise FileError(directory_a, f"neither it nor {directory_b} has an image")
    for name, image_path in sorted(image_paths.items()):
        record = ImageRecord(image_path, directory_a / name)
        try:
            yield _compare_files(record, directory_b / name, ignore_labels)
        except FileError as error:
            yield error


def pool_comparisons(comparisons: Iterable[Comparison]) -> MatchCounts:
    return sum((comparison.counts for comparison in comparisons), MatchCounts())


def describe_agreement(comparisons: Sequence[Comparison]) -> str:
    counts = pool_comparisons(comparisons)
    text = (
        f"{len(comparisons):,} images: precision {counts.precision:.3f}, recall {counts.recall:.3f}, "
        f"F1 {counts.f1:.3f}, count difference {counts.predicted_count - counts.expected_count:+,}"
    )
    labels_a = {normalize_label(label) for item in comparisons for label in item.only_a.label_names}
    labels_b = {normalize_label(label) for item in comparisons for label in item.only_b.label_names}
    if labels_a and labels_b and labels_a.isdisjoint(labels_b) and not counts.matched_count:
        text += f". A and B have no label in common: {min(labels_a)!r} and {min(labels_b)!r}"
    return text


def normalize_label(label: str) -> str:
    return label.strip().casefold()


def write_overlay(comparison: Comparison, path: Path) -> None:
    """Write the image as JPEG, with a dot on each agreed object, a circle for only A and a square for only B."""
    overlay = comparison.record.read_pixels(comparison.record.read_annotation()).copy()
    radius = max(round(comparison.object_side * 0.6), 4)
    thickness = max(radius // 6, 1)
    for color, extra_thickness in (((0, 0, 0), 2), (None, 0)):
        for x, y in comparison.agreed.centers.round().astype(int).tolist():
            cv2.circle(overlay, (x, y), thickness + extra_thickness, color or AGREED_COLOR, cv2.FILLED, cv2.LINE_AA)
        for x, y in comparison.only_a.centers.round().astype(int).tolist():
            cv2.circle(overlay, (x, y), radius, color or ONLY_A_COLOR, thickness + extra_thickness, cv2.LINE_AA)
        for x, y in comparison.only_b.centers.round().astype(int).tolist():
            corners = (x - radius, y - radius), (x + radius, y + radius)
            cv2.rectangle(overlay, *corners, color or ONLY_B_COLOR, thickness + extra_thickness)
    with open_atomically(path, create_parents=True) as file:
        Image.fromarray(overlay).save(file, "JPEG", quality=90)


def _compare_files(record: ImageRecord, path_b: Path, ignore_labels: bool) -> Comparison | SkippedImage:
    for name, path in (("A", record.annotation_path), ("B", path_b)):
        if not path.is_file():
            return SkippedImage(record, f"{name} has no annotation of it")
    annotation_a, annotation_b = record.read_annotation(), read_labelme_annotation(path_b)
    if 0 in annotation_b.image_size:
        annotation_b = replace(annotation_b, image_size=annotation_a.image_size)
    if annotation_a.image_size != annotation_b.image_size:
        sizes = (*annotation_b.image_size, *annotation_a.image_size)
        raise FileError(path_b, "declared size {}×{} differs from the image's {}×{}".format(*sizes))
    if Status.EXCLUDED in (annotation_a.status, annotation_b.status):
        return SkippedImage(record, "it is excluded")
    return compare_annotations(record, annotation_a, annotation_b, ignore_labels=ignore_labels)


def _estimate_side(objects_a: Objects, objects_b: Objects, image_size: tuple[int, int]) -> float:
    has_side = objects_a.is_box.any() or not objects_b.is_box.any()
    return estimate_object_side(objects_a if has_side else objects_b, image_size)
