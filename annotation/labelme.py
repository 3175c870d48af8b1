"""LabelMe JSON: reads labelme's and X-AnyLabeling's dialects and writes what both read."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from maskcount.annotation.errors import FileError
from maskcount.annotation.labelme_extension import EXTENSION_KEY, decode_extension, encode_extension
from maskcount.annotation.limits import MAX_COORDINATE, MAX_SHAPE_COUNT
from maskcount.annotation.model import Annotation, Status
from maskcount.annotation.objects import Objects
from maskcount.annotation.storage import read_json, write_atomically

LABELME_VERSION = "7.9.1"
UNSURE_FLAG = "unsure"
_VERTEX_COUNTS = {"point": (1,), "rectangle": (2, 4)}


def read_labelme_annotation(path: Path) -> Annotation:
    """Read `path` without opening its image. `image_size` is (0, 0) if the file declares none."""
    return decode_labelme_annotation(read_json(path), path)


def write_labelme_annotation(path: Path, annotation: Annotation, image_path: str) -> None:
    """Write `annotation` atomically. `image_path` is relative to the directory of `path`."""
    write_atomically(path, encode_labelme_annotation(annotation, image_path))


def decode_labelme_annotation(document: Any, path: Path) -> Annotation:
    """Convert the parsed JSON `document` of the file `path`."""
    if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
        raise FileError(path, "not a LabelMe file: it has no `shapes` list")
    if len(document["shapes"]) > MAX_SHAPE_COUNT:
        raise FileError(path, f"{len(document['shapes']):,} shapes exceed the limit of {MAX_SHAPE_COUNT:,}")
    try:
        objects, other_shapes = _decode_shapes(document["shapes"])
        annotation = Annotation(
            image_size=(_decode_length(document, "imageWidth"), _decode_length(document, "imageHeight")),
            objects=objects,
            status=Status.EXTERNAL,
            other_shapes=other_shapes,
            source=document | {"shapes": []},
        )
        if EXTENSION_KEY in document:
            annotation = decode_extension(document[EXTENSION_KEY], annotation)
    except ValueError as error:
        raise FileError(path, str(error)) from error
    return annotation.void_stale_approval()


def encode_labelme_annotation(annotation: Annotation, image_path: str) -> bytes:
    """Return the file's UTF-8 content, with one shape per line."""
    document = {"version": LABELME_VERSION, "flags": {}, "shapes": [], "imageData": None, **annotation.source}
    document |= {
        "imagePath": image_path,
        "imageHeight": int(annotation.image_size[1]),
        "imageWidth": int(annotation.image_size[0]),
        EXTENSION_KEY: encode_extension(annotation),
    }
    encode = json.JSONEncoder(ensure_ascii=False).encode
    shapes = ",".join(
        f"\n    {encode(shape)}" for shape in [*_encode_objects(annotation.objects), *annotation.other_shapes]
    )
    members = [
        f"  {encode(key)}: " + (f"[{shapes}\n  ]" if key == "shapes" else encode(value))
        for key, value in document.items()
    ]
    return ("{\n" + ",\n".join(members) + "\n}\n").encode(errors="backslashreplace")


def _decode_length(document: Mapping[str, Any], key: str) -> int:
    value = document.get(key) or 0
    if not isinstance(value, int | float) or not 0 <= value <= MAX_COORDINATE:
        raise ValueError(f"`{key}` is {value!r}; expected a number of pixels")
    return round(value)


def _decode_shapes(shapes: list[Any]) -> tuple[Objects, tuple[Mapping[str, Any], ...]]:
    sources, boxes, other_shapes = [], [], []
    for index, shape in enumerate(shapes):
        if not isinstance(shape, dict):
            raise ValueError(f"shape {index} is {type(shape).__name__}; expected an object")
        if shape.get("shape_type") not in ("point", "rectangle"):
            other_shapes.append(shape)
            continue
        if not isinstance(shape.get("label"), str):
            raise ValueError(f"shape {index} has `label` {shape.get('label')!r}; expected text")
        box = _decode_box(shape)
        if box is None:
            raise ValueError(f"shape {index} ({shape['shape_type']}) has invalid `points` {shape.get('points')!r:.80}")
        boxes.append(box)
        sources.append(shape)
    objects = replace(
        Objects.from_boxes(boxes, [shape["label"] for shape in sources]),
        is_box=np.array([shape["shape_type"] == "rectangle" for shape in sources], bool),
        is_unsure=np.array([_get_flags(shape).get(UNSURE_FLAG) is True for shape in sources], bool),
        sources=np.array(sources, object),
    )
    return objects, tuple(other_shapes)


def _decode_box(shape: Mapping[str, Any]) -> tuple[float, float, float, float] | None:
    """Return the bounding box of a point or a rectangle, or None if its `points` are invalid."""
    try:
        vertices = shape["points"]
        if len(vertices) not in _VERTEX_COUNTS[shape["shape_type"]]:
            return None
        for x, y in vertices:
            if not (abs(x) <= MAX_COORDINATE and abs(y) <= MAX_COORDINATE):
                return None
    except (KeyError, TypeError, ValueError):
        return None
    if len(vertices) == 1:
        return x, y, x, y
    xs, ys = zip(*vertices, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def _get_flags(shape: Mapping[str, Any]) -> Mapping[str, Any]:
    flags = shape.get("flags")
    return flags if isinstance(flags, dict) else {}


def _encode_objects(objects: Objects) -> list[dict[str, Any]]:
    shapes = []
    columns = (objects.boxes, objects.is_box, objects.labels, objects.is_unsure, objects.sources)
    for box, is_box, label, is_unsure, source in zip(*(column.tolist() for column in columns), strict=True):
        shape = {
            **(source or {"label": label, "points": [], "group_id": None, "description": "", "flags": {}}),
            "label": label,
            "points": [box[:2], box[2:]] if is_box else [box[:2]],
            "shape_type": "rectangle" if is_box else "point",
        }
        if is_box and source and len(source["points"]) == 2 and _decode_box(source) == tuple(box):
            shape["points"] = source["points"]  # labelme stores the corners in the order drawn.
        if is_unsure or UNSURE_FLAG in _get_flags(shape):
            shape["flags"] = {**_get_flags(shape), UNSURE_FLAG: is_unsure}
        shapes.append(shape)
    return shapes
