"""From the result of one image to what a survey keeps of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...annotation.errors import FileError
from ...annotation.matching import match_points
from ...annotation.model import EXTENSION_KEY, Annotation, Status
from ...annotation.objects import Box, ExtentOrigin, FloatArray, Objects, Origin
from ...annotation.project import Project
from ...annotation.regions import mask_included_points, mask_points_in_boxes
from ...annotation.serialization import decode_value
from ..questions import rank_questions
from ..result import ImageResult
from ..uncertainty import CountEstimate
from .areas import Areas, measure_open_share
from .model import LabelCount, Measurement


@dataclass(frozen=True)
class _StoredEstimate(CountEstimate):
    """An entry of `maskcount.estimates`, which `maskcount count` writes."""

    object_side: float | None = None

    def __post_init__(self) -> None:
        if min(self.count, self.low, self.high, self.variance, self.bias_deviation, self.object_side or 0) < 0:
            raise ValueError("a value is negative")


def measure_result(result: ImageResult, project: Project) -> Measurement:
    """Without a proposal, the annotation must be complete or written by `maskcount count`. Raises FileError."""
    annotation, counted = result.annotation, result.counted_annotation
    is_complete = project.is_complete(annotation)
    stored = _read_stored_estimates(result)
    labels = [*result.labels, *stored, *(() if result.held_out is None else result.held_out.labels)]
    if is_complete:
        counted, labels = annotation, [label for label in labels if project.is_label_complete(annotation, label)]
    objects, sides = counted.counted_objects, counted.extent_sides[counted.is_counted]
    model_objects = _select_model_objects(result)
    counts, label_cells = {}, []
    for label in dict.fromkeys(labels):
        has_label = objects.labels == label
        points = objects.centers[has_label]
        cells: list[Box] = [(0, 0, *annotation.image_size)] if is_complete else _list_checked_cells(annotation, label)
        model_points = None if model_objects is None else model_objects.centers[model_objects.labels == label]
        if result.held_out is not None and label not in result.held_out.labels:
            model_points = None
        estimate = CountEstimate(len(points), len(points), len(points))
        side = counted.get_object_side(label)
        if result.held_out is not None:
            side = result.held_out.get_object_side(label)
        elif label in stored:
            side = stored[label].object_side or side
        areas = _measure_areas(annotation, cells, points, model_points, side)
        if label in stored:
            estimate = _shift_estimate(stored[label], len(points), areas) if areas.open_share else estimate
        elif result.proposal is not None and not is_complete:
            estimate = result.estimate_count(label) if areas.open_share else estimate
            areas = replace(areas, confirmed_count=annotation.counts.get(label, 0))
        is_measured = has_label & (objects.extent_origins != ExtentOrigin.ASSUMED)
        counts[label] = LabelCount(estimate, points, sides[is_measured], side, areas)
        label_cells.append([] if is_complete else cells)
    shared_cells = set.intersection(*map(set, label_cells)) if label_cells else set()
    return Measurement(
        counts=counts,
        checked_cells=tuple(sorted(shared_cells)),
        regions=annotation.regions,
        scale=project.get_scale(annotation),
        warning="" if is_complete else " ".join(result.warnings),
        doubt=0.0 if is_complete else _measure_doubt(result),
    )


def _list_checked_cells(annotation: Annotation, label: str) -> list[Box]:
    squares = (square.box for square in annotation.squares if not square.labels or label in square.labels)
    return [*annotation.checked_cells, *squares]


def _select_model_objects(result: ImageResult) -> Objects | None:
    """Return what the model counts without this image's corrections, or None if that is unknown."""
    annotation, held_out = result.annotation, result.held_out
    if held_out is not None:
        objects = held_out.select_objects(held_out.scores >= held_out.threshold)
    elif annotation.status is Status.UNREVIEWED:
        counted, rejected = annotation.counted_objects, annotation.rejected
        is_proposed = (counted.origins == Origin.MODEL) | counted.is_box
        objects = Objects.concatenate([counted[is_proposed], rejected[~rejected.is_box]])
    else:
        return None
    return objects[mask_included_points(objects.centers, annotation.regions)]


def _measure_areas(
    annotation: Annotation, cells: list[Box], points: FloatArray, model_points: FloatArray | None, object_side: float
) -> Areas:
    """`points` are the counted objects of one label, and `model_points` those of `_select_model_objects`."""
    size = annotation.image_size

    def select_checked(positions: FloatArray) -> FloatArray:
        # A point on or past the image's border belongs to the cell beside it.
        return positions[mask_points_in_boxes(positions.clip(0, np.subtract(size, 0.01)), cells)]

    if model_points is None:
        return Areas(confirmed_count=len(points))
    open_share = measure_open_share((0, 0, *size), size, cells, annotation.regions)
    included_share = measure_open_share((0, 0, *size), size, (), annotation.regions) if cells else open_share
    hand_points, checked_model_points = select_checked(points), select_checked(model_points)
    hand_count, model_count = len(hand_points), len(checked_model_points)
    matched_count = len(match_points(hand_points, checked_model_points, object_side)[0]) if cells else 0
    open_count = len(model_points) - model_count if open_share else 0
    return Areas(
        confirmed_count=hand_count,
        open_share=open_share,
        open_count=open_count,
        applied_correction=len(points) - hand_count - open_count,
        checked_share=max(included_share - open_share, 0),
        model_count=model_count,
        hand_count=hand_count,
        error_count=hand_count + model_count - 2 * matched_count,
    )


def _measure_doubt(result: ImageResult) -> float:
    proposal = result.proposal
    if proposal is None:
        return 0.0
    scores = proposal.scores[rank_questions(result.annotation, proposal, 1)]
    return float(np.minimum(scores, 1 - scores).max(initial=0))


def _read_stored_estimates(result: ImageResult) -> Mapping[str, _StoredEstimate]:
    annotation = result.annotation
    if annotation.status is not Status.UNREVIEWED or result.proposal is not None:
        return {}
    try:
        stored: Mapping[str, _StoredEstimate] = decode_value(
            Mapping[str, _StoredEstimate], annotation.get_extension("estimates", {}), f"{EXTENSION_KEY}.estimates"
        )
    except ValueError as error:
        assert result.record is not None
        raise FileError(result.record.annotation_path, str(error)) from error
    return stored


def _shift_estimate(stored: CountEstimate, count: int, areas: Areas) -> CountEstimate:
    """The interval follows the edits that were made to the shapes afterwards."""
    shift = count - stored.count
    low, high = max(stored.low + shift, areas.hand_count), max(stored.high + shift, count)
    return CountEstimate(count, low, high, stored.variance, stored.bias_deviation)
