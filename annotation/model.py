"""The annotation of one image: an immutable value, changed with `dataclasses.replace`."""

from __future__ import annotations

import getpass
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from typing import Any

from .objects import BoolArray, Objects
from .regions import Region, mask_included_points


class Status(StrEnum):
    NEW = "new"
    """No annotation file exists."""
    EXTERNAL = "external"
    """Another tool wrote the file, so its completeness is unknown."""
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
    position: tuple[float, float]
    text: str
    author: str
    time: str
    is_resolved: bool = False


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
    checked_cells: tuple[tuple[float, float, float, float], ...] = ()
    """Boxes in which a person has confirmed every object."""
    status: Status = Status.NEW
    finished_labels: tuple[str, ...] = ()
    """The labels that are complete in this image, including those with no object."""
    events: tuple[StatusEvent, ...] = ()
    comments: tuple[Comment, ...] = ()
    editing_seconds: float = 0.0
    """Time that the image was open in the editor before it was finished; 0 when unknown."""
    other_shapes: tuple[Mapping[str, Any], ...] = ()
    """LabelMe shapes that are neither points nor rectangles, kept verbatim."""
    source: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The top-level keys of the file that this was read from. It preserves keys of other tools."""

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
        return dict.fromkeys(labels, 0) | Counter(self.objects.labels[self.is_counted].tolist())

    @cached_property
    def shapes_hash(self) -> str:
        """A digest of everything that determines the counts. It does not depend on the order of the shapes."""
        rows = sorted(zip(self.objects.labels.tolist(), (self.objects.boxes.round(2) + 0.0).tolist(), strict=True))
        regions = [(region.is_excluded, [[float(x), float(y)] for x, y in region.vertices]) for region in self.regions]
        return hashlib.sha256(json.dumps([rows, regions]).encode()).hexdigest()[:32]

    @property
    def is_finished(self) -> bool:
        return self.status in (Status.FINISHED, Status.APPROVED)

    def is_ground_truth(self, *, assume_finished: bool = False) -> bool:
        """Return whether training, evaluation and export may take the objects as complete.

        A file from another tool is complete when it has points or no shapes. Rectangles alone may be just exemplars.
        """
        if self.status is Status.EXTERNAL:
            is_empty = not len(self.objects) and not self.other_shapes
            return assume_finished or is_empty or not self.objects.is_box.all()
        return self.is_finished

    def record_status(
        self, status: Status, *, author: str | None = None, reason: str = "", finished_labels: Iterable[str] = ()
    ) -> Annotation:
        """Return a copy with `status` and an event that records the author, the time and the shapes' hash."""
        event = StatusEvent(status, author or get_user_name(), get_current_time(), reason, self.shapes_hash)
        labels = self.finished_labels
        if status in (Status.FINISHED, Status.APPROVED):
            labels = tuple(dict.fromkeys((*labels, *finished_labels, *self.objects.label_names)))
        return replace(self, status=status, events=(*self.events, event), finished_labels=labels)

    def void_stale_approval(self) -> Annotation:
        """Return a copy that is merely finished if the shapes changed after the approval, in any tool."""
        if self.status is Status.APPROVED and not (self.events and self.events[-1].shapes_hash == self.shapes_hash):
            return replace(self, status=Status.FINISHED)
        return self
