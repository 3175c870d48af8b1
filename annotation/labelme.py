"""LabelMe JSON: reads labelme's and X-AnyLabeling's dialects and writes what both read."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from .errors import FileError
from .labelme_compatibility import (
    JsonObject,
    get_original_values,
    repair_attributes,
    repair_flags,
    repair_other_shape,
    replace_values,
)
from .labelme_extension import EXTENSION_KEY, decode_extension, encode_extension
from .limits import MAX_COORDINATE, MAX_SHAPE_COUNT
from .model import Annotation, Status
from .objects import BoolArray, FloatArray, Objects
from .storage import read_json, write_atomically

LABELME_VERSION = "7.9.1"
UNSURE_FLAG = "unsure"
_VERTEX_COUNTS = {"point": (1,), "rectangle": (2, 4)}
_NEW_SHAPE: JsonObject = {"label": "", "points": [], "group_id": None, "description": "", "shape_type": "", "flags": {}}
# The JSON encoder holds the GIL, so a background save encodes in batches to let the window paint.
_ENCODING_BATCH_SIZE = 500


def read_labelme_annotation(path: Path) -> Annotation:
    """Read `path` without opening its image. `image_size` is (0, 0) if the file declares none."""
    return decode_labelme_annotation(read_json(path), path)


def write_labelme_annotation(path: Path, annotation: Annotation, image_path: str) -> None:
    """Write `annotation` atomically. `image_path` is relative to the directory of `path`."""
    write_atomically(path, encode_labelme_annotation(annotation, image_path))


def decode_labelme_annotation(document: Any, path: Path) -> Annotation:
    """Convert the parsed JSON `document` of the file `path`."""
    if not isinstance(document, dict) or not isinstance(shapes := document.get("shapes"), list):
        raise FileError(path, "not a LabelMe file: it has no `shapes` list")
    if len(shapes) > MAX_SHAPE_COUNT:
        raise FileError(path, f"{len(shapes):,} shapes exceed the limit of {MAX_SHAPE_COUNT:,}")
    try:
        objects, other_indices = _decode_shapes(shapes)
        annotation = Annotation(
            image_size=(_decode_length(document, "imageWidth"), _decode_length(document, "imageHeight")),
            objects=objects,
            status=Status.EXTERNAL,
            other_shapes=tuple(shapes[index] for index in other_indices),
            # The indices restore the order of the shapes, which is their drawing order in other tools.
            source=document | {"shapes": other_indices},
        )
        if EXTENSION_KEY in document:
            annotation = decode_extension(document[EXTENSION_KEY], annotation)
        else:
            annotation = replace(annotation, objects=normalize_labels(objects))
    except ValueError as error:
        raise FileError(path, str(error)) from error
    return annotation.void_stale_approval()


def encode_labelme_annotation(annotation: Annotation, image_path: str) -> bytes:
    """Return the file's UTF-8 content, with one shape per line."""
    document: JsonObject = {"version": LABELME_VERSION, "flags": {}, "shapes": [], **annotation.source}
    document |= {
        "imagePath": image_path,
        "imageData": document.get("imageData") or None,
        "imageHeight": int(annotation.image_size[1]) or None,
        "imageWidth": int(annotation.image_size[0]) or None,
        EXTENSION_KEY: encode_extension(annotation),
    }
    repair_flags(document)
    shapes = _encode_objects(annotation.objects)
    other_indices = iter(document["shapes"])
    invalid_shapes = []
    for source in annotation.other_shapes:
        index = next(other_indices, len(shapes))
        if shape := repair_other_shape(source):
            shapes.insert(index, shape)
        else:
            invalid_shapes.append(source)
    if invalid_shapes:
        previous_shapes = get_original_values(document).get("shapes")
        document["shapes"] = (previous_shapes if isinstance(previous_shapes, list) else []) + invalid_shapes
        replace_values(document, {"shapes": []})
    members = [
        f"  {_encode_json(key)}: {_format_shapes(shapes) if key == 'shapes' else _encode_json(value)}"
        for key, value in document.items()
    ]
    return ("{\n" + ",\n".join(members) + "\n}\n").encode(errors="backslashreplace")


