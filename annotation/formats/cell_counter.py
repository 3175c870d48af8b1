"""The marker files of ImageJ's Cell Counter plugin (import only)."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from ..errors import FileError
from .entries import (
    NO_SHAPES_REASON,
    CoordinateFrame,
    Entry,
    Row,
    create_objects,
    find_xml_files,
    get_child_text,
    parse_entry,
    read_annotation_files,
    read_xml,
)

CELL_COUNTER_ROOT_TAG = "CellCounter_Marker_File"


def read_cell_counter_entries(path: Path) -> Iterator[Entry | FileError]:
    return read_annotation_files(find_xml_files(path, CELL_COUNTER_ROOT_TAG), _read_file)


def _read_file(path: Path) -> list[Entry | FileError]:
    return [parse_entry(path, "not a Cell Counter file", _parse_image, path, read_xml(path, CELL_COUNTER_ROOT_TAG))]


def _parse_image(path: Path, root: ElementTree.Element) -> Entry:
    rows = [
        Row(
            marker_type.findtext("Name", "").strip() or f"Type {get_child_text(marker_type, 'Type')}",
            point=[get_child_text(marker, "MarkerX"), get_child_text(marker, "MarkerY")],
        )
        for marker_type in root.iter("Marker_Type")
        for marker in marker_type.iter("Marker")
    ]
    incomplete_reason = "" if rows else NO_SHAPES_REASON
    if len({(element.text or "").strip() for element in root.iter("MarkerZ")}) > 1:
        incomplete_reason = "its markers are on several slices of a stack, and MaskCount shows one image"
    default_name = path.stem.removeprefix("CellCounter_")
    return Entry(
        path,
        root.findtext("Image_Properties/Image_Filename", "").strip().removeprefix("Counter Window - ") or default_name,
        create_objects(rows),
        CoordinateFrame.STORED,
        incomplete_reason=incomplete_reason,
        fallback_name=default_name,
    )
