"""What the reader of each import format returns, and the parsing that they share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FileError
from ..limits import MAX_COORDINATE, MAX_SHAPE_COUNT
from ..objects import FloatArray, Objects
from .image_lookup import list_files


class CoordinateFrame(Enum):
    UPRIGHT = auto()
    """Pixels after EXIF orientation, unless the declared size shows otherwise."""
    STORED = auto()
    """Pixels before EXIF orientation."""
    NORMALIZED = auto()
    """Fractions of the upright image's width and height."""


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
    """LabelMe shapes that are kept but not counted."""
    is_complete: bool = True
    """False if the format cannot tell an image without objects from one that nobody annotated."""
    has_distinct_objects: bool = True
    """Each row is another object, even a point in the middle of a box."""
    finished_labels: tuple[str, ...] | None = None
    """None for all labels of the dataset."""
    name_length: int | None = None
    """How many trailing parts of the image's path the output keeps. None for those that `image_name` declares."""
    omitted_counts: Mapping[str, int] = field(default_factory=dict)
    """Reason -> the number of shapes that the reader left out."""


type EntryReader = Callable[[Path], Iterable[Entry | FileError]]
"""Reads a dataset's file or directory. It yields the failure of an entry or file, so the others go on."""


@contextmanager
def translate_errors(path: Path, location: str) -> Iterator[None]:
    """Turn the errors that malformed values raise in the block into a FileError that names `location`."""
    try:
        yield
    except KeyError as error:
        raise FileError(path, f"{location}: missing {error!s:.80}") from error
    except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise FileError(path, f"{location}: {error!s:.200}") from error


def parse_entry(path: Path, location: str, parse: Callable[..., Entry], *arguments: Any) -> Entry | FileError:
    """Return `parse(*arguments)`, or the FileError for its malformed values."""
    try:
        with translate_errors(path, location):
            return parse(*arguments)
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


def create_objects(boxes: FloatArray, labels: Sequence[str], is_box: Sequence[bool]) -> Objects:
    """Return (N, 4) `boxes` as objects. A row that is not a box becomes a point at its center."""
    objects = replace(Objects.from_boxes(boxes, labels), is_box=np.array(is_box, bool))
    return replace(objects, boxes=np.where(objects.is_box[:, None], objects.boxes, np.tile(objects.centers, 2)))


def create_other_shape(label: str, vertices: FloatArray, shape_type: str) -> dict[str, Any]:
    return {"label": label, "points": vertices.tolist(), "group_id": None, "shape_type": shape_type, "flags": {}}


def read_annotation_files(paths: Sequence[Path], read_file: EntryReader) -> Iterator[Entry | FileError]:
    """Yield the entries of all `paths`, and the failure of each file that is unreadable as a whole."""
    for path in paths:
        try:
            yield from read_file(path)
        except FileError as error:
            yield error


def find_annotation_files(path: Path, suffix: str, predicate: Callable[[Path], bool] | None = None) -> list[Path]:
    """Return `path` if it is a file, and otherwise the files with `suffix` under it that pass `predicate`."""
    if not path.is_dir():
        return [path]
    paths = [path.joinpath(*parts) for parts in list_files(path) if parts[-1].lower().endswith(suffix)]
    paths = list(filter(predicate, paths))
    if not paths:
        raise FileError(path, f"it contains no {suffix} file of this format")
    return paths