def normalize_label(label: str) -> str:
    """Return one spelling for labels that look the same: they differ in white space or Unicode composition."""
    return unicodedata.normalize("NFC", " ".join(label.split()))


def normalize_labels(objects: Objects) -> Objects:
    spellings = {label: normalize_label(label) for label in objects.label_names}
    if all(label == spelling for label, spelling in spellings.items()):
        return objects
    return replace(objects, labels=np.array([spellings[label] for label in objects.labels.tolist()], object))


def _encode_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, check_circular=False)


def _format_shapes(shapes: list[JsonObject]) -> str:
    # The pattern cannot occur inside a JSON string, where its quotation marks would be escaped.
    batches = [
        _encode_json(shapes[start : start + _ENCODING_BATCH_SIZE])[1:-1].replace('}, {"label":', '},\n    {"label":')
        for start in range(0, len(shapes), _ENCODING_BATCH_SIZE)
    ]
    return "[\n    " + ",\n    ".join(batches) + "\n  ]" if shapes else "[]"


def _decode_length(document: Mapping[str, Any], key: str) -> int:
    value = document.get(key) or 0
    try:
        if 0 <= float(value) <= MAX_COORDINATE:
            return round(float(value))
    except (OverflowError, TypeError, ValueError):
        pass
    raise ValueError(f"`{key}` is {value!r:.80}; expected a number of pixels")


def _decode_shapes(shapes: list[Any]) -> tuple[Objects, list[int]]:
    """Return the points and rectangles, and the indices of the other shapes."""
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
    objects = replace(
        Objects.from_points(geometry[0][:, :2], [str(shape["label"]) for shape in sources]),
        boxes=geometry[0],
        is_box=geometry[1],
        is_unsure=np.array([bool(shape.get("flags")) and _is_unsure(shape) for shape in sources], bool),
        sources=np.fromiter(sources, object, len(sources)),
    )
    return objects, other_indices


def _decode_geometry(shapes: list[JsonObject]) -> tuple[FloatArray, BoolArray] | None:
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


def _encode_objects(objects: Objects) -> list[JsonObject]:
    shapes = []
    columns = (objects.boxes.reshape(-1, 2, 2), objects.is_box, objects.labels, objects.is_unsure, objects.sources)
    for corners, is_box, label, is_unsure, source in zip(*(column.tolist() for column in columns), strict=True):
        shape = dict(source or _NEW_SHAPE)
        if source and source["label"] != label and normalize_label(str(source["label"])) == label:
            replace_values(shape, {"label": label})
        shape["label"], shape["shape_type"] = label, "rectangle" if is_box else "point"
        if source and is_box:
            _set_rectangle_points(shape, corners)
        else:
            shape["points"] = corners if is_box else corners[:1]
        if source:
            repair_attributes(shape)
        if is_unsure or (shape.get("flags") and _is_unsure(shape)):
            shape["flags"] = {**(shape.get("flags") or {}), UNSURE_FLAG: is_unsure}
        shapes.append(shape)
    return shapes


def _set_rectangle_points(shape: JsonObject, corners: list[list[float]]) -> None:
    """Set two corners. An unmoved rectangle keeps the order in which it was drawn."""
    (x1, y1), (x2, y2) = corners
    vertices = [[float(x), float(y)] for x, y in shape["points"]]
    xs, ys = (sorted(set(values)) for values in zip(*vertices, strict=True))
    if len(xs) > 2 or len(ys) > 2:
        replace_values(shape, {"points": corners})
    else:
        is_unmoved = len(vertices) == 2 and (xs, ys) == ([x1, x2], [y1, y2])
        shape["points"] = vertices if is_unmoved else corners
