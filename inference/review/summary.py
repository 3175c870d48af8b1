"""What the queue, the statistics and the dataset-wide checks need of each image, without its shapes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...annotation.dataset import ImageRecord
from ...annotation.errors import FileError
from ...annotation.model import Annotation, Status, StatusEvent
from ...annotation.project import Project
from .findings import Finding, get_dismissed_entries
from .image_checks import check_annotation
from .workflow import get_annotator, get_next_round, is_complete


@dataclass(frozen=True)
class ImageSummary:
    record: ImageRecord
    image_size: tuple[int, int]
    status: Status
    last_event: StatusEvent | None
    annotator: str
    next_round: int | None
    is_complete: bool
    counts: dict[str, int]
    box_pixel_ratio: float | None
    """The mean box area over the image area; None without boxes."""
    open_question_count: int
    """Unresolved comments plus unsure flags."""
    findings: tuple[Finding, ...]
    """The result of `check_annotation`."""
    dismissed_entries: list[Any]

    @property
    def total_count(self) -> int:
        return sum(self.counts.values())


def summarize_annotation(record: ImageRecord, annotation: Annotation, project: Project) -> ImageSummary:
    objects = annotation.objects
    box_areas = objects.sides[objects.is_box] ** 2
    return ImageSummary(
        record=record,
        image_size=annotation.image_size,
        status=annotation.status,
        last_event=annotation.events[-1] if annotation.events else None,
        annotator=get_annotator(annotation),
        next_round=get_next_round(annotation, project.review_round_count),
        is_complete=is_complete(annotation, project),
        counts=annotation.counts,
        box_pixel_ratio=float(box_areas.mean() / np.prod(annotation.image_size)) if len(box_areas) else None,
        open_question_count=int(objects.is_unsure.sum()) + sum(not item.is_resolved for item in annotation.comments),
        findings=tuple(check_annotation(record, annotation, project)),
        dismissed_entries=get_dismissed_entries(annotation),
    )


def summarize_images(records: Iterable[ImageRecord], project: Project) -> Iterator[ImageSummary | FileError]:
    """Yield one value per record, in order. No image is decoded."""
    for record in records:
        try:
            yield summarize_annotation(record, record.read_annotation(), project)
        except FileError as error:
            yield error
