"""The counts of one image, and how the image takes part in a directory's results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum
from functools import cached_property

import numpy as np

from ...annotation.dataset import ImageRecord
from ...annotation.metadata import CaptureMetadata
from ...annotation.objects import Box, FloatArray
from ...annotation.regions import Region
from ...annotation.sizes import Scale
from ..uncertainty import CountEstimate
from .areas import Areas


@dataclass(frozen=True, eq=False)
class LabelMeasurement:
    estimate: CountEstimate = field(default_factory=lambda: CountEstimate(0, 0, 0))
    points: FloatArray = field(default_factory=lambda: np.zeros((0, 2)))
    """(N, 2) in pixels of the upright image."""
    sizes: FloatArray = field(default_factory=lambda: np.zeros(0))
    """(M,) the sizes in pixels of the objects whose extent was drawn or predicted."""
    object_side: float = 1.0
    areas: Areas = field(default_factory=Areas)


type Counts = Mapping[str, LabelMeasurement]
"""Label -> count. A label that is absent was not counted, which differs from a count of 0."""


@dataclass(frozen=True, eq=False)
class Measurement:
    """What a survey keeps of an `ImageResult`, whose proposals are too large to hold for a whole directory."""

    counts: Counts = field(default_factory=dict)
    checked_cells: tuple[Box, ...] = ()
    """The cells that are checked for every label of `counts`."""
    regions: tuple[Region, ...] = ()
    scale: Scale | None = None
    warning: str = ""
    doubt: float = 0.0
    """The probability that the most doubtful undecided candidate is counted wrongly."""

    @property
    def is_open(self) -> bool:
        """Whether a part of the image has a count that nobody checked."""
        return any(count.areas.open_share for count in self.counts.values())


class ImageState(StrEnum):
    """The values are the `status` column of the CSV report."""

    CHECKED = "checked"
    IMPORTED = "imported"
    AUTOMATIC = "unchecked"
    PENDING = "pending"
    FAILED = "failed"
    DUPLICATE = "duplicate"
    EXCLUDED = "excluded"

    @property
    def is_complete(self) -> bool:
        return self in (ImageState.CHECKED, ImageState.IMPORTED)

    @property
    def is_counted(self) -> bool:
        return self.is_complete or self is ImageState.AUTOMATIC

    @property
    def is_left_out(self) -> bool:
        return self in (ImageState.FAILED, ImageState.DUPLICATE, ImageState.EXCLUDED)


@dataclass(frozen=True, eq=False)
class ImageEntry:
    record: ImageRecord
    name: str
    """The path relative to the survey's directory, with forward slashes. It is unique."""
    group: str
    state: ImageState
    measurement: Measurement = field(default_factory=Measurement)
    """Empty unless `state.is_counted`."""
    visit: date | None = None
    note: str = ""
    """Why the image is left out, or why its count may be unreliable."""
    checked_by: str = ""
    image_size: tuple[int, int] = (1, 1)
    digest: str = ""
    """Of the image's content."""
    capture: CaptureMetadata = field(default_factory=CaptureMetadata)

    @property
    def counts(self) -> Counts:
        return self.measurement.counts

    @property
    def object_count(self) -> int:
        return sum(count.estimate.count for count in self.counts.values())

    @property
    def is_open(self) -> bool:
        return self.measurement.is_open

    @cached_property
    def points(self) -> FloatArray:
        """(N, 2) the objects of all labels."""
        return np.concatenate([np.zeros((0, 2)), *(count.points for count in self.counts.values())])
