"""The defaults of a training run, per preset and device."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ..loop import Schedule

# The rest of `max_minutes` is for the mask projection and for validation.
_OPTIMIZATION_TIME_FRACTION = 0.8
_UNLIMITED_STEP_COUNT = 1_000_000


@dataclass(frozen=True)
class PresetSettings:
    schedule: Schedule
    working_side: int
    """The default of `ModelConfig.working_side`."""
    batch_size: int
    """Per process."""
    crop_size: int
    """The side in pixels of the windows that the loss sees. A multiple of 32."""
    learning_rate: float = 1e-3
    backbone_learning_rate: float = 3e-4
    """Of the `bayesian` preset's pretrained layers."""
    replay_factor: int = 1
    """The number of crops that the `paper` preset takes, on average, from each encoded tile."""
    mask_tile_count: int = 0
    """The number of tiles in the `paper` preset's first stage."""

    @classmethod
    def for_device(
        cls, preset: str, device_type: str, step_count: int | None, max_minutes: float | None, seed: int
    ) -> PresetSettings:
        """With only `max_minutes`, the time alone ends the run."""
        is_cpu = device_type == "cpu"
        step_count = step_count or (_UNLIMITED_STEP_COUNT if max_minutes else 2000)
        max_seconds = max_minutes and 60 * max_minutes * _OPTIMIZATION_TIME_FRACTION
        schedule = Schedule(step_count, max_seconds, seed, weight_decay=1e-4)
        if is_cpu:
            settings = cls(schedule, working_side=24, batch_size=4, crop_size=128)
        else:
            settings = cls(schedule, working_side=32, batch_size=16, crop_size=256)
        if preset == "bayesian":
            return settings
        # CLIP takes about a second per tile on a CPU, so a short run affords few.
        tile_count = int(min(step_count / 40, 2 * (max_minutes or math.inf), 50)) + 1 if is_cpu else 100
        return replace(settings, replay_factor=24 if is_cpu else 6, mask_tile_count=tile_count)
