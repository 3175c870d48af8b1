"""The schedule of batch normalization in both presets' training."""

from __future__ import annotations

from torch import nn

# A few crops give noisy statistics, so the last steps adapt the weights to the statistics that counting will use.
_FREEZING_PROGRESS = 0.7


def schedule_batch_statistics(module: nn.Module, progress: float) -> None:
    """Let the trained normalization layers of `module` use each batch's statistics until _FREEZING_PROGRESS."""
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train(layer.weight.requires_grad and progress < _FREEZING_PROGRESS)
