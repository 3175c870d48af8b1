"""DotDotGoose `.pnt` files (import only)."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import FileError
from ..objects import Objects
from ..storage import read_json
from .entries import NO_SHAPES_REASON, CoordinateFrame, Entry, parse_coordinates, parse_entry, translate_errors


def read_file(path: Path) -> Iterator[Entry | FileError]:
    document = read_json(path)
    with translate_errors(path, "not a DotDotGoose file"):
        images = document["points"].items()
    for name, classes in images:
        yield parse_entry(path, f"image {name!r:.200}", _parse_image, name, classes)


def _parse_image(path: Path, name: str, classes: Any) -> Entry:
    points = [(point["x"], point["y"]) for class_points in classes.values() for point in class_points]
    labels = [label for label, class_points in classes.items() for _ in class_points]
    objects = Objects.from_points(parse_coordinates(points, 2), labels)
    # DotDotGoose lists each image that was opened, whether or not it was counted.
    return Entry(path, name, objects, CoordinateFrame.PILLOW, incomplete_reason="" if points else NO_SHAPES_REASON)
