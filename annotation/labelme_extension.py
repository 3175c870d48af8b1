"""The `maskcount` key of a LabelMe file: everything that must not be a shape."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from .limits import MAX_COORDINATE
from .model import Annotation, Comment, Status, StatusEvent
from .objects import BoolArray, FloatArray, Objects, Origin
from .regions import Region

EXTENSION_KEY = "maskcount"
FORMAT_VERSION = 1


def encode_extension(annotation: Annotation) -> dict[str, Any]:
    objects, rejected = annotation.objects, annotation.rejected
    return {
        **annotation.source.get(EXTENSION_KEY, {}),
        "version": FORMAT_VERSION,
        "status": Status.DRAFT if annotation.status is Status.NEW else annotation.status,
        "finished_labels": list(annotation.finished_labels),
        "events": [asdict(event) for event in annotation.events],
        "comments": [asdict(comment) for comment in annotation.comments],
        "editing_seconds": annotation.editing_seconds,
        "regions": [asdict(region) for region in annotation.regions],
        "checked_cells": annotation.checked_cells,
        # Shapes are identified by position, because labelme's Duplicate command would copy an id.
        "model_positions": objects.centers[objects.origins == Origin.MODEL].tolist(),
        "rejected": [
            {"label": label, "points": [box[:2], box[2:]] if is_box else [box[:2]]}
            for label, box, is_box in zip(rejected.labels, rejected.boxes.tolist(), rejected.is_box, strict=True)
        ],
    }


def decode_extension(extension: Any, annotation: Annotation) -> Annotation:
    """Return `annotation` with the fields stored in `extension`. Raises ValueError if they are malformed."""
    version = extension.get("version") if isinstance(extension, dict) else None
    if version != FORMAT_VERSION:
        raise ValueError(f"`{EXTENSION_KEY}.version` is {version!r:.40}, not {FORMAT_VERSION}; update MaskCount")
    try:
        return _decode_fields(extension, annotation)
    except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"malformed `{EXTENSION_KEY}` key: {type(error).__name__}: {error}") from error


def _decode_fields(extension: dict[str, Any], annotation: Annotation) -> Annotation:
    model_positions = np.array(extension.get("model_positions", []), np.float64).reshape(-1, 2)
    origins = _mask_listed_positions(annotation.objects.centers, model_positions)
    rejected = extension.get("rejected", [])
    rejected_boxes = [(*_decode_point(shape["points"][0]), *_decode_point(shape["points"][-1])) for shape in rejected]
    status = Status(extension["status"])
    return replace(
        annotation,
        objects=replace(annotation.objects, origins=origins.astype(np.uint8)),
        rejected=replace(
            Objects.from_boxes(rejected_boxes, [str(shape["label"]) for shape in rejected]),
            is_box=np.array([len(shape["points"]) == 2 for shape in rejected], bool),
        ),
        regions=tuple(_decode_region(region) for region in extension.get("regions", [])),
        checked_cells=tuple(
            (*_decode_point(cell[:2]), *_decode_point(cell[2:])) for cell in extension.get("checked_cells", [])
        ),
        status=Status.DRAFT if status is Status.NEW else status,
        finished_labels=tuple(map(str, extension.get("finished_labels", []))),
        events=tuple(
            StatusEvent(
                Status(event["status"]), *(str(event[key]) for key in ("author", "time", "reason", "shapes_hash"))
            )
            for event in extension.get("events", [])
        ),
        comments=tuple(
            Comment(
                _decode_point(comment["position"]),
                str(comment["text"]),
                str(comment["author"]),
                str(comment["time"]),
                bool(comment["is_resolved"]),
            )
            for comment in extension.get("comments", [])
        ),
        editing_seconds=_decode_duration(extension.get("editing_seconds", 0)),
    )


def _mask_listed_positions(positions: FloatArray, listed_positions: FloatArray) -> BoolArray:
    """Return which of the (N, 2) `positions` are rows of the (M, 2) `listed_positions`."""
    listed = set(listed_positions.view(np.complex128).ravel().tolist())
    keys = np.ascontiguousarray(positions, np.float64).view(np.complex128).ravel().tolist()
    return np.fromiter(map(listed.__contains__, keys), bool, len(keys))


def _decode_duration(value: Any) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"`editing_seconds` is {value!r}")
    return float(value)


def _decode_region(region: dict[str, Any]) -> Region:
    vertices = tuple(map(_decode_point, region["vertices"]))
    if len(vertices) < 3:
        raise ValueError(f"region {region['name']!r} has {len(vertices)} vertices; expected at least 3")
    return Region(str(region["name"]), vertices, bool(region["is_excluded"]))


def _decode_point(point: Any) -> tuple[float, float]:
    x, y = map(float, point)
    if not (abs(x) <= MAX_COORDINATE and abs(y) <= MAX_COORDINATE):
        raise ValueError(f"coordinate {point!r} is out of range")
    return x, y
