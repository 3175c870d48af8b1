"""The losses of the counting network."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from ..inference.network.decoder import DecoderOutput
from ..inference.network.mask import TEMPERATURE
from .targets import DENSITY, HAS_SIDE, HEAT, LOG_SIDE, OFFSET_X, OFFSET_Y, OWNER

# Each view's loss is divided by its object count plus this, so that sparse and empty views still matter.
_COUNT_OFFSET = 10.0


def compute_mask_loss(similarities: Tensor, is_background: Tensor, is_valid: Tensor) -> Tensor:
    """MaskCount eq. 1 (InfoNCE) over patches (B, N), averaged over the positives.

    As printed, the equation sums the positives inside the logarithm, which one good positive nearly satisfies.
    """
    log_probabilities = (similarities / TEMPERATURE).masked_fill(~is_valid, -1e4).log_softmax(1)
    is_positive = is_background & is_valid
    return -((log_probabilities * is_positive).sum(1) / is_positive.sum(1).clamp(min=1)).mean()


def compute_contrastive_loss(appearance: Tensor, background: Tensor) -> Tensor:
    """MaskCount eq. 5 between appearance features (B, N, C) and background features (B, M, C), both normalized."""
    similarities = F.normalize(appearance.float(), dim=2) @ F.normalize(background.float(), dim=2).mT
    return -torch.log(1 - torch.sigmoid(similarities.float() / TEMPERATURE) + 1e-6).mean()


def sample_background_features(embedding: Tensor, weights: Tensor, count: int) -> Tensor:
    """Draw `count` vectors (B, count, C) from `embedding` (B, C, H, W), in proportion to `weights` (B, H, W)."""
    indices = torch.multinomial(weights.flatten(1).float() + 1e-6, count, replacement=True)
    return embedding.flatten(2).mT.gather(1, indices[..., None].expand(-1, -1, embedding.shape[1]))


def compute_focal_loss(logits: Tensor, heat: Tensor) -> Tensor:
    """CenterNet's focal loss per cell."""
    probabilities = logits.sigmoid()
    positive = (1 - probabilities) ** 2 * F.logsigmoid(logits)
    negative = (1 - heat) ** 4 * probabilities**2 * F.logsigmoid(-logits)
    return -torch.where(heat == 1, positive, negative)


def compute_peak_loss(output: DecoderOutput, owners: Tensor) -> Tensor:
    """Cross-entropy per cell that makes a peak's score the probability that it matches an object one to one.

    Of the peaks near an object, the highest is the positive.
    """
    is_peak, owners = output.mask_peaks().flatten(1), owners.flatten(1).long()
    heights = output.center_logits.detach().flatten(1).masked_fill(~is_peak, -torch.inf)
    best_heights = heights.new_full((len(heights), heights.shape[1] + 1), -torch.inf)
    best_heights.scatter_reduce_(1, owners.clamp_(max=heights.shape[1]), heights, "amax")
    is_match = (owners > 0) & (heights == best_heights.gather(1, owners))
    loss = F.binary_cross_entropy_with_logits(output.score_logits.flatten(1), is_match.float(), reduction="none")
    return (loss * is_peak).view_as(output.score_logits)


def compute_detection_loss(output: DecoderOutput, targets: Tensor) -> Tensor:
    """Return the mean loss per object, for `targets` (B, 7, H, W) from `make_targets`."""
    heat, density = targets[:, HEAT], targets[:, DENSITY]
    counts = density.sum((1, 2))
    regression_weights = heat.square() * (targets[:, OWNER] > 0) / 4
    offset_errors = (output.offsets - targets[:, OFFSET_X : OFFSET_Y + 1]).abs().sum(1)
    side_errors = (output.log_sides - targets[:, LOG_SIDE]).abs() * targets[:, HAS_SIDE]
    cell_losses = (
        compute_focal_loss(output.center_logits, heat)
        + 0.5 * compute_peak_loss(output, targets[:, OWNER])
        + 10 * (output.density - density).square()
        + regression_weights * (0.1 * offset_errors + side_errors)
    )
    losses = cell_losses.sum((1, 2)) + 0.2 * (output.density.sum((1, 2)) - counts).abs()
    return (losses / (counts + _COUNT_OFFSET)).mean()


def compute_density_loss(density: Tensor, expected_density: Tensor) -> Tensor:
    """Return the squared error of density maps (B, H, W) per object. An empty batch counts as one object."""
    return (density - expected_density).square().sum() / expected_density.sum().clamp(min=1)


def compute_bayesian_loss(density: Tensor, centers: Tensor, sigma: float, background_margin: float) -> Tensor:
    """The Bayesian counting paper's eq. 5 for one map (H, W) and centers (N, 2) as (row, column).

    Each object's expected count should be 1. The background term of Ma et al. (2019) adds a class at
    `background_margin` from the nearest object, whose expected count should be 0.
    """
    if not len(centers):
        return density.sum().abs()
    cells = torch.cartesian_prod(*(torch.arange(length, device=density.device) for length in density.shape)).float()
    squared_distances = (centers[:, None] - cells).square().sum(2)
    background_distances = (background_margin - squared_distances.amin(0, keepdim=True).sqrt()).square()
    posteriors = (-torch.cat([squared_distances, background_distances]) / (2 * sigma**2)).softmax(0)
    counts = (posteriors * density.flatten()).sum(1)
    return (counts[:-1] - 1).abs().sum() + counts[-1].abs()
