"""What the reader of each import format returns, and the parsing that they share."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from ..errors import FileError
from ..limits import MAX_COORDINATE, MAX_DATASET_FILE_BYTES, MAX_SHAPE_COUNT
from ..objects import DEFAULT_LABEL, ExtentOrigin, FloatArray, IntArray, Objects
from ..storage import read_bytes, read_text
from .image_lookup import list_files

NO_SHAPES_REASON = "the dataset does not show whether it has no objects or was never annotated"


class CoordinateFrame(Enum):
    UPRIGHT = auto()
    """Pixels after EXIF orientation, unless the declared size shows otherwise."""
    STORED = auto()
    """Pixels before EXIF orientation."""
    PILLOW = auto()
    """Pixels as Pillow decodes them: upright for TIFF, stored for other formats."""
    NORMALIZED = auto()
    """Fractions of the width and height, in the frame UPRIGHT."""


@dataclass(frozen=True)
class Entry:
    """The annotation of one image of a dataset."""

    path: Path
    """The file that declares it."""
    image_name: str
    """As declared, so it is untrusted. It may lack its suffix."""
    objects: Objects
    frame: CoordinateFrame = CoordinateFrame.UPRIGHT
    image_size: tuple[int, int] = (0, 0)
    """(0, 0) if the format declares none."""
    other_shapes: tuple[Mapping[str, Any], ...] = ()
    """LabelMe shapes that are neither points nor rectangles. A polygon is an object."""
    incomplete_reason: str = ""
    """Why the image may have unmarked objects. Empty if it is complete."""
    has_distinct_objects: bool = True
    """Each row is another object, even a point in the middle of a box."""
    finished_labels: tuple[str, ...] | None = None
    """None for all labels of the dataset."""
    omitted_counts: Mapping[str, int] = field(default_factory=dict)
    """Reason -> the number of shapes that the reader left out."""
    fallback_name: str = ""
    """Looked up if no image has `image_name`."""
    subset: str = ""
    """The directory that tells images of equal name apart."""
    image_path: Path | None = None
    """The image, if the reader has found it."""
    name_length: int | None = None
    """How many trailing parts of the image's path the output keeps. None for those that `image_name` declares."""
    name_marker: str = ""
    """A part of the image's file name that the output drops."""

    @property
    def label_names(self) -> tuple[str, ...]:
        polygon_labels = (shape["label"] for shape in self.other_shapes if shape["shape_type"] == "polygon")
        return tuple(dict.fromkeys([*self.objects.label_names, *polygon_labels]))


class Row(NamedTuple):
    """One object as a dataset declares it. Coordinates are numbers or their text."""

    label: str
    box: Sequence[Any] | None = None
    """x1, y1, x2, y2."""
    point: Sequence[Any] | None = None
    """With a `box`, the object is a point whose extent is that box."""
    extent_origin: ExtentOrigin = ExtentOrigin.DRAWN


type EntryReader = Callable[[Path], Iterable[Entry | FileError]]
"""Reads a dataset's file or directory. It yields the failure of an entry or file, so the others go on."""


