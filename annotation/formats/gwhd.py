"""The Global Wheat Head Detection tables of 2020 and 2021 (import only)."""

from __future__ import annotations

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import FileError
from ..limits import MAX_ANNOTATION_FILE_BYTES
from ..objects import Objects
from ..storage import read_bytes, read_text
from .entries import (
    Entry,
    find_annotation_files,
    parse_coordinates,
    parse_entry,
    read_annotation_files,
)

LABEL = "wheat head"
_BOX_COLUMNS = {"imageid": "bbox", "imagename": "boxesstring"}

csv.field_size_limit(MAX_ANNOTATION_FILE_BYTES)  # A 2021 row holds all boxes of an image in one field.


def read_gwhd_entries(path: Path) -> Iterator[Entry | FileError]:
    return read_annotation_files(find_annotation_files(path, ".csv", _has_box_column), _read_file)


def _has_box_column(path: Path) -> bool:
    return re.search(rb"(?i)bbox|boxes.?string", read_bytes(path)) is not None


def _read_file(path: Path) -> Iterator[Entry | FileError]:
    header, rows = _read_table(path)
    name_column = next(name for name, box_column in _BOX_COLUMNS.items() if {name, box_column} <= set(header))
    rows_by_image = defaultdict(list)
    for line_number, row in rows:
        if _normalize_header(row) != header:
            cells = dict(zip(header, map(str.strip, row), strict=False))
            if any(cell.strip() for cell in row[len(header) :]) or _BOX_COLUMNS[name_column] not in cells:
                raise FileError(path, f"line {line_number} has {len(row)} cells; the header has {len(header)}")
            if not cells.get(name_column):
                raise FileError(path, f"line {line_number} has no image name")
            rows_by_image[cells[name_column]].append(cells)
    parse_image = _parse_2020_image if name_column == "imageid" else _parse_2021_image
    for name, image_rows in rows_by_image.items():
        yield parse_entry(path, f"image {name!r:.200}", parse_image, path, name, image_rows)


def _read_table(path: Path) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Return the normalized header, and the non-empty rows below it with their line numbers."""
    text = read_text(path)
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for header in map(_normalize_header, reader):
                if any(set(columns) <= set(header) for columns in _BOX_COLUMNS.items()):
                    return header, [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
        except csv.Error as error:
            raise FileError(path, f"line {reader.line_num}: invalid CSV: {error}") from error
    raise FileError(path, "it has neither the columns `image_id` and `bbox` nor `image_name` and `BoxesString`")


def _normalize_header(row: Sequence[str]) -> list[str]:
    return ["".join(cell.lower().replace("_", "").split()) for cell in row]


def _parse_2020_image(path: Path, name: str, rows: Sequence[dict[str, str]]) -> Entry:
    texts = [row["bbox"].strip("[]() ") for row in rows]
    boxes = parse_coordinates([text.split(",") for text in texts if text], 4)
    boxes[:, 2:] += boxes[:, :2]
    image_size = _parse_length(rows[0].get("width", "")), _parse_length(rows[0].get("height", ""))
    return Entry(path, name, Objects.from_boxes(boxes, LABEL), image_size=image_size)


def _parse_2021_image(path: Path, name: str, rows: Sequence[dict[str, str]]) -> Entry:
    if len({row["boxesstring"] for row in rows}) > 1:
        raise ValueError(f"{len(rows)} rows give it different boxes")
    text = rows[0]["boxesstring"]
    boxes = parse_coordinates([box.split() for box in text.split(";") if box.strip() not in ("", "no_box")], 4)
    return Entry(path, name, Objects.from_boxes(boxes, LABEL), is_complete=bool(text))


def _parse_length(text: str) -> int:
    """A spreadsheet may have written 1024 as `1,024`, `1024,0` or `1.024E+03`."""
    without_grouping = re.sub(r"[\s']|^(\d{1,3})[.,](?=\d{3}(?:[.,]|$))", r"\1", text)
    return round(float(without_grouping.replace(",", ".") or 0))
