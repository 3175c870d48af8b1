"""What `maskcount count` records in the LabelMe files that it writes, besides the points."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..annotation.model import EXTENSION_KEY, Annotation, compute_json_hash
from ..annotation.objects import Point
from ..annotation.serialization import decode_file_value, encode_value
from .uncertainty import CountEstimate


@dataclass(frozen=True)
class StoredEstimate(CountEstimate):
    object_side: float | None = None
    questions: tuple[Point, ...] = ()

    def __post_init__(self) -> None:
        if min(self.count, self.low, self.high, self.variance, self.bias_deviation, self.object_side or 0) < 0:
            raise ValueError("a value is negative")

    def shift(self, count: int) -> CountEstimate:
        """Return the estimate after edits to the shapes have changed the count to `count`."""
        offset = count - self.count
        low, high = max(self.low + offset, 0), max(self.high + offset, count)
        return CountEstimate(count, low, high, self.variance, self.bias_deviation)


@dataclass(frozen=True)
class StoredCount:
    """Each field is a key under `maskcount`."""

    estimates: Mapping[str, StoredEstimate] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def read_stored_count(annotation: Annotation, path: Path) -> StoredCount:
    """Raises FileError for `path` if a value is malformed."""
    return decode_file_value(StoredCount, annotation.source.get(EXTENSION_KEY, {}), EXTENSION_KEY, path)


def store_count(annotation: Annotation, stored: StoredCount) -> Annotation:
    values = encode_value(stored) | {"written_status": annotation.status, "boxes_hash": _hash_boxes(annotation)}
    for key, value in values.items():
        annotation = annotation.set_extension(key, value)
    return annotation


def is_count_output(annotation: Annotation) -> bool:
    """Return whether `count` wrote `annotation`, and it still has the status and the boxes that it had then."""
    if annotation.status != annotation.get_extension("written_status"):
        return False
    if (boxes_hash := annotation.get_extension("boxes_hash")) is not None:
        return bool(boxes_hash == _hash_boxes(annotation))
    # MaskCount 0.1 stored only a hash of all shapes, with the labels as spelled.
    objects = annotation.objects
    return bool(annotation.get_extension("shapes_hash") == annotation.hash_shapes(objects.labels, objects.boxes))


def _hash_boxes(annotation: Annotation) -> str:
    tables = (annotation.objects, annotation.rejected)
    return compute_json_hash([sorted(table.boxes[table.is_box].round(2).tolist()) for table in tables])
