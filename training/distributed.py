"""The process group of a run under `torchrun`. Without `torchrun` there is one process of rank 0."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed

from ..annotation.platforms import count_usable_cpus
from ..inference.ranks import get_rank, get_world_size

# The other ranks wait while rank 0 prepares the data.
_TIMEOUT = timedelta(hours=6)


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    if get_world_size() == 1:
        yield
        return
    torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


@contextmanager
def run_first_rank_first() -> Iterator[None]:
    """Let rank 0 finish the block, and so fill the files that it caches, before the other ranks start it."""
    if get_rank() > 0:
        broadcast_value(0)
    yield
    if get_rank() == 0:
        broadcast_value(0)


def broadcast_value(value: float) -> float:
    """Return rank 0's `value`."""
    if not torch.distributed.is_initialized():
        return value
    tensor = torch.tensor(value, dtype=torch.float64)
    torch.distributed.broadcast(tensor, 0)
    return tensor.item()


@contextmanager
def use_all_cores() -> Iterator[None]:
    """Lift `torchrun`'s limit of one thread per process, for work during which the other ranks wait."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(count_usable_cpus() if get_world_size() > 1 else thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
