"""The density target and the losses of both papers. Maps are (B, H, W) at OUTPUT_STRIDE."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from ...inference.config import OUTPUT_STRIDE
from ...inference.network.mask import TEMPERATURE
from .views import Truth

# In object sides.
DENSITY_SIGMA = 1 / 4
POSTERIOR_SIGMA = 0.18
BACKGROUND_MARGIN = 1.2

_BACKGROUND_DENSITY = 2e-4
"""Per cell. At the default working sides, a target is lower from three deviations away."""


def _compute_axis_masses(truth: Truth, length: int, sigma: float) -> tuple[Tensor, Tensor]:
    """Return each object's Gaussian mass per column and per row, both (B, N, length).

    The Gaussians are truncated at the image's border and normalized, so an object that a view cuts counts in part.
    """
    edges = torch.arange(length + 1, device=truth.centers.device) * OUTPUT_STRIDE
    low, high = truth.extents[:, None, 0, :, None], truth.extents[:, None, 1, :, None]
    positions = torch.cat([low, edges.float().clamp(low, high), high], 3)
    cumulative = torch.special.ndtr((positions - truth.centers[..., None]) / (sigma * truth.sides[:, None, None, None]))
    masses = cumulative[..., 1:-1].diff(dim=3) / (cumulative[..., -1:] - cumulative[..., :1]).clamp(min=1e-3)
    return masses[:, :, 0], masses[:, :, 1]


def compute_density_target(truth: Truth, length: int) -> Tensor:
    """Return the sum of the objects' Gaussians on a square map of `length` cells (Bayesian counting eq. 1)."""
    columns, rows = _compute_axis_masses(truth, length, DENSITY_SIGMA)
    return rows.mT @ columns


def _normalize_loss(total: Tensor, expected_counts: Tensor) -> Tensor:
    """Divide by the number of objects. The offset keeps a batch without objects from dominating."""
    return total / (expected_counts.sum() + len(expected_counts))


def compute_density_loss(density: Tensor, expected_density: Tensor) -> Tensor:
    """Return the squared error per object (MaskCount's L_MSE, Bayesian counting eq. 4).

    Counting clips `density` at 0, so a negative value is no error on the background. Elsewhere it keeps its gradient.
    """
    density = torch.where(expected_density < _BACKGROUND_DENSITY, density.relu(), density)
    return _normalize_loss((density - expected_density).square().sum(), expected_density)


def compute_background_mass(density: Tensor, expected_density: Tensor) -> Tensor:
    """Return the mass on the background per object. The squared error ignores a low density over a large area."""
    return _normalize_loss((density.relu() * (expected_density < _BACKGROUND_DENSITY)).sum(), expected_density)


def compute_bayesian_loss(density: Tensor, truth: Truth) -> Tensor:
    """Return Bayesian counting eq. 5 per object, on square maps.

    Each object's expected count should be its share inside the view. The background class of Ma et al. (2019) lies
    BACKGROUND_MARGIN from the nearest object and takes all cells outside the image. Its expected count should be 0.
    """
    length = density.shape[1]
    positions = (torch.arange(length, device=density.device) + 0.5) * OUTPUT_STRIDE
    offsets = (positions - truth.centers[..., None]) / truth.sides[:, None, None, None]
    squared_distances = offsets[:, :, 0, None, :].square() + offsets[:, :, 1, :, None].square()
    # The padded class bounds the distance, also in a view without objects.
    nearest = F.pad(squared_distances, (0, 0, 0, 0, 0, 1), value=BACKGROUND_MARGIN**2).amin(1, keepdim=True).sqrt()
    squared_distances = torch.cat([squared_distances, (BACKGROUND_MARGIN - nearest).square()], 1)
    posteriors = (-squared_distances / (2 * POSTERIOR_SIGMA**2)).softmax(1)[:, :-1]
    is_inside = (truth.extents[:, 0, :, None] < positions) & (positions < truth.extents[:, 1, :, None])
    inside_density = density * (is_inside[:, 0, None, :] & is_inside[:, 1, :, None])
    counts = (posteriors * inside_density[:, None]).sum((2, 3))
    columns, rows = _compute_axis_masses(truth, length, POSTERIOR_SIGMA)
    expected_counts = columns.sum(2) * rows.sum(2)
    return _normalize_loss((counts - expected_counts).abs().sum() + density.sum() - counts.sum(), expected_counts)


def compute_contrastive_loss(appearance: Tensor, background: Tensor) -> Tensor:
    """MaskCount eq. 5 between appearance features (B, N, C) and background features (B, M, C), both normalized."""
    similarities = F.normalize(appearance.float(), dim=2) @ F.normalize(background.float(), dim=2).mT
    return -torch.log(1 - torch.sigmoid(similarities.float() / TEMPERATURE) + 1e-6).mean()


def sample_background_features(embedding: Tensor, weights: Tensor, count: int) -> Tensor:
    """Draw `count` vectors (B, count, C) from `embedding` (B, C, H, W), in proportion to `weights` (B, H, W)."""
    indices = torch.multinomial(weights.flatten(1).float() + 1e-6, count, replacement=True)
    return embedding.flatten(2).mT.gather(1, indices[..., None].expand(-1, -1, embedding.shape[1]))
