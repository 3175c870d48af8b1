from itertools import count

import pytest
import torch
from torch import nn

from maskcount.training import loop
from maskcount.training.loop import Schedule, optimize


class NoisyObjective(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(3))

    def forward(self, batch, progress):
        return (self.weight - batch % 3 + torch.randn(3)).square().sum()


def train_weights(schedule, checkpoint_path=None, report=lambda progress: None):
    objective = NoisyObjective()
    rates = [(objective.parameters(), 0.1)]
    step_count = optimize(
        objective, rates, count, schedule, stage="test", report=report, checkpoint_path=checkpoint_path
    )
    return objective.weight.tolist(), step_count


def test_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", -1)
    monkeypatch.setattr(loop, "_REPORT_INTERVAL_SECONDS", -1)
    path, steps = tmp_path / "checkpoint.pt", []

    def interrupt_at_step_7(progress):
        if progress.completed == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_weights(Schedule(20), path, interrupt_at_step_7)
    assert train_weights(Schedule(20), path, lambda progress: steps.append(progress.completed)) == train_weights(
        Schedule(20)
    )
    assert steps[0] == 8
    assert train_weights(Schedule(20, seed=1)) != train_weights(Schedule(20))


def test_time_limit_ends_the_run():
    assert train_weights(Schedule(10**9, max_seconds=0.05))[1] < 10**6
