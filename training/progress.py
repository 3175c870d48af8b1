"""Progress of a training run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    stage: str
    completed: int
    total: int
    loss: float | None = None


type ProgressCallback = Callable[[Progress], None]
"""It may raise to cancel the run."""


def ignore_progress(progress: Progress) -> None:
    pass
