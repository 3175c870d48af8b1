"""From the result of one image to what a survey keeps of it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...annotation.matching import match_points
from ...annotation.model import Annotation, Status
from ...annotation.objects import Box, FloatArray, Objects, Origin
from ...annotation.project import Project
from ...annotation.regions import mask_included_points, mask_points_in_boxes
from ..questions import rank_questions
from ..result import ImageResult
from ..uncertainty import CountEstimate
from .areas import Areas, measure_open_share
from .model import LabelMeasurement, Measurement


def measure_result(result: ImageResult, project: Project) -> Measurement:
    """Without a proposal, the annotation must be complete or written by `maskcount count`. Raises FileError."""
    annotation, counted = result.annotation, result.counted_annotation
    is_complete = project.is_complete(annotation) and result.proposal is None
    labels = [*result.labels, *(() if result.held_out is None else result.held_out.labels)]
    if is_complete:
        counted, labels = annotation, [label for label in labels if project.is_label_complete(annotation, label)]
    objects = counted.counted_objects
    model_objects = _select_model_objects(result)
    counts, label_cells = {}, []
    for label in dict.fromkeys(labels):
        points = objects.centers[objects.labels == label]
        is_checked = project.is_label_complete(annotation, label)
        cells: list[Box] = [(0, 0, *annotation.image_size)] if is_checked else _list_checked_cells(annotation, label)
        model_points = None if model_objects is None else model_objects.centers[model_objects.labels == label]
        if result.held_out is not None and label not in result.held_out.labels:
            model_points = None
        side = result.get_object_side(label)
        areas = _measure_areas(annotation, cells, points, model_points, side)
        estimate = CountEstimate(len(points), len(points), len(points))
        if areas.open_share:
            estimate = result.estimate_count(label)
            estimate = replace(estimate, low=max(estimate.low, areas.hand_count))
        if result.proposal is not None:
            areas = replace(areas, confirmed_count=annotation.counts.get(label, 0))
        counts[label] = LabelMeasurement(estimate, points, counted.measure_sizes(label), side, areas)
        if not is_checked:
            label_cells.append(cells)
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
