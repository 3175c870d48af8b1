"""The marker files of ImageJ's Cell Counter plugin (import only)."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from .entries import NO_SHAPES_REASON, CoordinateFrame, Entry, Row, create_objects, get_child_text, open_xml

ROOT_TAG = "CellCounter_Marker_File"


def read_file(path: Path) -> Iterator[Entry]:
    with open_xml(path, ROOT_TAG, "Cell Counter") as root:
        rows = [
            Row(
                marker_type.findtext("Name", "").strip() or f"Type {get_child_text(marker_type, 'Type')}",
                point=[get_child_text(marker, "MarkerX"), get_child_text(marker, "MarkerY")],
            )
            for marker_type in root.iter("Marker_Type")
            for marker in marker_type.iter("Marker")
        ]
        objects = create_objects(rows)
    reason = "" if rows else NO_SHAPES_REASON
    if len({(element.text or "").strip() for element in root.iter("MarkerZ")}) > 1:
        reason = "its markers are on several slices of a stack, and MaskCount shows one image"
    default_name = path.stem.removeprefix("CellCounter_")
    name = (
        root.findtext("Image_Properties/Image_Filename", "").strip().removeprefix("Counter Window - ") or default_name
    )
    yield Entry(path, name, objects, CoordinateFrame.STORED, incomplete_reason=reason, fallback_name=default_name)
