"""Training new weights: the mask projection, then the counting network, then calibration."""

from __future__ import annotations

import hashlib
import json
import shutil
import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ..annotation.errors import MaskCountError
from ..annotation.objects import compute_box_sides
from ..annotation.storage import get_cache_directory
from ..inference.config import ModelConfig
from ..inference.counter import Counter
from ..inference.model_file import save_model
from ..inference.model_info import ModelInfo
from ..inference.network.model import CountingNetwork, use_channels_last
from ..inference.network.resnet import ResNetStem
from ..inference.pretrained import RESNET18, fetch_pretrained_file
from ..inference.ranks import get_rank, get_world_size
from .batches import load_replayed_batches, load_view_batches
from .calibration import apply_threshold, calibrate_interval, select_threshold
from .distributed import (
    join_process_group,
    run_first_rank_first,
    use_all_cores,
)
from .evaluation import collect_predictions, summarize_predictions
from .loop import Schedule, optimize
from .objective import NetworkObjective, create_head_objective
from .preparation import prepare_sampler
from .progress import ProgressCallback, ignore_progress
from .result import TrainingResult, describe_provenance
from .samples import Sample, interleave_groups, split_samples
from .settings import TrainingSettings
from .tiles import TileSampler
from .views import ViewSampler

_OPTIMIZATION_TIME_FRACTION = 0.85


def train_from_scratch(
    samples: Sequence[Sample],
    output_path: Path,
    settings: TrainingSettings,
    device: torch.device,
    config: ModelConfig,
    report: ProgressCallback = ignore_progress,
) -> TrainingResult | None:
    """Train a model and write it to `output_path`. Ranks other than 0 return None.

    An interrupted run resumes when it is repeated with the same images and settings.
    """
    training, validation = split_samples(samples)
    if not any(sample.exemplar_labels for sample in training):
        raise MaskCountError("no training image has a rectangle to serve as an exemplar")
    if settings.replays_features:
        config = replace(config, adapter_rank=0)
    labels: tuple[str, ...] = ()
    if not config.needs_exemplars:
        label = statistics.mode(label for sample in training for label in sample.exemplar_labels)
        sides = np.concatenate([compute_box_sides(sample.get_boxes(label)[0]) for sample in training])
        config, labels = replace(config, object_side=float(np.median(sides))), (label,)
    directory = get_work_directory(samples, settings, config)
    with join_process_group(device):
        with run_first_rank_first(), use_all_cores():
            network = create_network(config, settings.seed).to(device)
            sampler = prepare_sampler(network.mask_projection, training, config, settings, directory, report)
        step_count = train_network(network, sampler, config, settings, directory / "checkpoint.pt", report)
    if get_rank() > 0:
        return None
    provenance = describe_provenance(training, validation) | asdict(settings)
    provenance |= {"step_count": step_count, "process_count": get_world_size(), "device": device.type}
    save_model(directory / "model.safetensors", network, ModelInfo(config, labels))
    validation_count = max(settings.planned_view_count // 20, 2) if settings.validates else 0
    validation = interleave_groups(validation, settings.seed)[:validation_count]
    with use_all_cores():
        predictions = collect_predictions(Counter(directory / "model.safetensors", device.type), validation, report)
    metrics = None
    if predictions:
        config = calibrate_interval(replace(config, threshold=select_threshold(predictions)), predictions)
        metrics = summarize_predictions([apply_threshold(prediction, config.threshold) for prediction in predictions])
    save_model(output_path, network, ModelInfo(config, labels, provenance=provenance))
    shutil.rmtree(directory, ignore_errors=True)
    return TrainingResult(output_path, None, metrics)


def get_work_directory(samples: Sequence[Sample], settings: TrainingSettings, config: ModelConfig) -> Path:
    """Return the cache directory of the run with these inputs."""
    inputs = [(str(sample.record.image_path.resolve()), sample.annotation.shapes_hash) for sample in samples]
    description = json.dumps([inputs, asdict(settings), asdict(config), get_world_size()])
    return get_cache_directory() / "training" / hashlib.sha256(description.encode()).hexdigest()[:16]


def create_network(config: ModelConfig, seed: int) -> CountingNetwork:
    torch.manual_seed(seed)
    network = CountingNetwork(config)
    if isinstance(network.backbone.resnet, ResNetStem):
        network.backbone.resnet.load_pretrained(fetch_pretrained_file(RESNET18))
    use_channels_last(network)
    return network


def train_network(
    network: CountingNetwork,
    sampler: ViewSampler | TileSampler,
    config: ModelConfig,
    settings: TrainingSettings,
    checkpoint_path: Path,
    report: ProgressCallback,
) -> int:
    """Run stage 2 and return the number of steps."""
    max_seconds = settings.max_minutes and 60 * settings.max_minutes * _OPTIMIZATION_TIME_FRACTION
    run_optimization = partial(
        optimize,
        schedule=Schedule(
            settings.step_count, max_seconds, settings.seed, settings.weight_decay, settings.max_gradient_norm
        ),
        stage="training",
        report=report,
        checkpoint_path=checkpoint_path,
        is_distributed=get_world_size() > 1,
    )
    rates = [(network.head.parameters(), settings.head_learning_rate)]
    if settings.replays_features:
        load_batches = partial(load_replayed_batches, sampler, network.backbone, settings.batch_size, settings.seed)
        return run_optimization(create_head_objective(network.head, config).train(), rates, load_batches)
    for name, module in network.backbone.named_children():
        rates.append(
            (module.parameters(), settings.adapter_learning_rate if name == "dino" else settings.resnet_learning_rate)
        )
    load_views = partial(
        load_view_batches, sampler, settings.batch_size, settings.seed, next(network.parameters()).device
    )
    return run_optimization(
        NetworkObjective(network, config).train(), rates, lambda step: load_views(range(step, settings.step_count))
    )
