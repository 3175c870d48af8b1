"""What a survey knows of a directory without the model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...annotation.concurrency import ProgressCallback, track_progress
from ...annotation.dataset import ImageRecord
from ...annotation.errors import FileError
from ...annotation.index import DirectoryIndex, ImageSummary
from ...annotation.labels import LabelSet
from ...annotation.metadata import CaptureMetadata
from ...annotation.model import Status
from ...annotation.project import Project
from ..result import ImageResult
from .measuring import measure_result
from .model import Measurement


@dataclass(frozen=True, eq=False)
class Inventory:
    """A snapshot of a directory's index."""

    directory: Path
    project: Project
    assume_finished: bool
    labels: LabelSet
    names: Mapping[ImageRecord, str]
    """Of all images, in natural order."""
    summaries: Mapping[ImageRecord, ImageSummary]
    failures: Mapping[ImageRecord, FileError]
    captures: Mapping[ImageRecord, CaptureMetadata]
    originals: Mapping[ImageRecord, ImageRecord]
    """Duplicate -> the image that it repeats."""
    measurements: Mapping[ImageRecord, Measurement]
    """Of the images whose files hold their counts."""


def has_stored_count(summary: ImageSummary) -> bool:
    """A complete annotation is its own count, and so is a file that `maskcount count` wrote."""
    return summary.completeness.is_complete or summary.status is Status.UNREVIEWED


def read_stored_result(index: DirectoryIndex, record: ImageRecord) -> ImageResult:
    return ImageResult(record, index.read_annotation(record))


def read_inventory(
    index: DirectoryIndex, previous: Inventory | None = None, on_progress: ProgressCallback | None = None
) -> Inventory:
    """`index` must be refreshed. Annotation files that are unchanged since `previous` are not read again."""
    pictures = index.load_pictures(on_progress=on_progress)
    originals = index.find_duplicates(on_progress)
    summaries, failures = index.summaries, dict(index.failures)
    if previous and previous.project.scale_line != index.project.scale_line:
        previous = None
    measurements = {}
    stored = [summary for summary in summaries.values() if has_stored_count(summary)]
    for summary in track_progress(stored, len(stored), on_progress):
        record = summary.record
        try:
            if previous and previous.summaries.get(record) == summary and record in previous.measurements:
                measurements[record] = previous.measurements[record]
            else:
                measurements[record] = measure_result(read_stored_result(index, record), index.get_project(record))
        except FileError as error:
            failures[record] = error
    return Inventory(
        directory=index.directory,
        project=index.project,
        assume_finished=index.assume_finished,
        labels=index.labels,
        names={record: index.get_name(record) for record in index.records if record in summaries or record in failures},
        summaries=summaries,
        failures=failures,
        captures={record: picture.capture for record, picture in pictures.items()},
        originals=originals,
        measurements=measurements,
    )
