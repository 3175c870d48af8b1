"""Training of the `bayesian` preset."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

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
from .views import Truth, ViewSampler

_DIVERGENCE_WEIGHT = 0.02
# Brings the squared error of an empty prediction to about 1, where the Bayesian loss is.
_EUCLIDEAN_WEIGHT = 10.0
_MAX_PROBE_VIEW_COUNT = 250
_MAX_PROBE_VIEW_SIZE = 160
_PROBE_PENALTY = 0.0015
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
        pixels = torch.from_numpy(sampler.make_view(rng, size, np.exp(log_zoom)).pixels)[None]
        rows.append(head.pool_object_features(head.embed_features(backbone(pixels.to(backbone.mean.device)))))
    features = torch.cat(rows).cpu().double()
    gram = features.T @ features + _PROBE_PENALTY * len(features) * torch.eye(features.shape[1])
    head.scale_probe.copy_(torch.linalg.solve(gram, features.T @ torch.from_numpy(log_zooms)))
