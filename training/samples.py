"""Annotated images as training samples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np

from ..annotation.dataset import ImageRecord, find_image_records
from ..annotation.errors import FileError
from ..annotation.images import Pixels
from ..annotation.matching import estimate_object_side
from ..annotation.model import Annotation, Status
from ..annotation.objects import BoolArray, FloatArray, Objects, make_square_boxes
from ..annotation.project import read_project
from ..annotation.regions import rasterize_regions

_VALIDATION_FRACTION = 0.08


def _mask_usable_boxes(objects: Objects) -> BoolArray:
    return np.asarray(objects.is_box & ((objects.boxes[:, 2:] - objects.boxes[:, :2]).min(axis=1) >= 2))


@dataclass(frozen=True, eq=False)
class Sample:
    record: ImageRecord
    annotation: Annotation
    mask: FloatArray | None = None
    """Background probabilities over the whole image."""

    @classmethod
    def read_record(cls, record: ImageRecord) -> Sample:
        """Read the annotation without its source shapes, which every data loader process would have to copy."""
        annotation = record.read_annotation()
        objects = replace(annotation.objects, sources=np.empty(len(annotation.objects), object))
        return cls(record, replace(annotation, objects=objects))

    @property
    def group(self) -> Path:
        """Images of one directory show the same kind of scene."""
        return self.record.image_path.parent

    @cached_property
    def exemplar_labels(self) -> list[str]:
        """The label of each box that can serve as an exemplar."""
        objects = self.annotation.counted_objects
        return list(objects.labels[_mask_usable_boxes(objects)])

    def is_complete(self, label: str) -> bool:
        """Return whether every object of `label` is annotated. Other tools' files are complete for all labels."""
        return self.annotation.status is Status.EXTERNAL or label in self.annotation.counts

    def read_pixels(self) -> Pixels:
        """Return the image with the areas that the regions leave out in black, since they are not annotated."""
        pixels = self.record.read_pixels(self.annotation)
        if self.annotation.regions:
            pixels = pixels * rasterize_regions(self.annotation.regions, self.annotation.image_size)[..., None]
        return pixels

    def get_boxes(self, label: str | None) -> tuple[FloatArray, BoolArray]:
        """Return a box (N, 4) per object of `label`, and which were drawn. A point gets the typical side."""
        objects = self.annotation.counted_objects
        objects = objects[objects.labels == label]
        is_drawn = _mask_usable_boxes(objects)
        if is_drawn.all():
            return objects.boxes, is_drawn
        squares = make_square_boxes(objects.centers, estimate_object_side(objects, self.annotation.image_size))
        return np.where(is_drawn[:, None], objects.boxes, squares), is_drawn


@dataclass(frozen=True)
class SampleSet:
    samples: list[Sample]
    unfinished_count: int
    """Images that were left out because they are not finished."""
    failures: list[FileError]

    def report_selection(self, on_note: Callable[[str], None] | None, on_failure: Callable[[FileError], None]) -> None:
        """Pass on the assumptions made and the images left out."""
        for failure in self.failures:
            on_failure(failure)
        external_count = sum(sample.annotation.status is Status.EXTERNAL for sample in self.samples)
        if on_note and external_count:
            on_note(f"{external_count} files from other tools are taken as complete.")
        if on_note and self.unfinished_count:
            on_note(
                f"{self.unfinished_count} images are left out as unfinished. "
                "Files from other tools that have only rectangles need --assume-finished."
            )


def raise_failure(error: FileError) -> None:
    raise error


def load_samples(directories: Iterable[Path], *, assume_finished: bool = False) -> SampleSet:
    """Read the annotations of the finished images in `directories`."""
    samples, failures, unfinished_count = [], [], 0
    # Per record, the project's answer to whether other tools' files are complete.
    declarations: dict[ImageRecord, bool | None] = {}
    for directory in directories:
        declarations |= dict.fromkeys(find_image_records(directory), read_project(directory).external_files_complete)
    for record, is_declared_complete in declarations.items():
        try:
            sample = Sample.read_record(record) if record.annotation_path.exists() else None
        except FileError as error:
            failures.append(error)
            continue
        if sample is not None and _is_finished(sample.annotation, assume_finished or is_declared_complete):
            samples.append(sample)
        else:
            unfinished_count += 1
    return SampleSet(samples, unfinished_count, failures)


def _is_finished(annotation: Annotation, is_declared_complete: bool | None) -> bool:
    if annotation.status is Status.EXTERNAL and is_declared_complete is not None:
        return is_declared_complete
    return annotation.is_ground_truth()


def group_samples(samples: Iterable[Sample]) -> dict[Path, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.group].append(sample)
    return dict(groups)


def interleave_groups(samples: Iterable[Sample], seed: int) -> list[Sample]:
    """Return the samples in a random order that takes the directories in turn, so that any prefix covers them all."""
    rng = np.random.default_rng(seed)
    groups = [[group[index] for index in rng.permutation(len(group))] for group in group_samples(samples).values()]
    return [sample for row in zip_longest(*groups) for sample in row if sample is not None]


def split_samples(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Return training and validation samples.

    Validation takes each directory's last images by name, because neighbors are often tiles of one photograph.
    """
    training, validation = [], []
    for group in group_samples(samples).values():
        training_count = max(len(group) - max(round(len(group) * _VALIDATION_FRACTION), 1), 1)
        training += group[:training_count]
        validation += group[training_count:]
    return training, validation
