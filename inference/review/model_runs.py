"""Checks and comparisons that run the model. Each generator yields one value per image, so it can be a worker job."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...annotation.dataset import ImageRecord
from ...annotation.errors import ExemplarError, FileError
from ...annotation.index import ImageSummary
from ..pipeline import Pipeline
from ..result import ImageResult
from .comparison import Comparison, SkippedImage, compare_with_proposal
from .findings import Finding
from .proposal_checks import check_against_proposal


@dataclass(frozen=True)
class ModelCheck:
    record: ImageRecord
    findings: list[Finding]


def _count_complete_images(
    pipeline: Pipeline, summaries: Iterable[ImageSummary]
) -> Iterator[ImageResult | SkippedImage | FileError]:
    for summary in summaries:
        if not summary.completeness.is_complete:
            yield SkippedImage(summary.record, summary.completeness.reason)
            continue
        try:
            result = pipeline.count(summary.record, include_finished=True)
            yield SkippedImage(summary.record, "it has no exemplars") if result.original is None else result
        except ExemplarError as error:
            yield FileError(summary.record.annotation_path, str(error))
        except FileError as error:
            yield error


def check_with_model(
    pipeline: Pipeline, summaries: Iterable[ImageSummary]
) -> Iterator[ModelCheck | SkippedImage | FileError]:
    """The model sees an image's exemplar boxes and what the other images teach, but not the points under test."""
    for result in _count_complete_images(pipeline, summaries):
        if isinstance(result, ImageResult):
            assert result.record and result.held_out is not None
            yield ModelCheck(result.record, check_against_proposal(result.record, result.annotation, result.held_out))
        else:
            yield result


def compare_with_model(
    pipeline: Pipeline, summaries: Iterable[ImageSummary], ignore_labels: bool = False
) -> Iterator[Comparison | SkippedImage | FileError]:
    for result in _count_complete_images(pipeline, summaries):
        if isinstance(result, ImageResult):
            assert result.record and result.original is not None
            yield compare_with_proposal(result.record, result.annotation, result.original, ignore_labels=ignore_labels)
        else:
            yield result
