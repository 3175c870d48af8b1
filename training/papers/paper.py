"""Training of the `paper` preset: the mask projection, then the head on cached features of the frozen backbone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from ...inference.background import SceneEncoder
from ...inference.config import ModelConfig
from ...inference.network.mask import MaskProjection
from ...inference.network.paper_preset import CLIP_INPUT_SIZE, PaperHead
from ...inference.tiling import resize_pixels
from ..mask_training import encode_scenes, make_mask_example, train_mask_projection
from ..progress import Progress, ProgressCallback
from .feature_cache import GROUP_SIZE, FeatureBatch
from .losses import (
    compute_background_mass,
    compute_contrastive_loss,
    compute_density_loss,
    compute_density_target,
    sample_background_features,
)
from .normalization import schedule_batch_statistics
from .views import ViewSampler

_CONTRASTIVE_WEIGHT = 0.01
_AUXILIARY_WEIGHT = 0.3
_BACKGROUND_MASS_WEIGHT = 0.001
_CHANNEL_DROPOUT = 0.2
_MASK_EPOCH_COUNT = 2


class PaperObjective(nn.Module):
    """Eq. 6, with an auxiliary loss on the first two blocks' density maps."""

    def __init__(self, head: PaperHead, config: ModelConfig) -> None:
        super().__init__()
        self.head = head
        self._config = config

    def forward(self, batch: FeatureBatch, progress: float) -> Tensor:
        schedule_batch_statistics(self, progress)
        sizes = batch.exemplar_sizes
        reference = self.head.compute_reference(batch.exemplar_features, sizes, sizes.new_ones(len(sizes)))
        embedding = self.head.embed_features(
            {name: F.dropout2d(level, _CHANNEL_DROPOUT) for name, level in batch.features.items()}
        )
        density = self.head.decode_density(embedding, reference.prototypes[-1].repeat_interleave(GROUP_SIZE, 0), -1)
        target = compute_density_target(batch.truth, density.shape[1])
        loss = compute_density_loss(density, target)
        loss = loss + _BACKGROUND_MASS_WEIGHT * compute_background_mass(density, target)
        for index, prototypes in enumerate(reference.prototypes[:-1]):
            rows = slice(index, None, GROUP_SIZE)  # One crop per group, since each block has its own decoder.
            density = self.head.decode_density(embedding[rows], prototypes, index)
            loss = loss + _AUXILIARY_WEIGHT * compute_density_loss(density, target[rows])
        if self._config.use_contrastive_loss:
            appearance = reference.appearance.flatten(1, 2).repeat_interleave(GROUP_SIZE, 0)
            weights = (F.max_pool2d(target, 2) < 1e-3) * batch.features["mask"][:, 0]
            background = sample_background_features(embedding, weights, appearance.shape[1])
            loss = loss + _CONTRASTIVE_WEIGHT * compute_contrastive_loss(appearance, background)
        return loss


def train_mask(
    projection: MaskProjection,
    sampler: ViewSampler,
    config: ModelConfig,
    tile_count: int,
    seed: int,
    report: ProgressCallback,
) -> dict[int, Tensor]:
    """Run stage 1 on `tile_count` tiles. Return the background word's embedding per index of an image in use."""
    encoder = SceneEncoder(next(projection.parameters()).device)
    rng = np.random.default_rng(seed)
    tile_size = sampler.tile_size
    views = [sampler.make_view(rng, tile_size) for _ in range(tile_count)]
    samples = list(dict.fromkeys(view.image.sample for view in views))
    scenes = dict(zip(samples, encode_scenes(encoder, samples, report), strict=True))
    examples, word_embeddings = [], {}
    for view in views:
        example = make_mask_example(view.image.sample, scenes[view.image.sample], config)
        clip_size = min(tile_size, CLIP_INPUT_SIZE)
        tokens = encoder.encode_scene(resize_pixels(view.pixels, (clip_size, clip_size))).tokens
        examples.append(replace(example, tokens=tokens, positions=view.truth.list_centers(tile_size) / tile_size))
        word_embeddings[sampler.images.index(view.image)] = example.word_embedding.cpu()
        report(Progress("encoding tiles for the mask", len(examples), tile_count))
    train_mask_projection(projection, examples * _MASK_EPOCH_COUNT, seed, report)
    return word_embeddings
