"""Settings of a training run."""

from __future__ import annotations

from dataclasses import dataclass, replace

REPLAY_FACTOR = 6
"""How often, on average, a view that the frozen backbone has encoded is trained on."""
FINE_TUNING_LEARNING_RATE = 1.5e-4

# Distinct views per minute that a device gets through, which sizes the preparation under `max_minutes`.
_VIEWS_PER_MINUTE = {False: 30_000, True: 45}


@dataclass(frozen=True)
class TrainingSettings:
    step_count: int
    batch_size: int
    """Per process."""
    replays_features: bool
    """Keep the backbone frozen and train repeatedly on each encoded view, which suits a CPU."""
    is_fine_tuning: bool = False
    """Keep the batch statistics and use a low learning rate, since few views would otherwise harm a trained model."""
    max_minutes: float | None = None
    seed: int = 0
    appearance_labels: tuple[str, ...] = ()
    """Labels that mark only the objects of one appearance, such as ripe berries among unlabelled unripe ones."""
    generated_fraction: float = 0.5
    head_learning_rate: float = 2e-3
    adapter_learning_rate: float = 3e-4
    resnet_learning_rate: float = 1.5e-4
    weight_decay: float = 0.05
    max_gradient_norm: float = 1.0

    @classmethod
    def for_device(
        cls, device_type: str, step_count: int | None, max_minutes: float | None, seed: int
    ) -> TrainingSettings:
        """Return the default preset's settings for a device. With only `max_minutes`, the time alone ends the run."""
        is_cpu = device_type == "cpu"
        default_step_count = 1_000_000 if max_minutes else 5000 if is_cpu else 10_000
        settings = cls(step_count or default_step_count, 4, is_cpu, max_minutes=max_minutes, seed=seed)
        # Launching kernels limits a GPU up to about this batch size.
        return settings if is_cpu else replace(settings, batch_size=64, head_learning_rate=1.5e-3)

    @property
    def planned_view_count(self) -> int:
        view_count = self.step_count * self.batch_size // (REPLAY_FACTOR if self.replays_features else 1)
        if self.max_minutes:
            return min(view_count, int(self.max_minutes * _VIEWS_PER_MINUTE[self.replays_features]))
        return view_count
