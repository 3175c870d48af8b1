"""Runs the counting pipeline for a survey, in the window, in its worker process and on the command line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...annotation.content_cache import ContentCache
from ...annotation.dataset import ImageRecord
from ...annotation.errors import FileError
from ...annotation.exemplars import Exemplar
from ...annotation.labels import LabelSet
from ...annotation.model import Annotation, compute_json_hash
from ..pipeline import MissingExemplarsError, Pipeline
from .groups import interleave_groups
from .measuring import measure_result
from .model import ImageEntry, ImageState, Measurement
from .snapshot import SurveySnapshot

MAX_COMPARED_IMAGE_COUNT = 100
"""The model counts at most this many complete images, only to be compared with them."""
_WRITE_BATCH_SIZE = 64


@dataclass(frozen=True)
class CountRequest:
    record: ImageRecord
    content_key: str
    ignores_objects: bool = False
    """Count the image as if nobody had annotated it."""


@dataclass(frozen=True)
class CountOutcome:
    request: CountRequest
    pipeline_key: str
    value: Measurement | FileError
    exemplars: Sequence[Exemplar] = ()
    """The directory's exemplars, in only the first outcome that used any."""


def plan_counts(survey: SurveySnapshot, seed: int = 0, requested_labels: Sequence[str] = ()) -> list[CountRequest]:
    """Return the images that the pipeline has to count, in counting order. `survey` must have no counts of the model.

    Complete images follow the others, because the model's errors in them correct those. To be typical they are counted
    as most of the others are: with their own boxes, or without. `requested_labels` are those of the pipeline.
    """
    inventory = survey.inventory

    def is_pending(entry: ImageEntry) -> bool:
        if entry.state is ImageState.CHECKED:
            finished_labels = LabelSet(inventory.summaries[entry.record].counts or requested_labels)
            return not all(label in finished_labels for label in requested_labels)
        return not (entry.state.is_left_out or entry.state.is_complete)

    pending = interleave_groups(filter(is_pending, survey.entries), seed)
    complete = [entry for entry in survey.entries if entry.state.is_complete and not is_pending(entry)]
    complete.sort(key=lambda entry: entry.digest)
    lack_boxes = 2 * sum(not inventory.summaries[entry.record].exemplar_counts for entry in pending) > len(pending)
    return [
        CountRequest(entry.record, inventory.summaries[entry.record].content_key, lack_boxes and not is_pending(entry))
        for entry in (pending + complete[:MAX_COMPARED_IMAGE_COUNT] if pending else ())
    ]


def run_counts(pipeline: Pipeline, requests: Sequence[CountRequest]) -> Iterator[CountOutcome]:
    """Yield an outcome per request, those with a cached measurement first, whose proposals need not be read."""
    keys = {}
    for request in requests:
        project = pipeline.get_project(request.record)
        project_state = repr([project.external_files_complete, project.scale_line, project.size_ranges])
        pipeline_state = pipeline.key, pipeline.keeps_stored_counts
        keys[request] = compute_json_hash([pipeline_state, request.content_key, request.ignores_objects, project_state])
    measurement_cache = ContentCache("measurements-3", Measurement)
    cached = measurement_cache.read(keys.values())
    # The first image is always counted, since its result names the exemplars.
    cached_requests = dict.fromkeys(request for request in requests[1:] if keys[request] in cached)
    for request in cached_requests:
        yield CountOutcome(request, pipeline.key, cached[keys[request]])
    unwritten: dict[str, Measurement] = {}
    try:
        for outcome in _count_images(pipeline, [item for item in requests if item not in cached_requests]):
            if isinstance(outcome.value, Measurement):
                unwritten[keys[outcome.request]] = outcome.value
            if len(unwritten) >= _WRITE_BATCH_SIZE:
                measurement_cache.write(unwritten)
                unwritten.clear()
            yield outcome
    finally:
        measurement_cache.write(unwritten)


def _count_images(pipeline: Pipeline, requests: Sequence[CountRequest]) -> Iterator[CountOutcome]:
    annotations: dict[ImageRecord, Annotation] = {}
    blank_records = {request.record for request in requests if request.ignores_objects}

    def read_annotation(record: ImageRecord) -> Annotation:
        annotation = record.read_annotation()
        if record not in blank_records or pipeline.is_count_stored(record, annotation):
            return annotation
        annotations[record] = annotation
        return replace(Annotation(annotation.image_size), regions=annotation.regions, scale_line=annotation.scale_line)

    records, has_exemplars = [request.record for request in requests], False
    results = pipeline.count_all(records, include_finished=True, read_annotation=read_annotation)
    for request, result in zip(requests, results, strict=True):
        if isinstance(result, FileError):
            yield CountOutcome(request, pipeline.key, result)
            continue
        if request.record in annotations:
            annotation = LabelSet(result.labels).respell(annotations.pop(request.record))
            result = replace(result, annotation=annotation, is_complete=True)
        exemplars = [] if has_exemplars else [choice.exemplar for choice in result.exemplars]
        has_exemplars |= bool(exemplars)
        yield CountOutcome(
            request, pipeline.key, measure_result(result, pipeline.get_project(request.record)), exemplars
        )


def add_counts(survey: SurveySnapshot, outcomes: Iterable[CountOutcome]) -> SurveySnapshot:
    """An image for which nothing says what to count stays pending."""
    known = [outcome for outcome in outcomes if not isinstance(outcome.value, MissingExemplarsError)]
    return replace(
        survey,
        measurements={outcome.request.record: outcome.value for outcome in known},
        exemplars=next((outcome.exemplars for outcome in reversed(known) if outcome.exemplars), ()),
    )