@contextmanager
def translate_errors(path: Path, location: str) -> Iterator[None]:
    """Turn the errors that malformed values raise in the block into a FileError that names `location`."""
    try:
        yield
    except KeyError as error:
        raise FileError(path, f"{location}: missing {error!s:.80}") from error
    except (AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise FileError(path, f"{location}: {error!s:.200}") from error


@contextmanager
def translate_xml_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        read_text(path, MAX_DATASET_FILE_BYTES)  # Names the encoding if that is the cause.
        raise FileError(path, f"invalid XML: {error}") from error


def parse_entry(path: Path, location: str, parse: Callable[..., Entry], *arguments: Any) -> Entry | FileError:
    """Return `parse(path, *arguments)`, or the FileError for its malformed values."""
    try:
        with translate_errors(path, location):
            return parse(path, *arguments)
    except FileError as error:
        return error


def parse_coordinates(rows: Sequence[Any], column_count: int) -> FloatArray:
    """Return numbers or their text as an (N, column_count) array. Raises ValueError."""
    if len(rows) > MAX_SHAPE_COUNT:
        raise ValueError(f"{len(rows):,} shapes exceed the limit of {MAX_SHAPE_COUNT:,}")
    for row in rows:
        if not isinstance(row, (list, tuple)) or len(row) != column_count:
            raise ValueError(f"{row!r:.80} is not a list of {column_count} numbers")
    values = np.array(rows, np.float64).reshape(len(rows), column_count)
    is_valid = (np.abs(values) <= MAX_COORDINATE).all(axis=1)
    if not is_valid.all():
        raise ValueError(f"coordinates {rows[int(is_valid.argmin())]!r:.80} are out of range")
    return values


def parse_image_size(width: Any, height: Any) -> tuple[int, int]:
    """A missing length is 0."""
    return round(float(width or 0)), round(float(height or 0))


@cache
def parse_extent_origin(word: Any) -> ExtentOrigin:
    """Return the origin that an export names in `box_source`."""
    if str(word).upper() not in ExtentOrigin.__members__:
        raise ValueError(f"`box_source` is {word!r:.40}; expected drawn, predicted or assumed")
    return ExtentOrigin[word.upper()]


def bound_vertices(vertices: ArrayLike, degrees: float = 0, pivot: tuple[float, float] = (0, 0)) -> list[float]:
    """Return x1, y1, x2, y2 around the (N, 2) `vertices` after a clockwise rotation about `pivot`."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    rotation: FloatArray = np.array([[cosine, sine], [-sine, cosine]])
    offsets: FloatArray = np.array(vertices, np.float64) - pivot
    rotated: FloatArray = offsets @ rotation + pivot
    return [*rotated.min(axis=0), *rotated.max(axis=0)]


def bound_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> list[float]:
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width = math.hypot(radius_x * cosine, radius_y * sine)
    half_height = math.hypot(radius_x * sine, radius_y * cosine)
    return [x - half_width, y - half_height, x + half_width, y + half_height]


def bound_mask(run_lengths: Sequence[Any], height: Any) -> list[float] | None:
    """Return x1, y1, x2, y2 of a mask whose runs of zeros and ones go down the columns, or None if it is empty."""
    counts, height = np.array(run_lengths, np.int64), int(height)
    if height <= 0:
        raise ValueError(f"a mask has a side of {height}")
    lengths, stops = counts[1::2], np.cumsum(counts)[1::2]
    is_run = lengths > 0
    if not is_run.any():
        return None
    first_pixels: IntArray = stops[is_run] - lengths[is_run]
    last_pixels: IntArray = stops[is_run] - 1
    first_xs, first_ys = np.divmod(first_pixels, height)
    last_xs, last_ys = np.divmod(last_pixels, height)
    y1, y2 = (0, height) if (first_xs < last_xs).any() else (first_ys.min(), last_ys.max() + 1)
    return [first_xs.min(), y1, last_xs.max() + 1, y2]


def create_objects(rows: Sequence[Row]) -> Objects:
    """A box without an area becomes a point. Raises ValueError."""
    labels = [row.label.strip() or DEFAULT_LABEL for row in rows]
    corners = parse_coordinates([[*row.point, *row.point] if row.point and not row.box else row.box for row in rows], 4)
    objects = Objects.from_boxes(corners, labels)
    has_point = np.array([row.point is not None for row in rows], bool)
    centers = objects.centers.copy()
    centers[has_point] = parse_coordinates([row.point for row in rows if row.point is not None], 2)
    is_box = (objects.sides > 0) & ~has_point
    origins = np.where(objects.sides > 0, [row.extent_origin for row in rows], ExtentOrigin.ASSUMED)
    # An extent is centered on its point, and an export clips it to the image.
    start_distances: FloatArray = centers - objects.boxes[:, :2]
    stop_distances: FloatArray = objects.boxes[:, 2:] - centers
    sizes: FloatArray = 2 * np.maximum(start_distances, stop_distances)
    is_sizeless = is_box | (origins == ExtentOrigin.ASSUMED)
    return replace(
        objects,
        boxes=np.where(is_box[:, None], objects.boxes, np.tile(centers, 2)),
        is_box=is_box,
        sizes=np.where(is_sizeless[:, None], 0, sizes),
        extent_origins=origins.astype(np.uint8),
    )


def create_other_shape(label: str, vertices: Sequence[Any], shape_type: str) -> dict[str, Any]:
    points = parse_coordinates(vertices, 2).tolist()
    return {"label": label, "points": points, "group_id": None, "shape_type": shape_type, "flags": {}}


def create_reader(suffix: str, read_file: EntryReader, is_match: Callable[[Path], bool] | None = None) -> EntryReader:
    """Return the reader of one file, or of the files with `suffix` under a directory that pass `is_match`."""

    def read_files(path: Path) -> Iterator[Entry | FileError]:
        paths = [path]
        if path.is_dir():
            names = (parts for parts in list_files(path) if parts[-1].lower().endswith(suffix))
            if not (paths := list(filter(is_match, (path.joinpath(*parts) for parts in names)))):
                raise FileError(path, f"it contains no {suffix} file of this format")
        for file_path in paths:
            try:
                yield from read_file(file_path)
            except FileError as error:
                yield error

    return read_files


def create_xml_reader(root_tag: str, read_file: EntryReader) -> EntryReader:
    """Skip the files of other formats. One without any tag is kept, so that its failure is reported."""
    return create_reader(".xml", read_file, lambda path: read_root_tag(path) in (root_tag, None))


def read_root_tag(path: Path) -> str | None:
    match = re.search(rb"<(\w+)[\s/>]", re.sub(rb"(?s)<!--.*?-->", b"", read_head(path)))
    return match[1].decode() if match else None


def read_head(path: Path) -> bytes:
    """Return the start of the file, which tells its format."""
    return read_bytes(path, MAX_DATASET_FILE_BYTES)[:4096]


@contextmanager
def open_xml(path: Path, root_tag: str, format_name: str) -> Iterator[ElementTree.Element]:
    """Yield the root of a file that describes one image. Malformed values in the block raise FileError."""
    with translate_xml_errors(path):
        root = ElementTree.fromstring(read_bytes(path))
    check_root_tag(path, root, root_tag)
    with translate_errors(path, f"not a {format_name} file"):
        yield root


def check_root_tag(path: Path, root: ElementTree.Element, expected_tag: str) -> None:
    if root.tag != expected_tag:
        raise FileError(path, f"not a file of this format: its root is <{root.tag:.80}> instead of <{expected_tag}>")


def get_child_text(element: ElementTree.Element, tag: str) -> str:
    """Raises KeyError if the child is absent or empty."""
    if not (text := element.findtext(tag, "").strip()):
        raise KeyError(f"<{tag}>")
    return text
