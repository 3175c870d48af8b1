"""Pascal VOC, as labelImg, Roboflow and CVAT write it: one XML file per image (import only)."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from ..dataset import is_image_name
from ..errors import FileError
from .entries import (
    Entry,
    Row,
    create_objects,
    find_xml_files,
    get_child_text,
    parse_entry,
    parse_image_size,
    read_annotation_files,
    read_xml,
)

VOC_ROOT_TAG = "annotation"


def read_voc_entries(path: Path) -> Iterator[Entry | FileError]:
    return read_annotation_files(find_xml_files(path, VOC_ROOT_TAG), _read_file)


def _read_file(path: Path) -> list[Entry | FileError]:
    return [parse_entry(path, "not a Pascal VOC file", _parse_image, path, read_xml(path, VOC_ROOT_TAG))]


def _parse_image(path: Path, root: ElementTree.Element) -> Entry:
    rows = [
        Row(
            get_child_text(element, "name"),
            [get_child_text(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")],
        )
        for element in root.findall("object")
    ]
    declared_name = PureWindowsPath(root.findtext("filename", "").strip())
    return Entry(
        path,
        # Loaders pair the files by name. <filename> keeps the old name when both are renamed.
        path.stem + (declared_name.suffix if is_image_name(declared_name.name) else ""),
        create_objects(rows),
        image_size=parse_image_size(root.findtext("size/width"), root.findtext("size/height")),
        fallback_name=declared_name.name,
    )
