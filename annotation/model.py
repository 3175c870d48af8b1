"""The annotation of one image: an immutable value, changed with `dataclasses.replace`."""

from __future__ import annotations

import getpass
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .labels import LabelSet, get_label_key
from .matching import estimate_object_side
from .objects import BoolArray, Box, ExtentOrigin, FloatArray, Objects, Point, make_boxes
from .regions import Region, mask_included_points, mask_points_in_boxes
from .sizes import Scale, ScaleLine

EXTENSION_KEY = "maskcount"
"""The top-level key of a LabelMe file that holds everything but the shapes."""


class Status(StrEnum):
    NEW = "new"
    """No annotation file exists."""
    EXTERNAL = "external"
    """Another tool wrote the shapes. `Project.get_completeness` decides whether they are complete."""
    UNREVIEWED = "unreviewed"
    """`count` wrote the file and nobody has checked it."""
    DRAFT = "draft"
    FINISHED = "finished"
    APPROVED = "approved"
    NEEDS_REWORK = "needs_rework"
    EXCLUDED = "excluded"


@dataclass(frozen=True)
class StatusEvent:
    status: Status
    author: str
    time: str
    """ISO 8601 in UTC."""
    reason: str = ""
    shapes_hash: str = ""
    """`Annotation.shapes_hash` at the time of the event."""


@dataclass(frozen=True)
class Comment:
    position: Point
    text: str
    author: str
    time: str
    is_resolved: bool = False


@dataclass(frozen=True)
class Answer:
    """A quick-check answer. Its effect is a point or a rejection; this records what the model had expected."""

    position: Point
    label: str
    is_object: bool
    score: float


@dataclass(frozen=True)
class Square:
    """A spot-check square, in which a person has confirmed every object of `labels`."""

    box: Box
    labels: tuple[str, ...] = ()
    """Empty for all labels."""

    def mask_points(self, points: FloatArray, labels: NDArray[np.object_]) -> BoolArray:
        """Return which of the (N, 2) `points` with the (N,) `labels` the square covers."""
        is_covered = mask_points_in_boxes(points, [self.box])
        if self.labels:
            is_covered[is_covered] = [label in self.labels for label in labels[is_covered]]
        return is_covered


def compute_json_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def get_user_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


