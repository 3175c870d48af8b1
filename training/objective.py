"""The counting network's training objective (MaskCount eq. 6, with the Bayesian attention's KL term)."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from maskcount.inference.network.backbone import Features
from maskcount.inference.network.model import CountingHead, CountingNetwork
from maskcount.training.losses import compute_contrastive_loss, compute_detection_loss, sample_background_features
from maskcount.training.targets import HEAT

_CONTRASTIVE_WEIGHT = 0.01
_DIVERGENCE_WEIGHT = 0.02


@dataclass(frozen=True)
class EncodedBatch:
    """B views and their exemplars after the backbone. One set of exemplars may serve all views."""

    features: Features
    mask: Tensor
    targets: Tensor
    crop_features: Features
    """Of (B or 1) × K crops."""
    sizes: Tensor
    """(B or 1, K, 2)."""
    is_scale_known: Tensor


def encode_batch(backbone: nn.Module, batch: dict[str, Tensor]) -> EncodedBatch:
    """Run `backbone` on a batch from `ViewSampler`."""
    features, crop_features = backbone(batch["pixels"]), backbone(batch["crops"].flatten(0, 1))
    return EncodedBatch(
        features, batch["mask"], batch["targets"], crop_features, batch["sizes"], batch["is_scale_known"]
    )


class HeadObjective(nn.Module):
    def __init__(self, head: CountingHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, batch: EncodedBatch, progress: float) -> Tensor:
        """The KL term's weight grows over the first half of the run."""
        reference = self.head.compute_reference(batch.crop_features, batch.sizes, batch.is_scale_known)
        embedding = self.head.embed_features(batch.features)
        output = self.head(batch.features, embedding, batch.mask, reference)
        background_weights = (F.max_pool2d(batch.targets[:, HEAT], 2) < 0.01) * (batch.mask[:, 0] + 0.5)
        appearance = reference.appearance.flatten(1, 2).expand(len(embedding), -1, -1)
        background = sample_background_features(embedding, background_weights, appearance.shape[1])
        divergence = self.head.decoder.attention.compute_divergence(output.attention_scales)
        return (
            compute_detection_loss(output, batch.targets)
            + _CONTRASTIVE_WEIGHT * compute_contrastive_loss(appearance, background)
            + _DIVERGENCE_WEIGHT * min(2 * progress, 1) * divergence
        )


class NetworkObjective(nn.Module):
    """The loss through the backbone too, in mixed precision on CUDA."""

    def __init__(self, network: CountingNetwork) -> None:
        super().__init__()
        self.backbone, self.head_objective = network.backbone, HeadObjective(network.head)

    def forward(self, batch: dict[str, Tensor], progress: float) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=batch["pixels"].is_cuda):
            loss: Tensor = self.head_objective(encode_batch(self.backbone, batch), progress)
        return loss
