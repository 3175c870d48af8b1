"""The defaults of a training run, per preset and device."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ..loop import Schedule

_DEFAULT_STEP_COUNT = 5000
_UNLIMITED_STEP_COUNT = 1_000_000
_MAX_CACHED_TILE_COUNT = 256
_MAX_MASK_TILE_COUNT = 100


@dataclass(frozen=True)
class PresetSettings:
    schedule: Schedule
    working_side: int
    """The default of `ModelConfig.working_side`."""
    batch_size: int
    """Per process."""
    crop_size: int
    """The side in pixels of the windows that the loss sees. A multiple of 32."""
    learning_rate: float = 3e-3

    # The `bayesian` preset.
    backbone_learning_rate: float = 5e-4
    freezes_first_stage: bool = False

    # The `paper` preset.
    mask_tile_count: int = 0
    """The number of tiles on which the mask projection is trained."""
    region_size: int = 0
    """The side in pixels of the parts of a tile that ResNet-50 encodes. A multiple of 32."""
    cached_tile_count: int = 0
    """The number of encoded tiles from which crops are drawn."""
    replay_factor: int = 1
    """The number of crops after which a new tile replaces the oldest."""

    @classmethod
    def for_device(
        cls, preset: str, device_type: str, step_count: int | None, max_minutes: float | None, seed: int
    ) -> PresetSettings:
        """With only `max_minutes`, the time alone ends the run."""
        is_cpu = device_type == "cpu"
        step_count = step_count or (_UNLIMITED_STEP_COUNT if max_minutes else _DEFAULT_STEP_COUNT)
        # The rest of `max_minutes` is for validation, and for the scale probe or the mask and the first tiles.
        time_fraction = 0.5 if is_cpu and preset == "paper" else 0.8
        schedule = Schedule(step_count, max_minutes and 60 * max_minutes * time_fraction, seed, weight_decay=1e-4)
        if preset == "bayesian":
            if is_cpu:
                return cls(schedule, working_side=32, batch_size=4, crop_size=128, freezes_first_stage=True)
            return cls(schedule, working_side=36, batch_size=16, crop_size=256)
        if is_cpu:
            # Encoding a tile takes about a second, so a short run affords few.
            tile_count = int(min(step_count / 5, 12 * (max_minutes or math.inf), _MAX_CACHED_TILE_COUNT - 1)) + 1
            settings = cls(schedule, working_side=36, batch_size=16, crop_size=96, region_size=160, replay_factor=192)
            return replace(settings, mask_tile_count=math.ceil(tile_count / 5), cached_tile_count=tile_count)
        settings = cls(schedule, working_side=40, batch_size=32, crop_size=160, region_size=224, replay_factor=48)
        return replace(settings, mask_tile_count=_MAX_MASK_TILE_COUNT, cached_tile_count=_MAX_CACHED_TILE_COUNT)
