"""Agreement between two annotations of the same images. The first, A, is the reference."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np

from ...annotation.dataset import ImageRecord, find_image_records
from ...annotation.errors import FileError
from ...annotation.images import encode_jpeg, read_image_header, read_overview
from ...annotation.labelme import decode_labelme_annotation
from ...annotation.labels import get_label_key
from ...annotation.matching import MatchCounts, estimate_object_side, match_points
from ...annotation.model import Annotation, Status
from ...annotation.objects import Objects
from ...annotation.orientation import align_annotation
from ...annotation.proposal import Proposal, accept_candidates
from ...annotation.regions import mask_included_points
from ...annotation.storage import read_json, write_atomically
from .findings import Finding, FindingKind, create_object_finding, remove_dismissed

AGREED_COLOR, ONLY_A_COLOR, ONLY_B_COLOR = (255, 255, 255), (255, 140, 0), (0, 200, 255)


@dataclass(frozen=True, eq=False)
class Comparison:
    record: ImageRecord
    agreed: Objects
    """The objects of A that B also has."""
    only_a: Objects
    only_b: Objects
    object_side: float
    annotation_b: Annotation
    ignores_labels: bool
    open_count: int = 0
    """The number of disagreements that no reviewer has decided in favor of A."""

    @cached_property
    def label_conflicts(self) -> list[tuple[int, int]]:
        """The rows in `only_a` and `only_b` of each object that both have, under different labels."""
        rows_a, rows_b = match_points(self.only_a.centers, self.only_b.centers, self.object_side / 2)
        return [
            (row_a, row_b)
            for row_a, row_b in zip(rows_a.tolist(), rows_b.tolist(), strict=True)
            if not self.ignores_labels
            and get_label_key(self.only_a.labels[row_a]) != get_label_key(self.only_b.labels[row_b])
        ]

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
        np.array(["" if ignore_labels else get_label_key(label) for label in objects.labels], object)
        for objects in (objects_a, objects_b)
    )
    is_matched_a, is_matched_b = np.zeros(len(objects_a), bool), np.zeros(len(objects_b), bool)
    for key in set(keys_a) & set(keys_b):
        rows_a, rows_b = np.flatnonzero(keys_a == key), np.flatnonzero(keys_b == key)
        radius = _estimate_side(objects_a[rows_a], objects_b[rows_b], annotation_a.image_size) / 2
        matched_a, matched_b = match_points(objects_a.centers[rows_a], objects_b.centers[rows_b], radius)
        is_matched_a[rows_a[matched_a]], is_matched_b[rows_b[matched_b]] = True, True
    side = _estimate_side(objects_a, objects_b, annotation_a.image_size)
    groups = objects_a[is_matched_a], objects_a[~is_matched_a], objects_b[~is_matched_b]
    comparison = Comparison(record, *groups, side, annotation_b, ignore_labels)
    return replace(comparison, open_count=len(remove_dismissed(annotation_a, list_disagreements(comparison))))


def list_disagreements(comparison: Comparison) -> list[Finding]:
    """Return a finding on A per disagreement, from the top of the image down. Its fix takes B's version."""
    record, only_a, only_b = comparison.record, comparison.only_a, comparison.only_b
    conflicts = dict(comparison.label_conflicts)
    findings = []
    for row, label in enumerate(only_a.labels):
        if row in conflicts:
            label_b = only_b.labels[conflicts[row]]
            message = f"A has {label!r} and B has {label_b!r}"
            finding = create_object_finding(record, only_a, row, FindingKind.WRONG_LABEL, 0.5, message)
            findings.append(replace(finding, replacement=label_b))
        else:
            message = f"only A has this {label!r}"
            findings.append(create_object_finding(record, only_a, row, FindingKind.SPURIOUS, 0.5, message))
    for row in set(range(len(only_b))).difference(conflicts.values()):
        message = f"only B has this {only_b.labels[row]!r}"
        findings.append(create_object_finding(record, only_b, row, FindingKind.MISSING, 0.5, message))
    return sorted(findings, key=lambda finding: (finding.point or ())[::-1])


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
    conflicts = Counter(
        (item.only_a.labels[row_a], item.only_b.labels[row_b])
        for item in comparisons
        for row_a, row_b in item.label_conflicts
    )
    if conflicts:
        label_a, label_b = conflicts.most_common(1)[0][0]
        matched = replace(counts, matched_count=counts.matched_count + conflicts.total())
        text += (
            f". {conflicts.total():,} objects differ only in their label, most often {label_a!r} in A and "
            f"{label_b!r} in B; ignoring labels, F1 is {matched.f1:.3f}"
        )
    return text


def write_overlay(comparison: Comparison, path: Path) -> None:
    """Write the image as JPEG, with a dot on each agreed object, a circle for only A and a square for only B."""
    raster = comparison.record.open_raster(comparison.record.read_annotation())
    overlay = read_overview(raster).copy()
    scale = overlay.shape[1] / raster.shape[1]
    agreed, only_a, only_b = (
        (objects.centers * scale).round().astype(int).tolist()
        for objects in (comparison.agreed, comparison.only_a, comparison.only_b)
    )
    radius = max(round(comparison.object_side * scale * 0.6), 4)
    thickness = max(radius // 6, 1)
    for color, extra_thickness in (((0, 0, 0), 2), (None, 0)):
        for x, y in agreed:
            cv2.circle(overlay, (x, y), thickness + extra_thickness, color or AGREED_COLOR, cv2.FILLED, cv2.LINE_AA)
        for x, y in only_a:
            cv2.circle(overlay, (x, y), radius, color or ONLY_A_COLOR, thickness + extra_thickness, cv2.LINE_AA)
        for x, y in only_b:
            corners = (x - radius, y - radius), (x + radius, y + radius)
            cv2.rectangle(overlay, *corners, color or ONLY_B_COLOR, thickness + extra_thickness)
    write_atomically(path, encode_jpeg(overlay), create_parents=True)


def _compare_files(record: ImageRecord, path_b: Path, ignore_labels: bool) -> Comparison | SkippedImage:
    for name, path in (("A", record.annotation_path), ("B", path_b)):
        if not path.is_file():
            return SkippedImage(record, f"{name} has no annotation of it")
    annotation_a = record.read_annotation()
    header = read_image_header(*record.get_image_source(annotation_a))
    annotation_b = decode_labelme_annotation(read_json(path_b), path_b, partial(align_annotation, header=header))
    if Status.EXCLUDED in (annotation_a.status, annotation_b.status):
        return SkippedImage(record, "it is excluded")
    return compare_annotations(record, annotation_a, annotation_b, ignore_labels=ignore_labels)


def _estimate_side(objects_a: Objects, objects_b: Objects, image_size: tuple[int, int]) -> float:
    has_side = objects_a.is_box.any() or not objects_b.is_box.any()
    return estimate_object_side(objects_a if has_side else objects_b, image_size)
