"""The training objective of each preset."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..inference.config import OUTPUT_STRIDE, ModelConfig
from ..inference.network.backbone import Features
from ..inference.network.bayesian_preset import BayesianHead
from ..inference.network.default_head import DefaultHead
from ..inference.network.head import Head, Reference
from ..inference.network.model import CountingNetwork
from ..inference.network.paper_preset import PaperHead
from .losses import (
    compute_bayesian_loss,
    compute_contrastive_loss,
    compute_density_loss,
    compute_detection_loss,
    sample_background_features,
)
from .targets import DENSITY, HEAT

_CONTRASTIVE_WEIGHT = 0.01
_DIVERGENCE_WEIGHT = 0.02
_AUXILIARY_WEIGHT = 0.3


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
    """Run `backbone` on a batch of views."""
    words, crops = batch.get("word_embeddings"), batch["crops"]
    crop_words = None if words is None else words.repeat_interleave(crops.shape[1], 0)
    return EncodedBatch(
        features=backbone(batch["pixels"], words),
        mask=batch["mask"],
        targets=batch["targets"],
        crop_features=backbone(crops.flatten(0, 1), crop_words) if crops.numel() else {},
        sizes=batch["sizes"],
        is_scale_known=batch["is_scale_known"],
    )


def _compute_contrastive_term(embedding: Tensor, reference: Reference, mask: Tensor, targets: Tensor) -> Tensor:
    """Return eq. 6's second term. Background features come from cells without objects, weighted by `mask`."""
    appearance = reference.appearance.flatten(1, 2).expand(len(embedding), -1, -1)
    weights = (F.max_pool2d(targets[:, HEAT], 2) < 0.01) * mask[:, 0]
    background = sample_background_features(embedding, weights, appearance.shape[1])
    return _CONTRASTIVE_WEIGHT * compute_contrastive_loss(appearance, background)


def _anneal_divergence(divergence: Tensor, progress: float) -> Tensor:
    return _DIVERGENCE_WEIGHT * min(2 * progress, 1) * divergence


class HeadObjective(nn.Module):
    """`forward` takes an `EncodedBatch` and the run's progress from 0 to 1."""

    def __init__(self, head: Head, config: ModelConfig) -> None:
        super().__init__()
        self.head, self.config = head, config


class DefaultObjective(HeadObjective):
    head: DefaultHead

    def forward(self, batch: EncodedBatch, progress: float) -> Tensor:
        reference = self.head.compute_reference(batch.crop_features, batch.sizes, batch.is_scale_known)
        embedding = self.head.embed_features(batch.features)
        output = self.head(batch.features, embedding, batch.mask * self.config.use_mask, reference)
        loss = compute_detection_loss(output, batch.targets)
        if self.config.use_contrastive_loss:
            loss = loss + _compute_contrastive_term(embedding, reference, batch.mask + 0.5, batch.targets)
        return loss + _anneal_divergence(
            self.head.decoder.attention.compute_divergence(output.attention_scales), progress
        )


class PaperObjective(HeadObjective):
    """MaskCount eq. 6, with an auxiliary loss on the first two blocks' density maps."""

    head: PaperHead

    def forward(self, batch: EncodedBatch, progress: float) -> Tensor:
        reference = self.head.compute_reference(batch.crop_features, batch.sizes, batch.is_scale_known)
        embedding = self.head.embed_features(batch.features)
        first, second, last = (
            compute_density_loss(self.head.decode_density(embedding, reference, index), batch.targets[:, DENSITY])
            for index in range(3)
        )
        loss = last + _AUXILIARY_WEIGHT * (first + second)
        if self.config.use_contrastive_loss:
            loss = loss + _compute_contrastive_term(embedding, reference, batch.features["mask"], batch.targets)
        return loss


class BayesianObjective(HeadObjective):
    """The Bayesian counting paper's eq. 4 or eq. 5."""

    head: BayesianHead

    def forward(self, batch: EncodedBatch, progress: float) -> Tensor:
        embedding = self.head.embed_features(batch.features)
        density = self.head.decode_density(embedding)
        if self.config.counting_loss == "euclidean":
            loss = compute_density_loss(density, batch.targets[:, DENSITY])
        else:
            side = self.config.object_side / OUTPUT_STRIDE
            centers = [(heat == 1).nonzero().float() for heat in batch.targets[:, HEAT]]
            losses = [compute_bayesian_loss(*pair, side / 4, 1.5 * side) for pair in zip(density, centers, strict=True)]
            loss = torch.stack(losses).sum() / max(sum(map(len, centers)), len(centers))
        if self.head.attention and self.config.attention == "bayesian":
            attention = self.head.attention.channel
            loss = loss + _anneal_divergence(attention.compute_divergence(attention(embedding)), progress)
        return loss


def create_head_objective(head: Head, config: ModelConfig) -> HeadObjective:
    kinds = {"default": DefaultObjective, "paper": PaperObjective, "bayesian": BayesianObjective}
    return kinds[config.preset](head, config)


class NetworkObjective(nn.Module):
    """The loss through the backbone too, in mixed precision on CUDA."""

    def __init__(self, network: CountingNetwork, config: ModelConfig) -> None:
        super().__init__()
        self.backbone, self.head_objective = network.backbone, create_head_objective(network.head, config)

    def forward(self, batch: dict[str, Tensor], progress: float) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=batch["pixels"].is_cuda):
            loss: Tensor = self.head_objective(encode_batch(self.backbone, batch), progress)
        return loss
