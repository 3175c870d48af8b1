"""The outcome of a training run, and the provenance stored in its model file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..annotation.model import get_current_time
from ..annotation.version import VERSION
from .evaluation import Metrics
from .samples import Sample

# How much relative error a unit of F1 is worth. F1 is the steadier figure on a few images.
_F1_WEIGHT = 3.0


@dataclass(frozen=True)
class TrainingResult:
    output_path: Path
    before: Metrics | None
    """The starting model on the validation images; None for a model trained from scratch."""
    after: Metrics | None
    """The new model on the validation images; None if there were none."""

    @property
    def is_better(self) -> bool:
        if self.before is None or self.after is None:
            return False
        f1_gain = self.after.f1 - self.before.f1
        return f1_gain >= 0 and _F1_WEIGHT * f1_gain + self.before.relative_error - self.after.relative_error > 0


def describe_provenance(training: Sequence[Sample], validation: Sequence[Sample]) -> dict[str, Any]:
    """Name directories without their paths, since model files are passed on to other people."""
    return {
        "created": get_current_time(),
        "maskcount_version": VERSION,
        "training_image_count": len(training),
        "validation_image_count": len(validation),
        "images_per_directory": dict(Counter(sample.group.resolve().name for sample in training)),
    }
