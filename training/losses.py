"""The losses of the counting network."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from ..inference.network.decoder import DecoderOutput
from ..inference.network.mask import TEMPERATURE
from .targets import DENSITY, FOREGROUND, HAS_SIZE, HEAT, LOG_HEIGHT, LOG_WIDTH, OFFSET_X, OFFSET_Y, OWNER

# Each view's loss is divided by its object count plus this, so that sparse and empty views still matter.
_COUNT_OFFSET = 10.0
_CLIP_MASK_WEIGHT = 0.2


def compute_mask_loss(similarities: Tensor, is_background: Tensor, is_valid: Tensor) -> Tensor:
    """MaskCount eq. 1 (InfoNCE) over patches (B, N), averaged over the positives.

    As printed, the equation sums the positives inside the logarithm, which one good positive nearly satisfies.
    """
    log_probabilities = (similarities / TEMPERATURE).masked_fill(~is_valid, -1e4).log_softmax(1)
    is_positive = is_background & is_valid
    return -((log_probabilities * is_positive).sum(1) / is_positive.sum(1).clamp(min=1)).mean()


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


def compute_detection_loss(output: DecoderOutput, targets: Tensor, is_exhaustive: Tensor) -> Tensor:
    """Return the mean loss per object, for `targets` (B, 9, H, W) from `make_targets`.

    A view that is not `is_exhaustive` (B,) may have unlabelled objects, so only its labelled ones have a loss.
    """
    heat, density, is_owned = targets[:, HEAT], targets[:, DENSITY], targets[:, OWNER] > 0
    counts = density.sum((1, 2))
    # Each object weighs about the same, although a large one covers more cells.
    log_sizes = targets[:, LOG_WIDTH : LOG_HEIGHT + 1]
    regression_weights = heat.square() * is_owned / (4 * log_sizes.sum(1).clamp(-1, 2).exp())
    offset_errors = (output.offsets - targets[:, OFFSET_X : OFFSET_Y + 1]).abs().sum(1)
    size_errors = (output.log_sizes - log_sizes).abs().sum(1) * targets[:, HAS_SIZE]
    cell_losses = (
        compute_focal_loss(output.center_logits, heat)
        + 0.5 * compute_peak_loss(output, targets[:, OWNER])
        + 10 * (output.density - density).square()
        + regression_weights * (0.1 * offset_errors + size_errors)
    )
    cell_losses = cell_losses * (is_owned | is_exhaustive[:, None, None])
    losses = cell_losses.sum((1, 2)) + 0.1 * (output.density.sum((1, 2)) - counts).abs() * is_exhaustive
    return (losses / (counts + _COUNT_OFFSET)).mean()


def compute_background_loss(logits: Tensor, targets: Tensor, clip_mask: Tensor) -> Tensor:
    """Return the cross-entropy (B,) of the predicted mask's `logits` (B, H / 2, W / 2).

    The target is the area outside the labelled objects, blended with CLIP's mask where there is one. `clip_mask`
    (B, 1, H / 2, W / 2) is CLIP's background probability minus 0.5, or 0.
    """
    background = 1 - F.avg_pool2d(targets[:, FOREGROUND], 2)
    weights = _CLIP_MASK_WEIGHT * (clip_mask[:, 0].abs() > 1e-4)
    expected = torch.lerp(background, clip_mask[:, 0] + 0.5, weights)
    # Objects cover little of an image, and both classes should matter.
    return F.binary_cross_entropy_with_logits(logits, expected, 3 - 2 * background, reduction="none").mean((1, 2))


def compute_answer_loss(logits: Tensor, answers: Tensor, weights: Tensor | float = 1.0) -> Tensor:
    """Return the cross-entropy of `logits` (B, N) on the `answers` that are not negative, which means unknown."""
    weights = (answers >= 0) * weights
    losses = F.binary_cross_entropy_with_logits(logits, answers.clamp(min=0), weights, reduction="none")
    return (losses.sum(1) / (weights.sum(1) + _COUNT_OFFSET)).mean()
