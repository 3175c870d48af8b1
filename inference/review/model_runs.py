"""Checks and comparisons that run the model. Each generator yields one value per image, so it can be a worker job."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from ...annotation.dataset import ImageRecord
from ...annotation.errors import ExemplarError, FileError
from ...annotation.index import ImageSummary
from ...annotation.model import Annotation
from ...annotation.proposal import Proposal
from ..exemplar_selection import select_exemplar_boxes
from ..pipeline import Pipeline
from .comparison import Comparison, SkippedImage, compare_with_proposal
from .findings import Finding
from .proposal_checks import check_against_proposal


@dataclass(frozen=True)
class ModelCheck:
    record: ImageRecord
    findings: list[Finding]


def _propose_objects(pipeline: Pipeline, record: ImageRecord) -> tuple[Annotation, Proposal | None]:
    """Return the network's own output, to which the checks' weights are fitted. It never sees the image's points."""
    annotation = record.read_annotation()
    boxes = select_exemplar_boxes(annotation)
    if len(boxes) and len(boxes.label_names) == len(annotation.counts):
        return annotation, pipeline.propose(record, replace(annotation, objects=boxes))
    result = pipeline.count(record, annotation, include_finished=True)  # It takes exemplars from other images.
    return result.annotation, result.original


def _map_proposals[T](
    pipeline: Pipeline, summaries: Iterable[ImageSummary], function: Callable[[ImageRecord, Annotation, Proposal], T]
) -> Iterator[T | SkippedImage | FileError]:
    for summary in summaries:
        record = summary.record
        if not summary.completeness.is_complete:
            yield SkippedImage(record, summary.completeness.reason)
            continue
        try:
            annotation, proposal = _propose_objects(pipeline, record)
        except ExemplarError as error:
            yield FileError(record.annotation_path, str(error))
        except FileError as error:
            yield error
        else:
            yield (
                SkippedImage(record, "it has no exemplars")
                if proposal is None
                else function(record, annotation, proposal)
            )


def check_with_model(
    pipeline: Pipeline, summaries: Iterable[ImageSummary]
) -> Iterator[ModelCheck | SkippedImage | FileError]:
    def check_proposal(record: ImageRecord, annotation: Annotation, proposal: Proposal) -> ModelCheck:
        return ModelCheck(record, check_against_proposal(record, annotation, proposal))

    return _map_proposals(pipeline, summaries, check_proposal)


def compare_with_model(
    pipeline: Pipeline, summaries: Iterable[ImageSummary], ignore_labels: bool = False
) -> Iterator[Comparison | SkippedImage | FileError]:
    return _map_proposals(pipeline, summaries, partial(compare_with_proposal, ignore_labels=ignore_labels))
