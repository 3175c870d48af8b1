"""Annotated images as training samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ..annotation.dataset import ImageRecord
from ..annotation.errors import FileError
from ..annotation.images import Pixels
from ..annotation.labels import LabelSet
from ..annotation.matching import estimate_object_side
from ..annotation.model import Annotation, Status
from ..annotation.objects import BoolArray, ExtentOrigin, FloatArray, Objects, make_boxes
from ..annotation.project import HINTS_MESSAGE, Completeness
from ..annotation.regions import rasterize_regions
from ..annotation.sequences import group_items, interleave_items
from ..inference.migration import open_directory

_VALIDATION_FRACTION = 0.08


def _mask_usable_boxes(objects: Objects) -> BoolArray:
    has_box = objects.is_box | (objects.extent_origins == ExtentOrigin.DRAWN)
    return np.asarray(has_box & (objects.extent_sizes.min(axis=1) >= 2))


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
        """Return whether every object of `label` is annotated."""
        return self.annotation.covers_label(label)

    def read_pixels(self) -> Pixels:
        """Return the image with the areas that the regions leave out in black, since they are not annotated."""
        pixels = self.record.read_pixels(self.annotation)
        if self.annotation.regions:
            pixels = pixels * rasterize_regions(self.annotation.regions, self.annotation.image_size)[..., None]
        return pixels

    def get_boxes(self, label: str | None) -> tuple[FloatArray, BoolArray]:
        """Return a box (N, 4) per object of `label`, and which can serve as exemplars."""
        objects = self.annotation.counted_objects
        objects = objects[objects.labels == label]
        is_drawn = _mask_usable_boxes(objects)
        sizes = objects.extent_sizes.copy()
        if (is_unknown := sizes.min(axis=1) < 2).any():
            sizes[is_unknown] = estimate_object_side(objects, self.annotation.image_size)
        return np.where(
            (is_drawn & objects.is_box)[:, None], objects.boxes, make_boxes(objects.centers, sizes)
        ), is_drawn


@dataclass(frozen=True)
class SampleSet:
    samples: list[Sample]
    unfinished_count: int
    """Images that were left out because they are not finished."""
    failures: list[FileError]
    hint_paths: Sequence[Path] = ()
    """The annotation files among those left out that may hold only hints."""

    def report_selection(self, on_note: Callable[[str], None] | None, on_failure: Callable[[FileError], None]) -> None:
        """Pass on the assumptions made and the images left out."""
        for failure in self.failures:
            on_failure(failure)
        external_count = sum(sample.annotation.status is Status.EXTERNAL for sample in self.samples)
        if on_note and external_count:
            on_note(f"{external_count} files from other tools are taken as complete.")
        if on_note and self.unfinished_count:
            on_note(f"{self.unfinished_count} images are left out as unfinished.")
            for path in self.hint_paths:
                on_note(f"{path}: {HINTS_MESSAGE}")


def raise_failure(error: FileError) -> None:
    raise error


def load_samples(directories: Iterable[Path], *, assume_finished: bool = False) -> SampleSet:
    """Read the annotations of the complete images in `directories`, with one spelling per label."""
    indices = [open_directory(directory, assume_finished=assume_finished) for directory in directories]
    labels = LabelSet(label for index in indices for label in index.labels)
    summaries = {record: summary for index in indices for record, summary in index.summaries.items()}
    failures = list({record: error for index in indices for record, error in index.failures.items()}.values())
    complete_records = [record for record, summary in summaries.items() if summary.completeness.is_complete]
    samples = []
    for record in complete_records:
        try:
            samples.append(Sample(record, labels.respell(Sample.read_record(record).annotation)))
        except FileError as error:
            failures.append(error)
    hint_paths = [
        record.annotation_path for record, item in summaries.items() if item.completeness is Completeness.HINTS
    ]
    return SampleSet(samples, len(summaries) - len(complete_records), failures, hint_paths)


def group_samples(samples: Iterable[Sample]) -> dict[Path, list[Sample]]:
    return group_items(samples, lambda sample: sample.group)


def interleave_groups(samples: Iterable[Sample], seed: int) -> list[Sample]:
    """Return the samples in a random order that takes the directories in turn, so that any prefix covers them all."""
    rng = np.random.default_rng(seed)
    groups = [[group[index] for index in rng.permutation(len(group))] for group in group_samples(samples).values()]
    return list(interleave_items(groups))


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
