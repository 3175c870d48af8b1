"""Pascal VOC, as labelImg, Roboflow and CVAT write it: one XML file per image (import only)."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from ..dataset import is_image_name
from .entries import Entry, Row, create_objects, get_child_text, open_xml, parse_image_size

ROOT_TAG = "annotation"
_BOX_TAGS = ("bndbox/xmin", "bndbox/ymin", "bndbox/xmax", "bndbox/ymax")


def read_file(path: Path) -> Iterator[Entry]:
    with open_xml(path, ROOT_TAG, "Pascal VOC") as root:
        rows = [
            Row(get_child_text(element, "name"), [get_child_text(element, tag) for tag in _BOX_TAGS])
            for element in root.findall("object")
        ]
        objects = create_objects(rows)
        image_size = parse_image_size(root.findtext("size/width"), root.findtext("size/height"))
    declared_name = PureWindowsPath(root.findtext("filename", "").strip())
    # Loaders pair the files by name. <filename> keeps the old name when both are renamed.
    name = path.stem + (declared_name.suffix if is_image_name(declared_name.name) else "")
    yield Entry(path, name, objects, image_size=image_size, fallback_name=declared_name.name)
