"""The counts of one image, and how the image takes part in a directory's results."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from ...annotation.dataset import ImageRecord
from ...annotation.metadata import CaptureMetadata
from ...annotation.objects import FloatArray
from ..uncertainty import CountEstimate


@dataclass(frozen=True, eq=False)
class LabelCount:
    estimate: CountEstimate
    points: FloatArray
    """(N, 2) in pixels of the upright image."""
    object_side: float

    @classmethod
    def create_exact(cls, points: FloatArray, object_side: float) -> LabelCount:
        return cls(CountEstimate(len(points), len(points), len(points)), points, object_side)


type Counts = Mapping[str, LabelCount]
"""Label -> count. A label that is absent was not counted, which differs from a count of 0."""


def encode_counts(counts: Counts) -> dict[str, Any]:
    return {
        label: {
            "count": int(value.estimate.count),
            "low": int(value.estimate.low),
            "high": int(value.estimate.high),
            "variance": float(value.estimate.variance),
            "bias_deviation": float(value.estimate.bias_deviation),
            "object_side": float(value.object_side),
            "points": base64.b64encode(value.points.astype("<f4").tobytes()).decode(),
        }
        for label, value in counts.items()
    }


def decode_counts(document: Mapping[str, Any]) -> Counts:
    return {
        label: LabelCount(
            CountEstimate(value["count"], value["low"], value["high"], value["variance"], value["bias_deviation"]),
            np.frombuffer(base64.b64decode(value["points"]), "<f4").reshape(-1, 2),
            value["object_side"],
        )
        for label, value in document.items()
    }


class ImageState(Enum):
    CHECKED = auto()
    """A person finished the annotation."""
    AUTOMATIC = auto()
    """The model counted the image."""
    PENDING = auto()
    FAILED = auto()
    DUPLICATE = auto()
    EXCLUDED = auto()

    @property
    def is_counted(self) -> bool:
        return self in (ImageState.CHECKED, ImageState.AUTOMATIC)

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
    counts: Counts = field(default_factory=dict)
    """Empty unless `state.is_counted`."""
    note: str = ""
    """Why the image is left out, or why its count may be unreliable."""
    checked_by: str = ""
    image_size: tuple[int, int] = (1, 1)
    image_signature: str = ""
    """It changes when the image file does."""
    capture: CaptureMetadata = field(default_factory=CaptureMetadata)
