"""Settings of a training run."""

from __future__ import annotations

from dataclasses import dataclass

# Distinct views per minute that a device gets through, which sizes the preparation under `max_minutes`.
_VIEWS_PER_MINUTE = {True: 30_000, False: 45}


@dataclass(frozen=True)
class TrainingSettings:
    step_count: int
    batch_size: int
    """Per process."""
    trains_backbone: bool
    """Train ResNet's stages and DINOv2's adapters too, which takes a GPU. Otherwise the backbone stays frozen."""
    max_minutes: float | None = None
    seed: int = 0
    generated_fraction: float = 0.45
    head_learning_rate: float = 2e-3
    adapter_learning_rate: float = 4e-4
    resnet_learning_rate: float = 2e-4

    @classmethod
    def for_device(
        cls, device_type: str, step_count: int | None, max_minutes: float | None, seed: int
    ) -> TrainingSettings:
        """Return the defaults for a device. With only `max_minutes`, the time alone ends the run."""
        is_cpu = device_type == "cpu"
        default_step_count = 1_000_000 if max_minutes else 5000 if is_cpu else 10_000
        return cls(step_count or default_step_count, 4 if is_cpu else 24, not is_cpu, max_minutes, seed)

    @property
    def planned_view_count(self) -> int:
        view_count = self.step_count * self.batch_size // (1 if self.trains_backbone else 6)
        if self.max_minutes:
            return min(view_count, int(self.max_minutes * _VIEWS_PER_MINUTE[self.trains_backbone]))
        return view_count
