"""The entry point of both presets' training."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ...annotation.errors import MaskCountError
from ...annotation.matching import estimate_object_side
from ...annotation.storage import open_atomically
from ...inference.config import ModelConfig
from ...inference.model_info import ModelInfo
from ...inference.network.bayesian_preset import BayesianBackbone, BayesianHead
from ...inference.network.model import CountingNetwork, use_channels_last
from ...inference.network.paper_preset import MaskedBackbone, PaperHead
from ...inference.pretrained import TORCHVISION_RESNET18, fetch_pretrained_file
from ...inference.ranks import get_world_size
from ..distributed import run_first_rank_first
from ..loop import optimize
from ..progress import ProgressCallback
from ..samples import Sample
from .bayesian import BayesianObjective, assign_common_side, fit_scale_probe, load_view_batches
from .feature_cache import FeatureCache
from .paper import PaperObjective, train_mask
from .settings import PresetSettings
from .views import LabelledImage, ViewSampler


def train_paper_preset(
    samples: Sequence[Sample],
    config: ModelConfig,
    device: torch.device,
    work_directory: Path,
    report: ProgressCallback,
    *,
    seed: int = 0,
    step_count: int | None = None,
    max_minutes: float | None = None,
) -> tuple[CountingNetwork, ModelInfo]:
    """Train a new model of the `paper` or `bayesian` preset on all `samples`. Its threshold is not yet calibrated.

    Every rank calls this, inside the process group. A run resumes from its files in `work_directory`.
    """
    settings = PresetSettings.for_device(config.preset, device.type, step_count, max_minutes, seed)
    config = replace(config, working_side=config.working_side or settings.working_side)
    images = _select_images(samples, config)
    labels: tuple[str, ...] = ()
    if not config.needs_exemplars:
        image_side = statistics.median(math.prod(image.sample.annotation.image_size) ** 0.5 for image in images)
        object_side = statistics.median(image.object_side for image in images)
        config = replace(config, object_side=object_side, image_side=round(image_side))
        labels = (images[0].label,)
    torch.manual_seed(seed)
    network = CountingNetwork(config)
    use_channels_last(network)
    backbone, head = network.to(device).backbone, network.head
    sampler = ViewSampler(images, config)
    if config.crop_mode == "resize" and not config.needs_exemplars:  # Whole images, as in counting.
        batch_size = max(settings.batch_size * settings.crop_size**2 // sampler.tile_size**2, 1)
        settings = replace(settings, batch_size=batch_size, crop_size=sampler.tile_size)
    run_optimization = partial(
        optimize,
        schedule=settings.schedule,
        stage="training",
        report=report,
        checkpoint_path=work_directory / "checkpoint.pt",
        is_distributed=get_world_size() > 1,
    )
    if isinstance(backbone, MaskedBackbone):
        assert isinstance(head, PaperHead)
        words = _load_or_train_mask(network, sampler, config, settings, work_directory / "mask.pt", report)
        cache = FeatureCache(sampler, backbone, words, settings)
        cache.move_window(0, report)  # Otherwise this time would count as progress of the learning rate schedule.
        completed_count = run_optimization(
            PaperObjective(head, config).train(), [(head.parameters(), settings.learning_rate)], cache.load_batches
        )
    else:
        assert isinstance(backbone, BayesianBackbone) and isinstance(head, BayesianHead)
        backbone.resnet.load_pretrained(fetch_pretrained_file(TORCHVISION_RESNET18))
        for module in backbone.resnet.entry, backbone.resnet.stages[0]:
            module.requires_grad_(not settings.freezes_first_stage)
        completed_count = run_optimization(
            BayesianObjective(backbone, head, config).train(),
            [
                (backbone.resnet.parameters(), settings.backbone_learning_rate),
                ([*backbone.attention.parameters(), *head.parameters()], settings.learning_rate),
            ],
            partial(load_view_batches, ViewSampler(assign_common_side(images), config), settings, device),
        )
        fit_scale_probe(backbone.eval(), head.eval(), sampler, completed_count)
    provenance = asdict(settings) | {"seed": seed, "step_count": completed_count}
    return network.eval(), ModelInfo(config, labels, provenance=provenance)


def _select_images(samples: Sequence[Sample], config: ModelConfig) -> list[LabelledImage]:
    """Return each label that has a box or, for a model without exemplars, the most frequent label in all images."""
    if config.needs_exemplars:
        pairs = [(sample, label) for sample in samples for label in dict.fromkeys(sample.exemplar_labels)]
        if not pairs:
            raise MaskCountError("no training image has a rectangle to serve as an exemplar")
        return [LabelledImage.from_sample(sample, label, config.object_side) for sample, label in pairs]
    all_labels = [label for sample in samples for label in sample.annotation.counted_objects.labels]
    if not all_labels:
        raise MaskCountError("no training image has an annotated object")
    label = statistics.mode(all_labels)
    samples = [sample for sample in samples if sample.is_complete(label)]
    annotations = [sample.annotation for sample in samples if label in sample.exemplar_labels]
    sides = (
        estimate_object_side(annotation.objects[annotation.objects.labels == label], annotation.image_size)
        for annotation in annotations or [sample.annotation for sample in samples]
    )
    default_side = statistics.median(sides)
    return [LabelledImage.from_sample(sample, label, default_side) for sample in samples]


def _load_or_train_mask(
    network: CountingNetwork,
    sampler: ViewSampler,
    config: ModelConfig,
    settings: PresetSettings,
    path: Path,
    report: ProgressCallback,
) -> dict[int, Tensor]:
    """Set the weights of the mask projection, and return the result of `train_mask`."""
    if not config.use_mask:
        return {}
    with run_first_rank_first():
        if not path.exists():
            words = train_mask(
                network.mask_projection, sampler, config, settings.mask_tile_count, settings.schedule.seed, report
            )
            with open_atomically(path, create_parents=True) as file:
                torch.save([network.mask_projection.state_dict(), words], file)
    state, words = torch.load(path, "cpu", weights_only=True)
    network.mask_projection.load_state_dict(state)
    return dict(words)
