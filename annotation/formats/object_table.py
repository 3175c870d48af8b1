"""CSV tables with one row per object: the export, and the import of ours and other programs'."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from ..dataset import is_image_name
from ..errors import FileError
from ..objects import DEFAULT_LABEL
from .entries import Entry, Row, create_objects, parse_entry, parse_extent_origin, parse_image_size
from .samples import SIZE_COLUMNS, Sample
from .spreadsheet import encode_spreadsheet, unescape_cell
from .table_reader import Table, normalize_length, read_table
from .writer import DatasetWriter

_POINT_COLUMNS = ("x", "y")
_BOX_COLUMNS = ("x1", "y1", "x2", "y2")
_HEADER = (
    *("image", "image_width", "image_height", "split", "label", "shape", *_POINT_COLUMNS, *_BOX_COLUMNS),
    *(*SIZE_COLUMNS, "finished_labels"),
)
_ALIASES = {
    "image": (
        "image",
        "imagename",
        "imagepath",
        "imagefile",
        "filename",
        "file",
        "filepath",
        "path",
        "img",
        "photo",
        "imageid",
    ),
    "label": ("label", "labels", "classname", "class", "category", "species", "type", "counter"),
    "x": ("x", "cx", "centerx", "xcenter", "centroidx", "xpx", "xpixel", "pixelx", "xm", "axis1"),
    "y": ("y", "cy", "centery", "ycenter", "centroidy", "ypx", "ypixel", "pixely", "ym", "axis0"),
    "x1": ("x1", "xmin"),
    "y1": ("y1", "ymin"),
    "x2": ("x2", "xmax"),
    "y2": ("y2", "ymax"),
    "z": ("axis2",),
    **{
        name: (name.replace("_", ""),)
        for name in ("image_width", "image_height", "shape", "box_source", "finished_labels")
    },
}


class CsvWriter(DatasetWriter):
    """A table that is written as a single file has no images, and names the source images."""

    file_suffix = ".csv"
    has_sizes = True
    needs_unique_stems = False

    def write_index(self, samples: Sequence[Sample]) -> list[str]:
        rows = chain.from_iterable(map(self._list_rows, samples))
        self.output.write_file(self.output.file_name or "objects.csv", encode_spreadsheet(_HEADER, rows))
        return []

    def _list_rows(self, sample: Sample) -> Iterator[tuple[object, ...]]:
        annotation, objects = sample.annotation, sample.annotation.objects
        prefix = (sample.name, *annotation.image_size, sample.split)
        is_partial = len(sample.complete_labels) < len(self.labels)
        finished_labels = json.dumps(sample.complete_labels, ensure_ascii=False) if is_partial else None
        if not len(objects):
            yield *prefix, *[None] * (len(_HEADER) - len(prefix) - 1), finished_labels
        columns = (objects.labels, objects.centers.round(3), annotation.extents.round(3))
        rows = zip(*(column.tolist() for column in columns), sample.shape_types, sample.list_sizes(), strict=True)
        for label, center, box, shape_type, size in rows:
            yield *prefix, label, shape_type, *center, *box, *size, finished_labels


def _read_table(path: Path) -> Table | None:
    return read_table(path, _ALIASES, lambda columns: columns >= {*_POINT_COLUMNS} or columns >= {*_BOX_COLUMNS})


def may_hold_objects(path: Path) -> bool:
    try:
        return _read_table(path) is not None
    except FileError:
        return True  # Reading it again reports the failure.


def read_file(path: Path) -> Iterator[Entry | FileError]:
    if (table := _read_table(path)) is None:
        raise FileError(path, "no row has the column titles `x` and `y`, or `x1`, `y1`, `x2` and `y2`")
    if "z" in table.columns:
        raise FileError(path, "its points have three dimensions; expected the points of one image")
    table.normalize_numbers([*_POINT_COLUMNS, *_BOX_COLUMNS])
    rows_by_image: dict[str, dict[int, dict[str, str]]] = defaultdict(dict)
    first_row = next(iter(table.rows.values()), {})
    image_columns = (column for column, cell in first_row.items() if column == "image" or _parse_image_title(cell))
    image_column = next(image_columns, None)
    for line_number, row in table.rows.items():
        if image_column not in ("image", None):
            row |= {"image": _parse_image_title(row[image_column]), image_column: ""}
        if not (name := unescape_cell(row.get("image", path.stem))):
            raise FileError(path, f"line {line_number} has no image name")
        rows_by_image[name][line_number] = row
    for name, rows in rows_by_image.items():
        yield parse_entry(path, f"image {name!r:.200}", _parse_image, name, rows)


def _parse_image_title(cell: str) -> str:
    """Return the image that `cell` names, if any. ImageJ appends the name of the selection: `a.jpg:0016-0024`."""
    return next(filter(is_image_name, (cell, cell.partition(":")[0])), "")


def _parse_image(path: Path, name: str, rows: Mapping[int, dict[str, str]]) -> Entry:
    object_rows = []
    for line_number, cells in rows.items():
        try:
            object_rows += _parse_row(cells)
        except ValueError as error:
            raise FileError(path, f"line {line_number}: {error!s:.200}") from error
    objects = create_objects(object_rows)
    if len(objects) and objects.boxes.max() <= 1 and (objects.boxes % 1).any():
        raise ValueError("no coordinate exceeds 1; expected pixels instead of fractions of the image size")
    cells = next(iter(rows.values()))
    finished_labels = cells.get("finished_labels")
    return Entry(
        path,
        name,
        objects,
        image_size=parse_image_size(*(normalize_length(cells.get(f"image_{key}", "")) for key in ("width", "height"))),
        finished_labels=tuple(map(str, json.loads(finished_labels))) if finished_labels else None,
        fallback_name="" if "image" in cells else re.sub(r"(?i)[ _.-]+(?:points|results|markers)$", "", name),
    )


def _parse_row(cells: Mapping[str, str]) -> list[Row]:
    """A row without coordinates lists an image without objects."""
    point, box = (_select_coordinates(cells, columns) for columns in (_POINT_COLUMNS, _BOX_COLUMNS))
    label = unescape_cell(cells.get("label", "")) or DEFAULT_LABEL
    origin = parse_extent_origin(cells.get("box_source") or "drawn")
    is_rectangle = box and cells.get("shape", "rectangle").lower() != "point"
    return [Row(label, box, None if is_rectangle else point, origin)] if point or box else []


def _select_coordinates(cells: Mapping[str, str], columns: Sequence[str]) -> list[str] | None:
    values = [cells.get(column, "") for column in columns]
    if any(values) and not all(values):
        raise ValueError(f"`{columns[values.index('')]}` is empty")
    return values if all(values) else None
