"""Training new weights: the mask projection, then the counting network, then calibration."""

from __future__ import annotations

import hashlib
import json
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

import maskcount
from maskcount.annotation.errors import MaskCountError
from maskcount.annotation.model import get_current_time
from maskcount.annotation.storage import get_cache_directory, open_atomically
from maskcount.inference.config import ModelConfig
from maskcount.inference.devices import get_rank, get_world_size, select_device
from maskcount.inference.model_file import save_model
from maskcount.inference.model_info import ModelInfo
from maskcount.inference.network.model import CountingNetwork, use_channels_last
from maskcount.inference.pretrained import RESNET18, fetch_pretrained_file
from maskcount.training.distributed import count_available_cores, join_process_group, run_first_rank_first
from maskcount.training.loop import Schedule, optimize
from maskcount.training.mask_training import encode_scenes, find_unrelated_groups, train_mask_projection
from maskcount.training.objective import ViewObjective
from maskcount.training.progress import ProgressCallback, ignore_progress
from maskcount.training.samples import Sample, split_samples
from maskcount.training.scenes import generate_scene_pairs
from maskcount.training.views import Batch, ViewSampler


@dataclass(frozen=True)
class TrainingSettings:
    step_count: int = 8000
    batch_size: int = 32
    scene_pair_count: int = 5000
    generated_fraction: float = 0.45
    head_learning_rate: float = 2e-3
    adapter_learning_rate: float = 4e-4
    resnet_learning_rate: float = 2e-4
    max_minutes: float | None = None
    seed: int = 0


class _BatchDataset(Dataset[Batch]):
    """Item `step` is the batch of that step."""

    def __init__(self, sampler: ViewSampler, settings: TrainingSettings) -> None:
        self._sampler, self._settings = sampler, settings

    def __getitem__(self, step: int) -> Batch:
        return self._sampler.make_batch([self._settings.seed, step, get_rank()], self._settings.batch_size)


def _initialize_worker(index: int) -> None:
    cv2.setNumThreads(0)


def prepare_views(
    network: CountingNetwork,
    samples: Sequence[Sample],
    settings: TrainingSettings,
    directory: Path,
    report: ProgressCallback,
) -> ViewSampler:
    """Generate scenes and train the mask projection, or read both from `directory` if an earlier run did."""
    generated = generate_scene_pairs(
        samples, directory / "scenes", settings.scene_pair_count, settings.seed, count_available_cores(), report
    )
    path = directory / "masks.pt"
    if not path.exists():
        scenes = list(encode_scenes(samples, next(network.parameters()).device, report))
        masks = train_mask_projection(network.mask_projection, samples, scenes, settings.seed, report)
        groups = {
            str(group): list(map(str, others)) for group, others in find_unrelated_groups(samples, scenes).items()
        }
        with open_atomically(path, create_parents=True) as file:
            torch.save([network.mask_projection.state_dict(), list(map(torch.from_numpy, masks)), groups], file)
    state, mask_tensors, groups = torch.load(path, "cpu", weights_only=True)
    network.mask_projection.load_state_dict(state)
    masked = [replace(sample, mask=mask.numpy()) for sample, mask in zip(samples, mask_tensors, strict=True)]
    unrelated_groups = {Path(group): list(map(Path, others)) for group, others in groups.items()}
    return ViewSampler(masked, generated, unrelated_groups, settings.generated_fraction)


def train_network(
    network: CountingNetwork,
    sampler: ViewSampler,
    settings: TrainingSettings,
    checkpoint_path: Path,
    report: ProgressCallback,
    worker_count: int,
) -> int:
    """Run stage 2 and return the number of steps."""
    device = next(network.parameters()).device

    def load_batches(first_step: int) -> Iterator[dict[str, Tensor]]:
        loader = DataLoader(
            _BatchDataset(sampler, settings),
            batch_size=None,
            sampler=range(first_step, settings.step_count),
            num_workers=worker_count,
            pin_memory=device.type == "cuda",
            worker_init_fn=_initialize_worker,
        )
        for batch in loader:
            yield {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}

    backbone = network.backbone
    rates = [
        ([*network.head.parameters(), *backbone.fine_projection.parameters()], settings.head_learning_rate),
        (list(backbone.dino.parameters()), settings.adapter_learning_rate),
        (list(backbone.resnet.parameters()), settings.resnet_learning_rate),
    ]
    schedule = Schedule(settings.step_count, settings.max_minutes and 60 * settings.max_minutes, settings.seed)
    use_channels_last(network)
    return optimize(
        ViewObjective(network).train(),
        rates,
        load_batches,
        schedule,
        stage="training",
        report=report,
        checkpoint_path=checkpoint_path,
        is_distributed=get_world_size() > 1,
    )


def create_network(config: ModelConfig, seed: int) -> CountingNetwork:
    torch.manual_seed(seed)
    network = CountingNetwork(config)
    network.backbone.resnet.load_pretrained(fetch_pretrained_file(RESNET18))
    return network
