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
# A smaller gain is noise, and not worth counting the directory again.
_MIN_GAIN = 0.005


@dataclass(frozen=True)
class TrainingResult:
    output_path: Path
    before: Metrics | None
    """The starting model on the validation images; None for a model trained from scratch."""
    after: Metrics | None
    """The new model on the validation images, by cross-validation if it was fine-tuned; None if there were none."""
    is_written: bool = True
    """False if an existing file at `output_path` was kept."""

    @property
    def is_better(self) -> bool:
        if self.before is None or self.after is None:
            return False
        f1_gain = self.after.f1 - self.before.f1
        return (
            f1_gain >= 0 and _F1_WEIGHT * f1_gain + self.before.relative_error - self.after.relative_error > _MIN_GAIN
        )

    @property
    def summary(self) -> str:
        """One sentence on what the training gained."""
        before, after = self.before, self.after
        if before is None or after is None:
            return "The new model was not compared with another; that takes at least two finished images."
        verdict = "is better" if self.is_better else "is not better"
        return (
            f"The new model {verdict}{'' if self.is_written else ' and was not written'}: on {after.image_count} "
            f"held-out images, the count error went from {before.relative_error:.1%} to {after.relative_error:.1%}, "
            f"and the corrections per 100 objects from {100 * before.correction_rate:.0f} "
            f"to {100 * after.correction_rate:.0f}."
        )


def describe_provenance(training: Sequence[Sample], validation: Sequence[Sample]) -> dict[str, Any]:
    """Name directories without their paths, since model files are passed on to other people."""
    return {
        "created": get_current_time(),
        "maskcount_version": VERSION,
        "training_image_count": len(training),
        "validation_image_count": len(validation),
        "images_per_directory": dict(Counter(sample.group.resolve().name for sample in training)),
    }
