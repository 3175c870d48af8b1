"""The result of counting one image."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from ..annotation.dataset import ImageRecord
from ..annotation.exemplars import Exemplar
from ..annotation.model import Annotation, Status
from ..annotation.objects import FloatArray
from ..annotation.proposal import Proposal, accept_candidates
from .learner import apply_decisions
from .stored_counts import StoredCount, read_stored_count
from .uncertainty import CountEstimate, estimate_count


@dataclass(frozen=True, eq=False)
class DirectoryExemplar:
    exemplar: Exemplar
    is_pinned: bool = False
    source: ImageRecord | None = None
    """The image that it was selected from. None for one that is pinned or stored in the model."""


@dataclass(frozen=True, eq=False)
class ImageResult:
    """The count of one image. Its three proposals have the same candidate rows, and are None if it needs none."""

    record: ImageRecord | None
    """None for an image that was given as an array."""
    annotation: Annotation
    """What a person has confirmed."""
    original: Proposal | None = None
    """The network's output."""
    held_out: Proposal | None = None
    """`original`, corrected and calibrated by the directory's other images."""
    exemplars: tuple[DirectoryExemplar, ...] = ()
    """The exemplars from outside the image that were used."""
    is_complete: bool = False
    """The annotation is the count, and the proposals serve only for comparison."""
    notes: tuple[str, ...] = ()
    """Warnings about the annotation file."""
    default_labels: tuple[str, ...] = ()
    """The labels of an image that names none, such as another tool's file without shapes."""

    def update(self, annotation: Annotation) -> ImageResult:
        """Return the result for an edited `annotation` with the same boxes. It needs no network."""
        return replace(self, annotation=annotation)

    @cached_property
    def proposal(self) -> Proposal | None:
        """`held_out`, corrected by the decisions in `annotation`."""
        if self.held_out is None or self.is_complete:
            return None
        return apply_decisions(self.held_out, self.annotation)

    @cached_property
    def counted_annotation(self) -> Annotation:
        """The confirmed objects plus the proposed points."""
        return self.annotation if self.proposal is None else accept_candidates(self.annotation, self.proposal)

    @cached_property
    def stored(self) -> StoredCount:
        """What `count` recorded in an unreviewed file, if that file is not counted again. Raises FileError."""
        if self.record is None or self.held_out is not None or self.annotation.status is not Status.UNREVIEWED:
            return StoredCount()
        return read_stored_count(self.annotation, self.record.annotation_path)

    @property
    def labels(self) -> tuple[str, ...]:
        counted_labels = self.stored.estimates if self.proposal is None else self.proposal.labels
        return tuple(dict.fromkeys([*counted_labels, *self.annotation.counts])) or self.default_labels

    @property
    def count(self) -> int:
        """The number of objects of all labels."""
        return len(self.counted_annotation.counted_objects)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Sentences on why the result may be unreliable."""
        return (*self.notes, *(self.stored if self.proposal is None else self.proposal).warnings)

    def get_points(self, label: str | None = None) -> FloatArray:
        """Return the centers (N, 2) of the objects of `label`, or of all labels. Exemplars are included."""
        objects = self.counted_annotation.counted_objects
        return objects.centers if label is None else objects.centers[objects.labels == label]

    def get_boxes(self, label: str | None = None) -> FloatArray:
        """Return the boxes (N, 4) as x1, y1, x2, y2, parallel to `get_points(label)`."""
        boxes = self.counted_annotation.counted_extents
        return boxes if label is None else boxes[self.counted_annotation.counted_objects.labels == label]

    @property
    def boxes(self) -> FloatArray:
        """The boxes (N, 4) of the objects of all labels."""
        return self.get_boxes()

    def get_object_side(self, label: str) -> float:
        """Return the typical side of the objects of `label`, in pixels."""
        if self.held_out is not None:
            return self.held_out.get_object_side(label)
        stored = self.stored.estimates.get(label)
        return (stored and stored.object_side) or self.annotation.get_object_side(label)

    def estimate_count(self, label: str) -> CountEstimate:
        """Return the count of `label` and its 90% prediction interval."""
        if stored := self.stored.estimates.get(label):
            return stored.shift(self.annotation.counts.get(label, 0))
        return estimate_count(self.annotation, self.proposal, label)
