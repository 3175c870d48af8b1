"""The `maskcount` key of a LabelMe file: everything that must not be a shape.

Shapes are identified by position, because labelme's Duplicate command would copy an id.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, get_type_hints

import numpy as np

from .labelme_shapes import OUTLINE_LABELS_KEY
from .limits import MAX_COORDINATE
from .matching import match_points
from .model import EXTENSION_KEY, Annotation, Status
from .objects import DEFAULT_LABEL, BoolArray, ExtentOrigin, FloatArray, IntArray, Objects, Origin, Point
from .serialization import decode_value, encode_value

FORMAT_VERSION = 1
EXTENTS_KEY = "extents"
_GENERATED_BOXES_KEY = "generated_boxes"
# The fields of Annotation that are stored under their own names.
_FIELD_NAMES = (
    "status",
    "finished_labels",
    "events",
    "comments",
    "editing_seconds",
    "regions",
    "checked_cells",
    "squares",
    "answers",
    "scale_line",
    "is_imported_complete",
)
_FIELD_TYPES = get_type_hints(Annotation)


@dataclass(frozen=True)
class _RejectedShape:
    label: str
    points: tuple[Point, ...]

    def __post_init__(self) -> None:
        if len(self.points) not in (1, 2):
            raise ValueError(f"`points` has {len(self.points)} vertices; expected 1 or 2")


def encode_extension(annotation: Annotation) -> dict[str, Any]:
    objects, rejected = annotation.objects, annotation.rejected
    has_size = ~objects.is_box & ~objects.is_outline & objects.sizes.all(axis=1)
    return {
        **annotation.source.get(EXTENSION_KEY, {}),
        "version": FORMAT_VERSION,
        **{name: encode_value(getattr(annotation, name)) for name in _FIELD_NAMES},
        "status": Status.DRAFT if annotation.status is Status.NEW else annotation.status,
        "model_positions": objects.centers[objects.origins == Origin.MODEL].tolist(),
        "rejected": [
            {"label": label, "points": [box[:2], box[2:]] if is_box else [box[:2]]}
            for label, box, is_box in zip(rejected.labels, rejected.boxes.tolist(), rejected.is_box, strict=True)
        ],
        EXTENTS_KEY: _group_by_extent_origin(objects, has_size, np.hstack([objects.centers, objects.sizes])),
        _GENERATED_BOXES_KEY: _group_by_extent_origin(objects, objects.is_box & ~objects.is_drawn_box, objects.boxes),
        OUTLINE_LABELS_KEY: list(dict.fromkeys(objects.labels[objects.is_outline].tolist())),
    }


def decode_extension(extension: Any, annotation: Annotation) -> Annotation:
    """Return `annotation` with the fields stored in `extension`. Raises ValueError if they are malformed."""
    if isinstance(extension, dict) and "status" not in extension:  # As a script writes it to answer questions.
        status = Status.DRAFT if "rejected" in extension else annotation.status
        extension = {"version": FORMAT_VERSION, "status": status, **extension}
    version = extension.get("version") if isinstance(extension, dict) else None
    if version != FORMAT_VERSION:
        raise ValueError(f"`{EXTENSION_KEY}.version` is {version!r:.40}, not {FORMAT_VERSION}; update MaskCount")

    def decode_key(key: str, value_type: Any, default: Any = None) -> Any:
        return decode_value(value_type, extension.get(key, default), f"{EXTENSION_KEY}.{key}")

    names = [name for name in _FIELD_NAMES if name in extension]
    annotation = replace(annotation, **{name: decode_key(name, _FIELD_TYPES[name]) for name in names})
    decode_key(OUTLINE_LABELS_KEY, list[str], [])
    shapes = decode_key("rejected", list[_RejectedShape], [])
    boxes = _decode_rows([(*shape.points[0], *shape.points[-1]) for shape in shapes], 4, "rejected")
    rejected = Objects.from_boxes(boxes, [shape.label for shape in shapes])
    is_point = np.array([len(shape.points) == 1 for shape in shapes], bool)
    _check_geometry(annotation)
    model_positions = _decode_rows(extension.get("model_positions", []), 2, "model_positions")
    objects = _decode_provenance(
        annotation.objects,
        model_positions,
        decode_key(EXTENTS_KEY, dict[str, Any], {}),
        decode_key(_GENERATED_BOXES_KEY, dict[str, Any] | None),
    )
    rejected = rejected.assign(is_point, is_box=False, extent_origins=ExtentOrigin.ASSUMED)
    status = Status.DRAFT if annotation.status is Status.NEW else annotation.status
    return _reject_deleted_points(
        replace(annotation, objects=objects, rejected=rejected, status=status), model_positions
    )


def _reject_deleted_points(annotation: Annotation, model_positions: FloatArray) -> Annotation:
    """Reject each of the model's (N, 2) points that another tool has deleted, or the next count would restore it."""
    objects = annotation.objects
    if annotation.status is Status.EXTERNAL or (objects.origins == Origin.MODEL).sum() >= len(model_positions):
        return annotation
    label = next(iter(annotation.counts), DEFAULT_LABEL)
    vacated = model_positions[_find_rows(model_positions, objects.centers) < 0]
    # A point that was moved by less than half an object side is still on its object.
    user_centers = objects.centers[objects.origins == Origin.USER]
    moved_rows = match_points(vacated, user_centers, annotation.get_object_side(label) / 2)[0]
    deleted = Objects.from_points(np.delete(vacated, moved_rows, axis=0), label)
    return replace(annotation, rejected=annotation.rejected.append(deleted))