def get_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Annotation:
    image_size: tuple[int, int]
    """Width and height of the upright image."""
    objects: Objects = field(default_factory=Objects.create_empty)
    """Confirmed objects. The boxes are also the exemplars."""
    rejected: Objects = field(default_factory=Objects.create_empty)
    """Deleted proposals (points) and negative exemplars (boxes)."""
    regions: tuple[Region, ...] = ()
    checked_cells: tuple[Box, ...] = ()
    """Boxes in which a person has confirmed every object."""
    status: Status = Status.NEW
    finished_labels: tuple[str, ...] = ()
    """The labels that are complete in this image, including those with no object."""
    events: tuple[StatusEvent, ...] = ()
    comments: tuple[Comment, ...] = ()
    editing_seconds: float = 0.0
    """Time that the image was open in the editor before it was finished; 0 when unknown."""
    other_shapes: tuple[Mapping[str, Any], ...] = ()
    """LabelMe shapes that are not objects, kept verbatim."""
    source: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The top-level keys of the file that this was read from. It preserves keys of other tools."""
    squares: tuple[Square, ...] = ()
    answers: tuple[Answer, ...] = ()
    scale_line: ScaleLine | None = None
    image_scale: Scale | None = field(default=None, compare=False)
    """The scale that the image file declares, as a GeoTIFF does. It is not stored."""
    is_imported_complete: bool = False
    """Another tool's file is known to be complete, whatever its shapes suggest now."""

    @cached_property
    def is_counted(self) -> BoolArray:
        """Per row of `objects`: it is included by the regions and does not repeat a box."""
        return self.objects.is_distinct & mask_included_points(self.objects.centers, self.regions)

    @cached_property
    def counted_objects(self) -> Objects:
        return self.objects[self.is_counted]

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of confirmed objects per label. A finished label with no object has count 0."""
        labels = (*self.objects.label_names, *self.finished_labels)
        if len(self.objects.label_names) == 1:
            return dict.fromkeys(labels, 0) | {labels[0]: int(self.is_counted.sum())}
        return dict.fromkeys(labels, 0) | Counter(self.objects.labels[self.is_counted].tolist())

    @cached_property
    def _object_sides(self) -> dict[str, float]:
        return {}

    def get_object_side(self, label: str) -> float:
        """Return the typical side of `label`, or that of all objects if the image has none of it."""
        if label not in self._object_sides:
            has_label = self.objects.labels == label
            objects = self.objects[has_label] if has_label.any() and not has_label.all() else self.objects
            self._object_sides[label] = estimate_object_side(objects, self.image_size)
        return self._object_sides[label]

    @cached_property
    def row_sides(self) -> FloatArray:
        """(N,) the typical side of each object's label."""
        sides = np.zeros(len(self.objects))
        for label in self.objects.label_names:
            sides[self.objects.labels == label] = self.get_object_side(label)
        return sides

    @cached_property
    def extent_sizes(self) -> FloatArray:
        """(N, 2) the width and height of each object. An unknown size is the mean of its label's known ones."""
        objects = self.objects
        sizes = objects.extent_sizes.copy()
        is_known = (sizes[:, 0] > 0) & (sizes[:, 1] > 0)
        for label in () if is_known.all() else objects.label_names:
            has_label = objects.labels == label
            known_sizes = sizes[has_label & is_known]
            typical_size = known_sizes.mean(axis=0) if len(known_sizes) else self.get_object_side(label)
            sizes[has_label & ~is_known & ~objects.is_box] = typical_size
        return sizes

    @cached_property
    def extent_sides(self) -> FloatArray:
        """(N,) the size of each object: sqrt(width * height) in pixels."""
        return np.asarray(np.sqrt(self.extent_sizes[:, 0] * self.extent_sizes[:, 1]))

    def measure_sizes(self, label: str) -> FloatArray:
        """Return the sizes in pixels of the counted objects of `label`. An assumed extent measures nothing."""
        is_measured = self.is_counted & (self.objects.extent_origins != ExtentOrigin.ASSUMED)
        sizes: FloatArray = self.extent_sides[is_measured & (self.objects.labels == label)]
        return sizes

    @cached_property
    def extents(self) -> FloatArray:
        """(N, 4) a box for each row of `objects`, clipped to the image."""
        objects = self.objects
        boxes = np.where(objects.is_box[:, None], objects.boxes, make_boxes(objects.centers, self.extent_sizes))
        return boxes.clip(0, np.tile(self.image_size, 2)) if all(self.image_size) else boxes

    @cached_property
    def counted_extents(self) -> FloatArray:
        return self.extents[self.is_counted]

    def covers_label(self, label: str) -> bool:
        """Return whether the annotator looked for `label`. A file that does not say covers all labels."""
        if not self.finished_labels and (self.status is Status.EXTERNAL or not len(self.objects)):
            return True
        return label in LabelSet(self.counts)

    def mask_checked_points(self, points: FloatArray, labels: NDArray[np.object_]) -> BoolArray:
        """Return which of the (N, 2) `points` with the (N,) `labels` are in a checked cell or square."""
        is_checked = mask_points_in_boxes(points, self.checked_cells)
        for square in self.squares:
            is_checked |= square.mask_points(points, labels)
        return is_checked

    def hash_shapes(self, labels: Iterable[str], boxes: FloatArray) -> str:
        rows = sorted(zip(labels, (boxes.round(2) + 0.0).tolist(), strict=True))
        regions = [(region.is_excluded, [[float(x), float(y)] for x, y in region.vertices]) for region in self.regions]
        return compute_json_hash([rows, regions])

    @cached_property
    def shapes_hash(self) -> str:
        """A digest of everything that determines the counts, whatever the shapes' order and the labels' spelling."""
        return self.hash_shapes(map(get_label_key, self.objects.labels.tolist()), self.objects.boxes)

    @cached_property
    def decisions_hash(self) -> str:
        """A digest of everything that the model's count takes from this annotation."""
        objects, rejected = self.objects, self.rejected
        columns = (objects.boxes, objects.origins, objects.sizes, objects.extent_origins, rejected.boxes)
        return compute_json_hash(
            [
                self.shapes_hash,
                [hashlib.sha256(column.tobytes()).hexdigest() for column in columns],
                [rejected.labels.tolist(), self.finished_labels, self.status, self.is_imported_complete],
                [self.checked_cells, [(square.box, square.labels) for square in self.squares], repr(self.scale_line)],
            ]
        )

    def get_extension(self, key: str, default: Any = None) -> Any:
        """Return the JSON value under `maskcount.<key>` that no field of this class represents."""
        return self.source.get(EXTENSION_KEY, {}).get(key, default)

    def set_extension(self, key: str, value: Any) -> Annotation:
        """Return a copy with the JSON `value` under `maskcount.<key>`. None removes the key."""
        extension = {**self.source.get(EXTENSION_KEY, {}), key: value}
        if value is None:
            del extension[key]
        return replace(self, source={**self.source, EXTENSION_KEY: extension})

    @property
    def is_finished(self) -> bool:
        return self.status in (Status.FINISHED, Status.APPROVED)

    def record_status(
        self, status: Status, *, author: str | None = None, reason: str = "", finished_labels: Iterable[str] = ()
    ) -> Annotation:
        """Return a copy with `status` and an event that records the author, the time and the shapes' hash."""
        event = StatusEvent(status, author or get_user_name(), get_current_time(), reason, self.shapes_hash)
        labels = self.finished_labels
        if status in (Status.FINISHED, Status.APPROVED):
            labels = tuple(dict.fromkeys((*labels, *finished_labels, *self.objects.label_names)))
        return replace(self, status=status, events=(*self.events, event), finished_labels=labels)

    def mark_imported(self, labels: Iterable[str] = ()) -> Annotation:
        """Return a copy that is complete, but that no user has checked. With `labels` it is complete only for those."""
        return replace(self, status=Status.EXTERNAL, finished_labels=tuple(labels), is_imported_complete=True)

    def map_labels(self, get_new_label: Callable[[str], str]) -> Annotation:
        """Return a copy with each label replaced wherever it occurs, or this annotation if none changes."""
        labels = [*self.objects.label_names, *self.finished_labels, *self.rejected.label_names]
        labels += [label for square in self.squares for label in square.labels]
        estimates = self.get_extension("estimates")  # `count` writes one per label.
        labels += list(estimates) if isinstance(estimates, dict) else []
        new_labels = {label: get_new_label(label) for label in (*labels, *(answer.label for answer in self.answers))}
        if all(label == new_label for label, new_label in new_labels.items()):
            return self

        def map_table(table: Objects) -> Objects:
            return replace(table, labels=np.array([new_labels[label] for label in table.labels.tolist()], object))

        def map_names(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(dict.fromkeys(new_labels[name] for name in names))

        if isinstance(estimates, dict):
            estimates = {new_labels[label]: estimate for label, estimate in estimates.items()}
        return replace(
            self if estimates is None else self.set_extension("estimates", estimates),
            objects=map_table(self.objects),
            rejected=map_table(self.rejected),
            finished_labels=map_names(self.finished_labels),
            squares=tuple(replace(square, labels=map_names(square.labels)) for square in self.squares),
            answers=tuple(replace(answer, label=new_labels[answer.label]) for answer in self.answers),
        )

    def replace_shapes_hash(self, old_hash: str) -> Annotation:
        """Return a copy whose events with `old_hash` hold for the current shapes."""
        events = (
            replace(event, shapes_hash=self.shapes_hash) if event.shapes_hash == old_hash else event
            for event in self.events
        )
        return replace(self, events=tuple(events))

    def void_stale_approval(self) -> Annotation:
        """Return a copy that is merely finished if the shapes changed after the approval, in any tool."""
        if self.status is Status.APPROVED and not (self.events and self.events[-1].shapes_hash == self.shapes_hash):
            return replace(self, status=Status.FINISHED)
        return self
