"""The one optimization loop: a step or time budget, checkpoints, and DistributedDataParallel under `torchrun`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..annotation.storage import open_atomically
from ..inference.ranks import get_rank
from .distributed import broadcast_value
from .progress import Progress, ProgressCallback

_WARM_UP_FRACTION = 0.04
_CHECKPOINT_INTERVAL_SECONDS = 30
_REPORT_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class Schedule:
    """The run ends at whichever limit comes first, and the learning rate reaches zero there."""

    step_count: int
    max_seconds: float | None = None
    seed: int = 0
    weight_decay: float = 0.05
    max_gradient_norm: float = 1.0


@dataclass
class _Position:
    step: int = 0
    seconds: float = 0.0


def optimize(
    objective: nn.Module,
    learning_rates: Iterable[tuple[Iterable[nn.Parameter], float]],
    load_batches: Callable[[int], Iterable[Any]],
    schedule: Schedule,
    *,
    stage: str,
    report: ProgressCallback,
    checkpoint_path: Path | None = None,
    is_distributed: bool = False,
) -> int:
    """Minimize `objective(batch, progress)` over the batches of `load_batches(first_step)`. Return the step count.

    A run resumes from `checkpoint_path` if that exists, and gives the same weights as one that was not interrupted.
    """
    groups = [{"params": list(parameters), "peak_lr": rate} for parameters, rate in learning_rates]
    optimizer = torch.optim.AdamW([group for group in groups if group["params"]], 0, (0.9, 0.98), fused=True)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    position = _restore_checkpoint(checkpoint_path, objective, optimizer)
    # Most buffers are frozen pretrained weights, which need no broadcast.
    model = DistributedDataParallel(objective, broadcast_buffers=False) if is_distributed else objective
    synchronize = broadcast_value if is_distributed else float

    def compute_progress() -> float:
        time_fraction = position.seconds / schedule.max_seconds if schedule.max_seconds else 0
        return synchronize(max(position.step / schedule.step_count, time_fraction))

    if (progress := compute_progress()) >= 1:
        return position.step
    losses: list[Tensor] = []
    step_time = report_time = checkpoint_time = time.monotonic()
    for batch in load_batches(position.step):
        torch.manual_seed(hash((schedule.seed, position.step, get_rank())) % 2**63)
        warm_up = min((progress + 1 / schedule.step_count) / _WARM_UP_FRACTION, 1)
        for group in optimizer.param_groups:
            group["lr"], group["weight_decay"] = group["peak_lr"] * warm_up * (1 - progress), schedule.weight_decay
        loss = model(batch, progress)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, schedule.max_gradient_norm)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
        now = time.monotonic()
        position.step, position.seconds, step_time = position.step + 1, position.seconds + now - step_time, now
        progress = compute_progress()
        if progress >= 1 or now - checkpoint_time > _CHECKPOINT_INTERVAL_SECONDS:
            _save_checkpoint(checkpoint_path, objective, optimizer, position)
            checkpoint_time = now
        if progress >= 1 or now - report_time > _REPORT_INTERVAL_SECONDS:
            total = max(round(position.step / min(progress, 1)), position.step)
            report(Progress(stage, position.step, total, torch.stack(losses).mean().item()))
            losses, report_time = [], now
        if progress >= 1:
            break
    return position.step


def _save_checkpoint(
    path: Path | None, module: nn.Module, optimizer: torch.optim.Optimizer, position: _Position
) -> None:
    if path is not None and get_rank() == 0:
        with open_atomically(path, create_parents=True) as file:
            torch.save([module.state_dict(), optimizer.state_dict(), position.step, position.seconds], file)


def _restore_checkpoint(path: Path | None, module: nn.Module, optimizer: torch.optim.Optimizer) -> _Position:
    if path is None or not path.exists():
        return _Position()
    module_state, optimizer_state, step, seconds = torch.load(path, "cpu", weights_only=True)
    module.load_state_dict(module_state)
    optimizer.load_state_dict(optimizer_state)
    return _Position(step, seconds)
