"""Similarity maps between features and exemplars. They have no weights, so they transfer to unseen classes."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

SIMILARITY_CHANNEL_COUNT = 5
_SOLVER_STEP_COUNT = 4


def compute_similarity_maps(features: Tensor, vectors: Tensor) -> Tensor:
    """Channel-standardized features (B, C, H, W) and exemplar vectors (B or 1, K, C) -> (B, 5, H, W).

    The channels are the maximum and mean cosine, the same after subtracting the tile's mean, and a linear discriminant
    between the exemplars and the tile that is 0 at the tile's mean and 1 at the exemplars' mean.
    """
    with torch.autocast(features.device.type, enabled=False):
        x = features.flatten(2).mT
        width = x.shape[2]
        mean = x.mean(1, keepdim=True)
        centered = x - mean
        offsets = vectors.float() - mean.float()
        norms = torch.linalg.vector_norm(centered, dim=2, keepdim=True).float()
        target = offsets.mean(1, keepdim=True)
        direction = solve_discriminant(
            centered.detach(), target.detach(), norms.detach().square().mean(1, True) / width
        )
        direction = direction / (direction * target).sum(2, keepdim=True).clamp(min=1e-2)
        products = (centered @ torch.cat([F.normalize(offsets, dim=2, eps=0.1), direction], 1).to(x).mT).float()
        raw = (x @ F.normalize(vectors.float(), dim=2).to(x).mT).float() / width**0.5
        cosine = products[..., :-1] / norms.clamp(min=0.1)
        maps = [raw.amax(2), raw.mean(2), cosine.amax(2), cosine.mean(2), products[..., -1].clamp(-2, 3)]
        return torch.stack(maps, 2).to(x).mT.reshape(len(x), -1, *features.shape[2:])


def solve_discriminant(centered: Tensor, target: Tensor, variance: Tensor) -> Tensor:
    """Approximate `target` (B, 1, C) times the inverse of (covariance + variance I), by conjugate gradients.

    `centered` is (B, N, C). A few steps remove the dominant directions, without forming the covariance.
    """
    solution, residual, direction = torch.zeros_like(target), target, target
    residual_norm = residual.square().sum(2, keepdim=True)
    for _ in range(_SOLVER_STEP_COUNT):
        projections = direction.to(centered) @ centered.mT / centered.shape[1]
        product = (projections @ centered).float() + (variance + 1e-3) * direction
        step = residual_norm / (direction * product).sum(2, keepdim=True).clamp(min=1e-8)
        solution, residual = solution + step * direction, residual - step * product
        previous_norm, residual_norm = residual_norm, residual.square().sum(2, keepdim=True)
        direction = residual + residual_norm / previous_norm.clamp(min=1e-8) * direction
    return solution
