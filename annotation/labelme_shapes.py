"""The `shapes` list of a LabelMe file: points, rectangles, and other tools' outlines of objects."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from .labelme_compatibility import (
    JsonObject,
    get_original_values,
    has_valid_vertices,
    repair_attributes,
    repair_other_shape,
    replace_values,
)
from .labels import LabelSet, get_label_key
from .limits import MAX_COORDINATE
from .model import Annotation
from .objects import BoolArray, ExtentOrigin, FloatArray, Objects, compute_box_centers

UNSURE_FLAG = "unsure"
OUTLINE_LABELS_KEY = "outline_labels"
_VERTEX_COUNTS = {"point": (1,), "rectangle": (2, 4)}
_MIN_OUTLINE_VERTEX_COUNTS = {
    "circle": 2,
    "ellipse": 2,
    "mask": 2,
    "polygon": 3,
    "oriented_rectangle": 4,
    "quadrilateral": 4,
    "rotation": 4,
}
# labelme lacks these types, so only the tool that drew them can open the file. It must get them back.
_FOREIGN_OUTLINE_TYPES = ("ellipse", "quadrilateral", "rotation")
_NEW_SHAPE: JsonObject = {"label": "", "points": [], "group_id": None, "description": "", "shape_type": "", "flags": {}}
# In the source of an outline, the further polygons of the same object. It is never written.
_PARTS_KEY = "maskcount_parts"
# Without other evidence, an outline that covers a larger share of the image marks an area.
_MAX_OBJECT_AREA_SHARE = 0.25


def split_shapes(shapes: Sequence[Any]) -> tuple[Objects, list[int]]:
    """Return the points and rectangles, and the indices of the other shapes. Raises ValueError."""
    sources, other_indices = [], []
    for index, shape in enumerate(shapes):
        if not isinstance(shape, dict):
            raise ValueError(f"shape {index} is {type(shape).__name__}; expected an object")
        vertices = shape.get("points")
        vertex_count = len(vertices) if isinstance(vertices, list) else 0
        shape_type = shape.get("shape_type")
        if not shape_type and vertex_count in (1, 2):
            shape_type = "point" if vertex_count == 1 else "rectangle"
        if shape_type != "point" and shape_type != "rectangle":
            other_indices.append(index)
        elif vertex_count not in _VERTEX_COUNTS[shape_type]:
            raise ValueError(f"shape {index} ({shape_type}) has invalid `points` {vertices!r:.80}")
        elif type(shape.get("label")) not in (str, int):
            raise ValueError(f"shape {index} has `label` {shape.get('label')!r:.80}; expected text")
        else:
            sources.append(shape)
    geometry = _decode_geometry(sources)
    if geometry is None:
        shape = next(shape for shape in sources if _decode_geometry([shape]) is None)
        raise ValueError(f"shape {shapes.index(shape)} has invalid `points` {shape['points']!r:.80}")
    boxes, is_box = geometry
    extent_origins = np.where(is_box, ExtentOrigin.DRAWN, ExtentOrigin.ASSUMED).astype(np.uint8)
    objects = replace(_create_points(sources, boxes[:, :2]), boxes=boxes, is_box=is_box, extent_origins=extent_origins)
    return objects, other_indices


def decode_shapes(shapes: Sequence[Any]) -> tuple[Objects, tuple[Mapping[str, Any], ...]]:
    """Return the objects, including every outline, and the shapes that remain. Raises ValueError."""
    objects, other_indices = split_shapes(shapes)
    other_shapes = [shapes[index] for index in other_indices]
    outlines, groups = _decode_outlines(other_shapes)
    used_indices = set(chain.from_iterable(groups))
    return objects.append(outlines), tuple(shape for i, shape in enumerate(other_shapes) if i not in used_indices)


def adopt_outlines(annotation: Annotation) -> Annotation:
    """Move the outlines of counted labels from `other_shapes` to `objects`.

    A label is counted if it has a point or rectangle, is finished, or was counted when the file was last saved. In
    another tool's file that has nothing but outlines, every label is counted whose outlines are not all large areas.
    """
    if not annotation.other_shapes:
        return annotation
    outlines, groups = _decode_outlines(annotation.other_shapes)
    stored_labels = annotation.get_extension(OUTLINE_LABELS_KEY)
    labels = LabelSet([*annotation.objects.label_names, *annotation.finished_labels, *(stored_labels or ())])
    if not labels and stored_labels is None:
        max_area = _MAX_OBJECT_AREA_SHARE * (math.prod(annotation.image_size) or math.inf)
        labels = LabelSet(outlines.labels[outlines.sizes.prod(axis=1) <= max_area])
    rows = [row for row, label in enumerate(outlines.labels) if label in labels]
    if not rows:
        return annotation
    outlines = replace(outlines, labels=np.array([labels.get_spelling(label) for label in outlines.labels], object))
    # The rows keep the order of the file, which is the drawing order in other tools.
    positions = np.arange(len(annotation.other_shapes)) + len(annotation.objects)
    if len(annotation.source.get("shapes", ())) == len(positions):
        positions = np.array(annotation.source["shapes"])
    object_positions = np.setdiff1d(np.arange(len(annotation.objects) + len(positions)), positions)
    row_positions = np.append(object_positions[: len(annotation.objects)], positions[[groups[row][0] for row in rows]])
    kept = np.delete(np.arange(len(positions)), list(chain.from_iterable(groups[row] for row in rows)))
    return replace(
        annotation,
        objects=annotation.objects.append(outlines[rows])[np.argsort(row_positions)],
        other_shapes=tuple(annotation.other_shapes[index] for index in kept),
        source={**annotation.source, "shapes": positions[kept].tolist()},
    )


def encode_objects(objects: Objects) -> list[JsonObject]:
    shapes = []
    columns = (objects.boxes.reshape(-1, 2, 2), objects.is_box, objects.is_outline, objects.labels, objects.is_unsure)
    rows = zip(*(column.tolist() for column in (*columns, objects.sources)), strict=True)
    for corners, is_box, is_outline, label, is_unsure, source in rows:
        if source is None:
            shape_type, vertices = ("rectangle", corners) if is_box else ("point", corners[:1])
            flags = {UNSURE_FLAG: True} if is_unsure else {}
            shapes.append({**_NEW_SHAPE, "label": label, "points": vertices, "shape_type": shape_type, "flags": flags})
            continue
        parts = _move_outline(source, corners[0]) if is_outline else [_update_shape(source, corners, is_box)]
        for shape in parts:
            if shape["label"] != label and get_label_key(str(shape["label"])) == get_label_key(label):
                replace_values(shape, {"label": label})
            shape["label"] = label
            repair_attributes(shape)
            if is_unsure or (shape.get("flags") and _is_unsure(shape)):
                shape["flags"] = {**(shape.get("flags") or {}), UNSURE_FLAG: is_unsure}
        shapes += parts
    return shapes


def _create_points(sources: Sequence[Mapping[str, Any]], points: FloatArray) -> Objects:
    return replace(
        Objects.from_points(points, [str(shape["label"]) for shape in sources]),
        is_unsure=np.array([bool(shape.get("flags")) and _is_unsure(shape) for shape in sources], bool),
        sources=np.fromiter(sources, object, len(sources)),
    )


def _decode_geometry(shapes: Sequence[Mapping[str, Any]]) -> tuple[FloatArray, BoolArray] | None:
    """Return the (N, 4) bounding boxes and which shapes are rectangles, or None if a vertex is invalid."""
    if not shapes:
        return np.zeros((0, 4)), np.zeros(0, bool)
    vertex_lists = [shape["points"] for shape in shapes]
    try:
        vertices = np.array(list(chain.from_iterable(vertex_lists)), np.float64)
    except (OverflowError, TypeError, ValueError):
        return None
    if vertices.shape[1:] != (2,) or not (np.abs(vertices) <= MAX_COORDINATE).all():
        return None
    counts = np.fromiter(map(len, vertex_lists), np.intp, len(shapes))
    starts = np.cumsum(counts) - counts
    return np.hstack([np.minimum.reduceat(vertices, starts), np.maximum.reduceat(vertices, starts)]), counts > 1


def _is_unsure(shape: Mapping[str, Any]) -> bool:
    flags = shape.get("flags")
    return isinstance(flags, dict) and flags.get(UNSURE_FLAG) is True


def _get_outline_type(shape: Mapping[str, Any]) -> str:
    """A type that labelme lacks may have been saved as a polygon."""
    return str(get_original_values(shape).get("shape_type") or shape.get("shape_type") or "polygon")


def _decode_outlines(shapes: Sequence[Mapping[str, Any]]) -> tuple[Objects, list[list[int]]]:
    """Return a row per outlined object, and the indices of each row's shapes.

    As in labelme, polygons with one label and `group_id` are parts of one object.
    """
    groups: dict[object, list[int]] = {}
    for index, shape in enumerate(shapes):
        shape_type = _get_outline_type(shape)
        is_valid = type(shape.get("label")) in (str, int) and has_valid_vertices(shape)
        if is_valid and len(shape["points"]) >= _MIN_OUTLINE_VERTEX_COUNTS.get(shape_type, math.inf):
            is_part = shape_type == "polygon" and type(shape.get("group_id")) is int
            key = (get_label_key(str(shape["label"])), shape["group_id"]) if is_part else index
            groups.setdefault(key, []).append(index)
    part_lists = [[shapes[index] for index in indices] for indices in groups.values()]
    extents = np.array(list(map(_measure_outline, part_lists))).reshape(-1, 4)
    sources = [{**first, _PARTS_KEY: others} if others else first for first, *others in part_lists]
    sizes = np.maximum(extents[:, 2:] - extents[:, :2], 0.01)
    outlines = _create_points(sources, compute_box_centers(extents))
    rows = np.arange(len(outlines))
    return outlines.assign(rows, sizes=sizes, extent_origins=ExtentOrigin.DRAWN, is_outline=True), list(groups.values())


def _measure_outline(parts: Sequence[Mapping[str, Any]]) -> FloatArray:
    """Return the (4,) bounding box."""
    vertices = np.array([vertex for shape in parts for vertex in shape["points"]], np.float64)
    if _get_outline_type(parts[0]) == "circle" and len(vertices) == 2:
        radius = math.dist(*vertices)
        return np.concatenate([vertices[0] - radius, vertices[0] + radius])
    return np.concatenate([vertices.min(axis=0), vertices.max(axis=0)])


def _move_outline(source: JsonObject, center: list[float]) -> list[JsonObject]:
    parts = [dict(source), *map(dict, source.get(_PARTS_KEY, ()))]
    parts[0].pop(_PARTS_KEY, None)
    offset = center - compute_box_centers(_measure_outline(parts)[None])[0]
    for shape in parts:
        if shape.get("shape_type") not in _FOREIGN_OUTLINE_TYPES:
            shape.update(repair_other_shape(shape) or {})
        if np.abs(offset).max() > 1e-6:
            shape["points"] = (shape["points"] + offset).tolist()
    return parts


def _update_shape(source: JsonObject, corners: list[list[float]], is_box: bool) -> JsonObject:
    """Return `source` as a point or a rectangle. An unmoved rectangle keeps the order in which it was drawn."""
    shape = dict(source)
    shape_type, new_vertices = ("rectangle", corners) if is_box else ("point", corners[:1])
    if (shape.get("shape_type") or len(shape["points"])) not in ("point", "rectangle", 1, 2):
        # An outline whose extent was adjusted.
        replace_values(shape, {"shape_type": shape_type, "points": new_vertices})
        shape.pop(_PARTS_KEY, None)
    shape["shape_type"] = shape_type
    if is_box:
        (x1, y1), (x2, y2) = corners
        vertices = [[float(x), float(y)] for x, y in shape["points"]]
        xs, ys = (sorted(set(values)) for values in zip(*vertices, strict=True))
        if len(xs) > 2 or len(ys) > 2:
            replace_values(shape, {"points": corners})
        elif len(vertices) == 2 and (xs, ys) == ([x1, x2], [y1, y2]):
            new_vertices = vertices
    shape["points"] = new_vertices
    return shape
