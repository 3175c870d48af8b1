"""Streams of training batches. Each is a function of the seed, the rank and the step, so a run can resume."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from ..annotation.platforms import count_usable_cpus
from ..inference.network.model import prepare_for_inference
from ..inference.ranks import get_rank, get_world_size
from .objective import EncodedBatch, MatcherBatch, encode_batch
from .settings import REPLAY_FACTOR
from .views import Batch, ViewSampler

_CHUNK_VIEW_COUNT = 8
_REPLAY_CHUNK_COUNT = 48
_MAX_WORKER_COUNT = 24


class _BatchDataset(Dataset[Batch]):
    def __init__(self, sampler: ViewSampler, batch_size: int, seed: int) -> None:
        self._sampler, self._batch_size, self._seed = sampler, batch_size, seed

    def __getitem__(self, step: int) -> Batch:
        return self._sampler.make_batch([self._seed, step, get_rank()], self._batch_size)


def _initialize_worker(index: int) -> None:
    cv2.setNumThreads(0)


def load_view_batches(
    sampler: ViewSampler, batch_size: int, seed: int, device: torch.device, steps: range
) -> Iterator[dict[str, Tensor]]:
    """Yield a new batch of views per step."""
    worker_count = min(max(count_usable_cpus() // get_world_size() - 1, 1), _MAX_WORKER_COUNT)
    loader = DataLoader(
        _BatchDataset(sampler, batch_size, seed),
        batch_size=None,
        sampler=steps,
        num_workers=0 if device.type == "cpu" else worker_count,
        pin_memory=device.type == "cuda",
        worker_init_fn=_initialize_worker,
    )
    for batch in loader:
        yield {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}


def load_replayed_batches(
    sampler: ViewSampler, backbone: nn.Module, batch_size: int, seed: int, first_step: int
) -> Iterator[EncodedBatch]:
    """Yield batches drawn from a moving window of views that the frozen `backbone` has encoded, on the CPU.

    The backbone costs several times as much as a training step of the head, so each view is used repeatedly.
    """
    backbone, dataset = copy.deepcopy(backbone), _BatchDataset(sampler, _CHUNK_VIEW_COUNT, seed)
    prepare_for_inference(backbone, torch.device("cpu"))

    @lru_cache(_REPLAY_CHUNK_COUNT + 16)
    def encode_chunk(index: int) -> list[EncodedBatch]:
        chunk = {name: torch.from_numpy(array) for name, array in dataset[index].items()}
        views = ({name: tensor[[row]] for name, tensor in chunk.items()} for row in range(_CHUNK_VIEW_COUNT))
        return [_concatenate_values([encode_batch(backbone, view)], torch.float16) for view in views]

    for step in count(first_step):
        rng = np.random.default_rng([seed, step, 1 << 21])  # All ranks encode at the same steps, so none waits.
        newest = step * batch_size // (_CHUNK_VIEW_COUNT * REPLAY_FACTOR)
        views = encode_chunk(int(rng.integers(max(newest - _REPLAY_CHUNK_COUNT + 1, 0), newest + 1)))
        rows = rng.choice(len(views), batch_size, replace=batch_size > len(views))
        yield _concatenate_values([views[row] for row in rows], torch.float32)


def _concatenate_values(parts: Sequence[Any], dtype: torch.dtype, *, is_feature: bool = False) -> Any:
    """Concatenate batches, or their fields, along the first axis and convert the features to `dtype`."""
    first = parts[0]
    if isinstance(first, dict):
        return {name: _concatenate_values([part[name] for part in parts], dtype, is_feature=True) for name in first}
    if isinstance(first, EncodedBatch | MatcherBatch):
        return type(first)(*(_concatenate_values([vars(part)[name] for part in parts], dtype) for name in vars(first)))
    values = torch.cat(list(parts))
    return values.to(dtype, memory_format=torch.channels_last) if is_feature else values
