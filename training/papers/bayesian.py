"""Training of the `bayesian` preset."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ...inference.config import ModelConfig
from ...inference.network.bayesian_preset import BayesianBackbone, BayesianHead
from ...inference.object_scale import MAX_PROBE_LOG_ZOOM
from ...inference.ranks import get_rank
from .losses import compute_bayesian_loss, compute_density_loss, compute_density_target
from .normalization import schedule_batch_statistics
from .settings import PresetSettings
from .views import LabelledImage, Truth, ViewSampler

_DIVERGENCE_WEIGHT = 0.02
# Brings the squared error of an empty prediction to about 1, where the Bayesian loss is.
_EUCLIDEAN_WEIGHT = 10.0
_MAX_SIDE_RATIO = 1.7
_MAX_PROBE_VIEW_COUNT = 300
_MAX_PROBE_VIEW_SIZE = 256
_PROBE_BLUR_SIGMAS = 0.1, 1.3
_PROBE_PENALTY = 0.0002
"""Per view."""


class BayesianObjective(nn.Module):
    """The negative evidence lower bound, eq. 4 or eq. 5."""

    def __init__(self, backbone: BayesianBackbone, head: BayesianHead, config: ModelConfig) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self._config = config

    def forward(self, batch: tuple[Tensor, Truth], progress: float) -> Tensor:
        schedule_batch_statistics(self, progress)
        pixels, truth = batch
        with torch.autocast("cuda", torch.bfloat16, enabled=pixels.is_cuda):
            embedding = self.head.embed_features(self.backbone(pixels))
        embedding = embedding.float()
        density = self.head.decode_density(embedding)
        if self._config.counting_loss == "euclidean":
            loss = _EUCLIDEAN_WEIGHT * compute_density_loss(density, compute_density_target(truth, density.shape[1]))
        else:
            loss = compute_bayesian_loss(density, truth)
        if self.head.attention and self._config.attention == "bayesian":
            attention = self.head.attention.channel
            loss = loss + _DIVERGENCE_WEIGHT * min(2 * progress, 1) * attention.compute_divergence(attention(embedding))
        return loss


def assign_common_side(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Return `images` with object sides that are one fraction of the image's side, as if they had one field of view.

    The network then learns the objects' natural range of sizes, and its count depends less on the estimated side.
    An image with another field of view stays within _MAX_SIDE_RATIO of its own side.
    """
    image_sides = np.sqrt([math.prod(image.sample.annotation.image_size) for image in images])
    own_sides = np.array([image.object_side for image in images])
    fraction = float(np.median(own_sides / image_sides))
    sides = np.clip(fraction * image_sides, own_sides / _MAX_SIDE_RATIO, own_sides * _MAX_SIDE_RATIO)
    return [replace(image, object_side=side) for image, side in zip(images, sides.tolist(), strict=True)]


def load_view_batches(
    sampler: ViewSampler, settings: PresetSettings, device: torch.device, first_step: int
) -> Iterator[tuple[Tensor, Truth]]:
    for step in count(first_step):
        rng = np.random.default_rng([settings.schedule.seed, step, get_rank()])
        views = [sampler.make_view(rng, min(settings.crop_size, sampler.tile_size)) for _ in range(settings.batch_size)]
        pixels = torch.from_numpy(np.stack([view.pixels for view in views]))
        yield pixels.to(device), Truth.concatenate([view.truth for view in views]).copy_to(device)


@torch.no_grad()
def fit_scale_probe(backbone: BayesianBackbone, head: BayesianHead, sampler: ViewSampler, step_count: int) -> None:
    """Fit `head.scale_probe` by ridge regression on views at known wrong scales. A short run takes fewer views."""
    rng, size = np.random.default_rng(0), min(sampler.tile_size, _MAX_PROBE_VIEW_SIZE)
    log_zooms = np.linspace(-1, 1, min(step_count + 1, _MAX_PROBE_VIEW_COUNT)) * MAX_PROBE_LOG_ZOOM
    rows = []
    for log_zoom in log_zooms:
        view = sampler.make_view(rng, size, np.exp(log_zoom))
        # Enlarged views are blurred, so without this the probe would read the zoom from the sharpness.
        pixels = torch.from_numpy(cv2.GaussianBlur(view.pixels, (0, 0), rng.uniform(*_PROBE_BLUR_SIGMAS)))[None]
        rows.append(head.pool_object_features(head.embed_features(backbone(pixels.to(backbone.mean.device)))))
    features = torch.cat(rows).cpu().double()
    gram = features.T @ features + _PROBE_PENALTY * len(features) * torch.eye(features.shape[1])
    head.scale_probe.copy_(torch.linalg.solve(gram, features.T @ torch.from_numpy(log_zooms)))
