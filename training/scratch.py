"""Training new weights: the mask projection, then the counting network, then calibration."""

from __future__ import annotations

import hashlib
import json
import math
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import nn

from ..annotation.errors import FileError, MaskCountError
from ..annotation.storage import get_cache_directory
from ..inference.config import ModelConfig
from ..inference.counter import Counter
from ..inference.model_file import load_model, save_model
from ..inference.model_info import ModelInfo, compute_model_digest, read_model_info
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
from .objective import DefaultObjective, NetworkObjective
from .papers.run import train_paper_preset
from .preparation import prepare_sampler
from .progress import ProgressCallback, ignore_progress
from .result import TrainingResult, describe_provenance
from .samples import Sample, interleave_groups, split_samples
from .settings import FINE_TUNING_LEARNING_RATE, TrainingSettings
from .views import ViewSampler

_OPTIMIZATION_TIME_FRACTION = 0.85
_GPU_BYTES_PER_VIEW = 700_000_000
_STEPS_PER_VALIDATION_IMAGE = 30


@dataclass(frozen=True)
class TrainingRequest:
    config: ModelConfig
    seed: int = 0
    step_count: int | None = None
    max_minutes: float | None = None
    model_path: Path | None = None
    """A model of the default preset whose tensors are the starting point, as far as it has them."""
    held_out_names: tuple[str, ...] = ()
    """Directories that are never trained on. They calibrate the interval for classes that are new to the model."""
    appearance_labels: tuple[str, ...] = ()


def train_from_scratch(
    samples: Sequence[Sample],
    output_path: Path,
    request: TrainingRequest,
    device: torch.device,
    report: ProgressCallback = ignore_progress,
) -> TrainingResult | None:
    """Train a model and write it to `output_path`. Ranks other than 0 return None.

    An interrupted run resumes when it is repeated with the same images and settings.
    """
    deadline = time.monotonic() + 60 * (request.max_minutes or math.inf)
    training, validation, held_out = split_classes(samples, request.held_out_names)
    directory = get_work_directory(samples, request, device)
    with join_process_group(device):
        if request.config.preset == "default":
            network, info = train_default_preset(training, request, device, directory, report)
        else:
            network, info = train_paper_preset(
                training,
                request.config,
                device,
                directory,
                report,
                seed=request.seed,
                step_count=request.step_count,
                max_minutes=request.max_minutes,
            )
    if get_rank() > 0:
        return None
    provenance = describe_provenance(training, validation) | info.provenance
    provenance |= {"held_out": request.held_out_names, "process_count": get_world_size(), "device": device.type}
    info = replace(info, provenance=provenance)
    save_model(directory / "model.safetensors", network, info)
    image_count = max(provenance["step_count"] // _STEPS_PER_VALIDATION_IMAGE, 2)
    with use_all_cores():
        counter = Counter(directory / "model.safetensors", device.type)
        unknown, known = (
            collect_predictions(counter, interleave_groups(part, request.seed)[:image_count], report, deadline=deadline)
            for part in (held_out, validation)
        )
    config, metrics = info.config, None
    if predictions := [*known, *unknown]:
        config = calibrate_interval(replace(config, threshold=select_threshold(predictions)), unknown or known)
        metrics = summarize_predictions([apply_threshold(prediction, config.threshold) for prediction in predictions])
    save_model(output_path, network, replace(info, config=config))
    shutil.rmtree(directory, ignore_errors=True)
    return TrainingResult(output_path, None, metrics)


def split_classes(
    samples: Sequence[Sample], held_out_names: Sequence[str]
) -> tuple[list[Sample], list[Sample], list[Sample]]:
    """Return the training images, validation images from the same directories, and the held-out directories' images."""
    if unknown_names := set(held_out_names) - {sample.group.name for sample in samples}:
        raise MaskCountError(f"--hold-out {min(unknown_names)!r} is not the name of a directory with finished images")
    training, validation = split_samples([sample for sample in samples if sample.group.name not in held_out_names])
    return training, validation, [sample for sample in samples if sample.group.name in held_out_names]


def get_work_directory(samples: Sequence[Sample], request: TrainingRequest, device: torch.device) -> Path:
    """Return the cache directory of the run with these inputs."""
    inputs = [(str(sample.record.image_path.resolve()), sample.annotation.shapes_hash) for sample in samples]
    options = asdict(request) | {"model_path": request.model_path and compute_model_digest(request.model_path)}
    description = json.dumps([inputs, options, device.type, get_world_size()])
    return get_cache_directory() / "training" / hashlib.sha256(description.encode()).hexdigest()[:16]


def create_network(config: ModelConfig, seed: int, model_path: Path | None) -> CountingNetwork:
    """Return a network of the default preset. The parts that `model_path` lacks start without any effect."""
    torch.manual_seed(seed)
    network = CountingNetwork(config)
    if model_path is None:
        assert isinstance(network.backbone.resnet, ResNetStem)
        network.backbone.resnet.load_pretrained(fetch_pretrained_file(RESNET18))
    else:
        try:
            network.load_state_dict(load_model(model_path)[0].state_dict(), strict=False)
        except RuntimeError as error:
            raise FileError(model_path, "its layers have other sizes than the settings call for") from error
    use_channels_last(network)
    return network


def train_default_preset(
    samples: Sequence[Sample], request: TrainingRequest, device: torch.device, directory: Path, report: ProgressCallback
) -> tuple[CountingNetwork, ModelInfo]:
    if not any(sample.exemplar_labels for sample in samples):
        raise MaskCountError("no training image has a rectangle to serve as an exemplar")
    settings = TrainingSettings.for_device(device.type, request.step_count, request.max_minutes, request.seed)
    settings = replace(settings, appearance_labels=request.appearance_labels)
    if device.type == "cuda":
        max_batch_size = max(torch.cuda.get_device_properties(device).total_memory // _GPU_BYTES_PER_VIEW, 1)
        settings = replace(settings, batch_size=min(settings.batch_size, max_batch_size))
    config = request.config
    if settings.replays_features:  # The backbone stays as it is.
        config = replace(
            config, adapter_rank=read_model_info(request.model_path).config.adapter_rank if request.model_path else 0
        )
        settings = replace(settings, is_fine_tuning=request.model_path is not None)
    with run_first_rank_first(), use_all_cores():
        network = create_network(config, settings.seed, request.model_path).to(device)
        sampler = prepare_sampler(network.mask_projection, samples, config, settings, directory, report)
    step_count = train_network(network, sampler, config, settings, directory / "checkpoint.pt", report)
    provenance = asdict(settings) | {"step_count": step_count}
    if request.model_path:
        provenance["base_model_sha256"] = compute_model_digest(request.model_path)
    return network, ModelInfo(config, provenance=provenance)


def train_network(
    network: CountingNetwork,
    sampler: ViewSampler,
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
    head_rate = FINE_TUNING_LEARNING_RATE if settings.is_fine_tuning else settings.head_learning_rate
    rates: list[tuple[Iterable[nn.Parameter], float]] = [(network.head.parameters(), head_rate)]
    if settings.replays_features:
        load_batches = partial(load_replayed_batches, sampler, network.backbone, settings.batch_size, settings.seed)
        objective = DefaultObjective(network.head, config, freezes_statistics=settings.is_fine_tuning)
        return run_optimization(objective, rates, load_batches)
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
