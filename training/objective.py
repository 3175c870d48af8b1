"""The training objective of the default preset."""

from __future__ import annotations

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..inference.config import ModelConfig
from ..inference.network.backbone import Features
from ..inference.network.decoder import DecoderOutput
from ..inference.network.default_head import DefaultHead
from ..inference.network.head import Head
from ..inference.network.matcher import ExemplarMatcher
from ..inference.network.model import CountingNetwork
from .episodes import HAS_LABEL, LOOKS_ALIKE, PROBE_COLUMN, PROBE_ROW, SURVIVES_NEGATIVES
from .losses import compute_answer_loss, compute_background_loss, compute_detection_loss
from .papers.losses import compute_contrastive_loss, sample_background_features
from .targets import FOREGROUND, HEAT

_CONTRASTIVE_WEIGHT = 0.01
_DIVERGENCE_WEIGHT = 0.02
_MASK_WEIGHT = 0.5
_MATCHER_WEIGHT = 0.4
# How often the decoder sees CLIP's mask, as it does with custom background words.
_CLIP_MASK_PROBABILITY = 0.5
_UNLABELLED_PEAK_COUNT = 16


@dataclass(frozen=True)
class MatcherBatch:
    negative_features: Features
    """Of B × M crops."""
    probes: Tensor
    """(B, N, 5) from `Episode.make_probes`."""
    is_appearance_labelled: Tensor
    """(B,) whether objects of the exemplars' kind that look different are unlabelled."""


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
    matching: MatcherBatch | None = None
    """Without it the matcher is not trained."""


def encode_batch(backbone: nn.Module, batch: dict[str, Tensor]) -> EncodedBatch:
    """Run `backbone` on a batch of views, whose crops are the exemplars followed by the negative exemplars."""
    crops, exemplar_count = batch["crops"], batch["sizes"].shape[1]
    groups = crops[:, :exemplar_count].flatten(0, 1), crops[:, exemplar_count:].flatten(0, 1)
    crop_features, boundary = backbone(torch.cat(groups)), len(groups[0])
    negative_features = {name: level[boundary:] for name, level in crop_features.items()}
    return EncodedBatch(
        features=backbone(batch["pixels"]),
        mask=batch["mask"],
        targets=batch["targets"],
        crop_features={name: level[:boundary] for name, level in crop_features.items()},
        sizes=batch["sizes"],
        is_scale_known=batch["is_scale_known"],
        matching=MatcherBatch(negative_features, batch["probes"], batch["is_appearance_labelled"]),
    )


class DefaultObjective(nn.Module):
    """`forward` takes an `EncodedBatch` and the run's progress from 0 to 1."""

    def __init__(self, head: Head, config: ModelConfig, *, freezes_statistics: bool = False) -> None:
        """Put `head` in training mode. `freezes_statistics` suits batches too small to estimate them."""
        super().__init__()
        assert isinstance(head, DefaultHead)
        self.head = head
        self.config = config
        for module in head.modules():
            module.training = not (freezes_statistics and isinstance(module, nn.BatchNorm2d))

    def forward(self, batch: EncodedBatch, progress: float) -> Tensor:
        reference = self.head.compute_reference(batch.crop_features, batch.sizes, batch.is_scale_known)
        embedding = self.head.embed_features(batch.features)
        mask_probability = 1 if self.config.needs_clip else _CLIP_MASK_PROBABILITY * self.config.use_mask
        mask = batch.mask * (torch.rand_like(batch.mask[:, :, :1, :1]) < mask_probability)
        output = self.head(batch.features, embedding, mask, reference)
        is_exhaustive = torch.ones(len(embedding), dtype=torch.bool, device=embedding.device)
        if batch.matching is not None:
            is_exhaustive = ~batch.matching.is_appearance_labelled
        loss = compute_detection_loss(output, batch.targets, is_exhaustive)
        if output.background_logits is not None:
            mask_losses = compute_background_loss(output.background_logits, batch.targets, batch.mask)
            loss = loss + _MASK_WEIGHT * (mask_losses * is_exhaustive).mean()
        if self.head.matcher is not None and batch.matching is not None:
            matcher_loss = self._compute_matcher_loss(self.head.matcher, batch, batch.matching, embedding, output)
            loss = loss + _MATCHER_WEIGHT * matcher_loss
        if self.config.use_contrastive_loss:  # MaskCount eq. 6.
            appearance = reference.appearance.flatten(1, 2).expand(len(embedding), -1, -1)
            weights = (1 - F.max_pool2d(batch.targets[:, FOREGROUND], 2)) * (batch.mask[:, 0] + 0.5)
            background = sample_background_features(embedding, weights, appearance.shape[1])
            loss = loss + _CONTRASTIVE_WEIGHT * compute_contrastive_loss(appearance, background)
        divergence = self.head.decoder.attention.compute_divergence(output.attention_scales)
        return loss + _DIVERGENCE_WEIGHT * min(2 * progress, 1) * divergence

    def _compute_matcher_loss(
        self,
        matcher: ExemplarMatcher,
        batch: EncodedBatch,
        matching: MatcherBatch,
        embedding: Tensor,
        output: DecoderOutput,
    ) -> Tensor:
        """Where only one appearance is labelled, the unlabelled detections are examples of another."""
        probes, view_count = matching.probes, len(embedding)
        is_unlabelled = output.mask_peaks() & (batch.targets[:, HEAT] < 0.01)
        scores, indices = (
            (output.score_logits.detach().sigmoid() * is_unlabelled).flatten(1).topk(_UNLABELLED_PEAK_COUNT)
        )
        width = is_unlabelled.shape[2]
        rows = torch.cat([probes[..., PROBE_ROW].long().clamp(min=0), indices // width], 1)
        columns = torch.cat([probes[..., PROBE_COLUMN].long().clamp(min=0), indices % width], 1)
        views = torch.arange(view_count, device=rows.device)[:, None].expand_as(rows)
        objects = self.head.describe_cells(
            batch.features, embedding, (views.flatten(), rows.flatten(), columns.flatten())
        )
        objects = objects.unflatten(0, rows.shape)
        exemplars, negatives = (
            self.head.describe_crops(features).unflatten(0, (view_count, -1))
            for features in (batch.crop_features, matching.negative_features)
        )
        answers = torch.cat([probes[..., LOOKS_ALIKE], torch.zeros_like(scores)], 1)
        weights = torch.cat([torch.ones_like(probes[..., 0]), scores * matching.is_appearance_labelled[:, None]], 1)
        sets = objects[:, : probes.shape[1]], exemplars, negatives
        return (
            compute_answer_loss(matcher.score_appearance(objects, exemplars), answers, weights)
            + compute_answer_loss(matcher.score_against_negatives(*sets), probes[..., SURVIVES_NEGATIVES])
            + compute_answer_loss(matcher.score_against_label(*sets), probes[..., HAS_LABEL])
        )


class NetworkObjective(nn.Module):
    """The loss through the backbone too, in mixed precision on CUDA."""

    def __init__(self, network: CountingNetwork, config: ModelConfig) -> None:
        super().__init__()
        self.backbone = network.backbone
        self.head_objective = DefaultObjective(network.head, config)

    def forward(self, batch: dict[str, Tensor], progress: float) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=batch["pixels"].is_cuda):
            loss: Tensor = self.head_objective(encode_batch(self.backbone, batch), progress)
        return loss
