"""The counting network's training objective (MaskCount eq. 6, with the Bayesian attention's KL term)."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from maskcount.inference.network.backbone import Features
from maskcount.inference.network.model import CountingHead, CountingNetwork, Reference
from maskcount.training.losses import compute_contrastive_loss, compute_detection_loss, sample_background_features
from maskcount.training.targets import HEAT

_CONTRASTIVE_WEIGHT = 0.01
_DIVERGENCE_WEIGHT = 0.02


def compute_head_loss(
    head: CountingHead, features: Features, mask: Tensor, reference: Reference, targets: Tensor, annealing: float
) -> Tensor:
    """`annealing` (0 to 1) scales the KL term."""
    embedding = head.embed_features(features)
    output = head(features, embedding, mask, reference)
    is_empty = F.max_pool2d(targets[:, HEAT], 2) < 0.01
    appearance = reference.appearance.flatten(1, 2)
    background = sample_background_features(embedding, is_empty * (mask[:, 0] + 0.5), appearance.shape[1])
    return (
        compute_detection_loss(output, targets)
        + _CONTRASTIVE_WEIGHT * compute_contrastive_loss(appearance, background)
        + _DIVERGENCE_WEIGHT * annealing * head.decoder.attention.compute_divergence(output.attention_scales)
    )


class ViewObjective(nn.Module):
    """The loss of a batch from `ViewSampler`, through the backbone and the head."""

    def __init__(self, network: CountingNetwork) -> None:
        super().__init__()
        self.backbone, self.head = network.backbone, network.head

    def forward(self, batch: dict[str, Tensor], progress: float) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=batch["pixels"].is_cuda):
            crop_features = self.backbone(batch["crops"].flatten(0, 1))
            reference = self.head.compute_reference(crop_features, batch["sizes"], batch["is_scale_known"])
            features = self.backbone(batch["pixels"])
            return compute_head_loss(
                self.head, features, batch["mask"], reference, batch["targets"], min(2 * progress, 1)
            )
