"""Streams of training batches. Each is a function of the seed, the rank and the step, so a run can resume."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import count

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from ..inference.network.backbone import concatenate_features
from ..inference.network.model import prepare_for_inference
from ..inference.ranks import get_rank, get_world_size
from .distributed import count_available_cores
from .objective import EncodedBatch, encode_batch
from .settings import REPLAY_FACTOR
from .tiles import TileSampler
from .views import Batch, ViewSampler

_CHUNK_VIEW_COUNT = 8
_REPLAY_CHUNK_COUNT = 48
_MAX_WORKER_COUNT = 14


class _BatchDataset(Dataset[Batch]):
    def __init__(self, sampler: ViewSampler | TileSampler, batch_size: int, seed: int) -> None:
        self._sampler, self._batch_size, self._seed = sampler, batch_size, seed

    def __getitem__(self, step: int) -> Batch:
        return self._sampler.make_batch([self._seed, step, get_rank()], self._batch_size)


def _initialize_worker(index: int) -> None:
    cv2.setNumThreads(0)


def load_view_batches(
    sampler: ViewSampler | TileSampler, batch_size: int, seed: int, device: torch.device, steps: range
) -> Iterator[dict[str, Tensor]]:
    """Yield a new batch of views per step."""
    worker_count = min(max(count_available_cores() // get_world_size() - 2, 1), _MAX_WORKER_COUNT)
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
    sampler: ViewSampler | TileSampler, backbone: nn.Module, batch_size: int, seed: int, first_step: int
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
        return [_convert_features(encode_batch(backbone, view), torch.float16) for view in views]

    for step in count(first_step):
        rng = np.random.default_rng([seed, step, 1 << 21])  # All ranks encode at the same steps, so none waits.
        newest = step * batch_size // (_CHUNK_VIEW_COUNT * REPLAY_FACTOR)
        views = encode_chunk(int(rng.integers(max(newest - _REPLAY_CHUNK_COUNT + 1, 0), newest + 1)))
        rows = rng.choice(len(views), batch_size, replace=batch_size > len(views))
        yield _convert_features(concatenate_batches([views[row] for row in rows]), torch.float32)


def concatenate_batches(batches: list[EncodedBatch]) -> EncodedBatch:
    return EncodedBatch(
        features=concatenate_features([batch.features for batch in batches]),
        mask=torch.cat([batch.mask for batch in batches]),
        targets=torch.cat([batch.targets for batch in batches]),
        crop_features=concatenate_features([batch.crop_features for batch in batches]),
        sizes=torch.cat([batch.sizes for batch in batches]),
        is_scale_known=torch.cat([batch.is_scale_known for batch in batches]),
    )


def _convert_features(batch: EncodedBatch, dtype: torch.dtype) -> EncodedBatch:
    features, crop_features = (
        {name: level.to(dtype, memory_format=torch.channels_last) for name, level in levels.items()}
        for levels in (batch.features, batch.crop_features)
    )
    return replace(batch, features=features, crop_features=crop_features)