def _group_by_extent_origin(objects: Objects, is_included: BoolArray, rows: FloatArray) -> dict[str, list[list[float]]]:
    groups = {origin.name.lower(): rows[is_included & (objects.extent_origins == origin)] for origin in ExtentOrigin}
    return {name: group.tolist() for name, group in groups.items() if len(group)}


def _decode_provenance(
    objects: Objects, model_positions: FloatArray, extents: dict[str, Any], generated_boxes: dict[str, Any] | None
) -> Objects:
    is_from_model = _find_rows(objects.centers, model_positions) >= 0
    objects = objects.assign(is_from_model, origins=Origin.MODEL)
    if generated_boxes is None:  # MaskCount 0.1 marked its generated squares only as model positions.
        objects = objects.assign(is_from_model, extent_origins=ExtentOrigin.ASSUMED)
    for origin in ExtentOrigin:
        name = origin.name.lower()
        if name in extents:
            listed = _decode_rows(extents[name], 4, f"{EXTENTS_KEY}.{name}")
            indices = _find_rows(objects.centers, listed[:, :2])
            is_listed = (indices >= 0) & ~objects.is_box
            objects = objects.assign(is_listed, sizes=np.abs(listed[indices[is_listed], 2:]), extent_origins=origin)
        if generated_boxes and name in generated_boxes:
            listed = _decode_rows(generated_boxes[name], 4, f"{_GENERATED_BOXES_KEY}.{name}")
            rows = np.flatnonzero(objects.is_box)
            objects = objects.assign(rows[_find_rows(objects.boxes[rows], listed) >= 0], extent_origins=origin)
    return objects


def _find_rows(rows: FloatArray, listed_rows: FloatArray) -> IntArray:
    """Return, for each of the (N, K) `rows`, the index of an equal one in the (M, K) `listed_rows`, or -1.

    Of listed rows that share their first two columns, only the first can be found.
    """
    if not len(listed_rows):
        return np.full(len(rows), -1)
    keys, listed_keys = (array[:, 0] + 1j * array[:, 1] for array in (rows, listed_rows))
    order = np.argsort(listed_keys, kind="stable")
    indices: IntArray = order[np.searchsorted(listed_keys[order], keys).clip(max=len(order) - 1)]
    indices[(listed_rows.take(indices, axis=0) != rows).any(axis=1)] = -1
    return indices


def _decode_rows(values: Any, column_count: int, key: str) -> FloatArray:
    try:
        rows = np.array(values, np.float64).reshape(len(values), column_count)
        if (np.abs(rows) <= 2 * MAX_COORDINATE).all():
            return rows
    except (OverflowError, TypeError, ValueError):
        pass
    raise ValueError(f"`{EXTENSION_KEY}.{key}` is {values!r:.80}; expected rows of {column_count} coordinates")


def _check_geometry(annotation: Annotation) -> None:
    for region in annotation.regions:
        if len(_decode_rows(region.vertices, 2, "regions")) < 3:
            raise ValueError(f"region {region.name!r} has {len(region.vertices)} vertices; expected at least 3")
    _decode_rows(annotation.checked_cells, 4, "checked_cells")
    _decode_rows([square.box for square in annotation.squares], 4, "squares")
    _decode_rows([comment.position for comment in annotation.comments], 2, "comments")
    if annotation.editing_seconds < 0:
        raise ValueError(f"`{EXTENSION_KEY}.editing_seconds` is {annotation.editing_seconds}; expected at least 0")
