"""The Global Wheat Head Detection tables of 2020 and 2021 (import only)."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import FileError
from ..objects import Objects
from ..sequences import group_items
from .entries import NO_SHAPES_REASON, Entry, parse_coordinates, parse_entry, parse_image_size, read_head
from .table_reader import normalize_length, read_table

LABEL = "wheat head"
_ALIASES = {
    "image": ("imagename", "imageid"),
    "bbox": ("bbox",),
    "boxes": ("boxesstring",),
    "width": ("width",),
    "height": ("height",),
}


def is_gwhd_file(path: Path) -> bool:
    return re.search(rb"(?i)bbox|boxes.?string", read_head(path)) is not None


def read_file(path: Path) -> Iterator[Entry | FileError]:
    table = read_table(path, _ALIASES, lambda columns: "image" in columns and bool(columns & {"bbox", "boxes"}))
    if table is None:
        raise FileError(path, "it has neither the columns `image_id` and `bbox` nor `image_name` and `BoxesString`")
    for line_number, row in table.rows.items():
        if not row["image"]:
            raise FileError(path, f"line {line_number} has no image name")
    parse_image = _parse_2020_image if "bbox" in table.columns else _parse_2021_image
    for name, rows in group_items(table.rows.values(), lambda row: row["image"]).items():
        yield parse_entry(path, f"image {name!r:.200}", parse_image, name, rows)


def _parse_2020_image(path: Path, name: str, rows: Sequence[dict[str, str]]) -> Entry:
    texts = [row["bbox"].strip("[]() ") for row in rows]
    boxes = parse_coordinates([text.split(",") for text in texts] if any(texts) else [], 4)
    boxes[:, 2:] += boxes[:, :2]
    image_size = parse_image_size(*(normalize_length(rows[0].get(column, "")) for column in ("width", "height")))
    return Entry(path, name, Objects.from_boxes(boxes, LABEL), image_size=image_size)


def _parse_2021_image(path: Path, name: str, rows: Sequence[dict[str, str]]) -> Entry:
    if len({row["boxes"] for row in rows}) > 1:
        raise ValueError(f"{len(rows)} rows give it different boxes")
    text = rows[0]["boxes"]
    boxes = parse_coordinates([box.split() for box in text.split(";") if box.strip() not in ("", "no_box")], 4)
    return Entry(path, name, Objects.from_boxes(boxes, LABEL), incomplete_reason="" if text else NO_SHAPES_REASON)
