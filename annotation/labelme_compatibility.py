"""labelme rejects a whole file for one invalid value. Such values move to `maskcount.original` when we save."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import FileError
from .images import open_image
from .limits import MAX_COORDINATE
from .model import EXTENSION_KEY

type JsonObject = dict[str, Any]

_VERTEX_COUNTS = {"line": 2, "circle": 2, "mask": 2, "oriented_rectangle": 4}
_X_ANYLABELING_KEYS = frozenset({"difficult", "kie_linking", "attributes"})
_LAST_X_ANYLABELING_MAJOR_VERSION = 4


def replace_values(container: JsonObject, replacements: Mapping[str, Any]) -> None:
    """Update `container`, a shape or a whole file, and keep its previous values under `maskcount.original`."""
    originals = {key: container[key] for key in replacements if key in container}
    if originals:
        extension = container.get(EXTENSION_KEY, {})
        extension = extension if isinstance(extension, dict) else {"value": extension}
        container[EXTENSION_KEY] = extension | {"original": get_original_values(container) | originals}
    container.update(replacements)


def get_original_values(container: Mapping[str, Any]) -> JsonObject:
    extension = container.get(EXTENSION_KEY)
    originals = extension.get("original") if isinstance(extension, dict) else None
    return originals if isinstance(originals, dict) else {}


def repair_flags(container: JsonObject) -> None:
    flags = container.get("flags")
    if flags is None:
        return
    if not isinstance(flags, dict):
        replace_values(container, {"flags": {}})
    elif flags and not all(isinstance(value, bool) for value in flags.values()):
        replace_values(container, {"flags": {key: value for key, value in flags.items() if isinstance(value, bool)}})


def repair_attributes(shape: JsonObject) -> None:
    """Replace the invalid values of the keys that do not describe the geometry."""
    if shape.get("flags") != {}:
        repair_flags(shape)
    if (group_id := shape.get("group_id")) is not None and type(group_id) is not int:
        replace_values(shape, {"group_id": None})
    if (description := shape.get("description")) is not None and type(description) is not str:
        replace_values(shape, {"description": ""})
    if "locked" in shape and type(shape["locked"]) is not bool:
        replace_values(shape, {"locked": False})
    if shape.get("mask") is not None and shape["shape_type"] != "mask":
        replace_values(shape, {"mask": None})


def repair_other_shape(source: Mapping[str, Any]) -> JsonObject | None:
    """Return a shape that is neither point nor rectangle as labelme accepts it, or None if it has no valid vertices."""
    if not has_valid_vertices(source):
        return None
    shape, vertices = dict(source), source["points"]
    shape_type = str(shape.get("shape_type"))
    is_valid = shape_type in ("polygon", "linestrip", "points") or _VERTEX_COUNTS.get(shape_type) == len(vertices)
    if not is_valid or (shape_type == "mask" and not _is_mask(shape.get("mask"))):
        replace_values(shape, {"shape_type": "polygon"})
    if not isinstance(shape.get("label"), str):
        replace_values(shape, {"label": str(shape.get("label", ""))})
    repair_attributes(shape)
    return shape


def is_x_anylabeling_file(document: Mapping[str, Any], shapes: list[Mapping[str, Any]]) -> bool:
    """Return whether X-AnyLabeling saved the file last. labelme keeps that tool's keys but writes its own version."""
    major_version = str(document.get("version")).partition(".")[0]
    if major_version.isdecimal() and int(major_version[:9]) > _LAST_X_ANYLABELING_MAJOR_VERSION:
        return False
    return "checked" in document or any(
        not _X_ANYLABELING_KEYS.isdisjoint(shape)
        or (shape.get("shape_type") == "rectangle" and len(shape["points"]) == 4)
        for shape in shapes
    )


def has_valid_vertices(shape: Mapping[str, Any]) -> bool:
    vertices = shape.get("points")
    return isinstance(vertices, list) and bool(vertices) and all(map(_is_vertex, vertices))


def _is_vertex(vertex: object) -> bool:
    return (
        isinstance(vertex, list)
        and len(vertex) == 2
        and all(type(value) in (int, float) and abs(value) <= MAX_COORDINATE for value in vertex)
    )


def _is_mask(mask: Any) -> bool:
    try:
        with open_image(Path("mask"), base64.b64decode(mask)) as image:
            image.load()
            return len(image.getbands()) == 1
    except (FileError, TypeError, ValueError):
        return False
