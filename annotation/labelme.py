"""LabelMe JSON: reads labelme's and X-AnyLabeling's dialects and writes what both read."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import Any

from .errors import FileError
from .labelme_compatibility import JsonObject, get_original_values, repair_flags, repair_other_shape, replace_values
from .labelme_extension import EXTENTS_KEY, decode_extension, encode_extension
from .labelme_shapes import adopt_outlines, encode_objects, split_shapes
from .labels import LabelSet, get_label_key
from .limits import MAX_COORDINATE, MAX_SHAPE_COUNT
from .model import EXTENSION_KEY, Annotation, Status
from .storage import read_json, write_atomically

LABELME_VERSION = "7.9.1"
# The JSON encoder holds the GIL, so a background save encodes in batches to let the window paint.
_ENCODING_BATCH_SIZE = 500


def read_labelme_annotation(path: Path) -> Annotation:
    """Read `path` without opening its image. `image_size` is (0, 0) if the file declares none."""
    return decode_labelme_annotation(read_json(path), path)


def write_labelme_annotation(path: Path, annotation: Annotation, image_path: str) -> None:
    """Write `annotation` atomically. `image_path` is relative to the directory of `path`."""
    write_atomically(path, encode_labelme_annotation(annotation, image_path))


def decode_labelme_annotation(
    document: Any, path: Path, align: Callable[[Annotation], Annotation] = lambda annotation: annotation
) -> Annotation:
    """Convert the parsed JSON `document` of the file `path`.

    `align` maps the shapes to the upright image or raises ValueError. It sees outlines in `other_shapes`.
    """
    if not isinstance(document, dict) or not isinstance(shapes := document.get("shapes"), list):
        raise FileError(path, "not a LabelMe file: it has no `shapes` list")
    if len(shapes) > MAX_SHAPE_COUNT:
        raise FileError(path, f"{len(shapes):,} shapes exceed the limit of {MAX_SHAPE_COUNT:,}")
    try:
        objects, other_indices = split_shapes(shapes)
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
        stored = align(annotation)
    except ValueError as error:
        raise FileError(path, str(error)) from error
    labels = [*stored.finished_labels, *stored.objects.label_names, *stored.rejected.label_names]
    annotation = adopt_outlines(LabelSet(labels).respell(stored))
    is_hashed_alike = annotation is stored and all(label == get_label_key(label) for label in labels)
    if stored.events and stored.get_extension(EXTENTS_KEY) is None and not is_hashed_alike:
        # MaskCount 0.1 hashed the labels as spelled, and no outlines.
        annotation = annotation.replace_shapes_hash(stored.hash_shapes(stored.objects.labels, stored.objects.boxes))
    return _drop_replaced_labels(annotation).void_stale_approval()


def _drop_replaced_labels(annotation: Annotation) -> Annotation:
    """Where another tool gave every object of a finished image a new label, the former labels are not finished."""
    labels = annotation.objects.label_names
    if not (annotation.is_finished and labels and annotation.finished_labels and annotation.events):
        return annotation
    if not set(labels).isdisjoint(annotation.finished_labels):
        return annotation
    was_empty = annotation.events[-1].shapes_hash == annotation.hash_shapes([], annotation.objects.boxes[:0])
    return annotation if was_empty else replace(annotation, finished_labels=labels)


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
    shapes = encode_objects(annotation.objects)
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
        f"  {_encode_json(key)}: {_format_shapes(shapes) if key == 'shapes' else _encode_in_batches(value)}"
        for key, value in document.items()
    ]
    return ("{\n" + ",\n".join(members) + "\n}\n").encode(errors="backslashreplace")


def _encode_in_batches(value: object, depth: int = 3) -> str:
    if isinstance(value, dict) and depth:
        return (
            "{"
            + ", ".join(f"{_encode_json(str(k))}: {_encode_in_batches(v, depth - 1)}" for k, v in value.items())
            + "}"
        )
    return f"[{', '.join(_encode_batches(value))}]" if isinstance(value, list) else _encode_json(value)


def _encode_batches(values: Sequence[object]) -> list[str]:
    return [_encode_json(batch)[1:-1] for batch in batched(values, _ENCODING_BATCH_SIZE)]


def _encode_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, check_circular=False)


def _format_shapes(shapes: list[JsonObject]) -> str:
    # The pattern cannot occur inside a JSON string, where its quotation marks would be escaped.
    batches = [batch.replace('}, {"label":', '},\n    {"label":') for batch in _encode_batches(shapes)]
    return "[\n    " + ",\n    ".join(batches) + "\n  ]" if shapes else "[]"


def _decode_length(document: Mapping[str, Any], key: str) -> int:
    value = document.get(key) or 0
    try:
        if 0 <= float(value) <= MAX_COORDINATE:
            return round(float(value))
    except (OverflowError, TypeError, ValueError):
        pass
    raise ValueError(f"`{key}` is {value!r:.80}; expected a number of pixels")
