"""Training of the `paper` preset: the mask projection, then the head on cached features of the frozen backbone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor, nn

from ...inference.background import SceneEncoder
from ...inference.config import ModelConfig
from ...inference.network.backbone import Features, concatenate_features
from ...inference.network.mask import MaskProjection
from ...inference.network.paper_preset import CLIP_INPUT_SIZE, MaskedBackbone, PaperHead
from ...inference.ranks import get_rank
from ...inference.tiling import resize_pixels
from ..mask_training import encode_scenes, make_mask_example, train_mask_projection
from ..progress import Progress, ProgressCallback
from .losses import compute_contrastive_loss, compute_density_loss, compute_density_target, sample_background_features
from .settings import PresetSettings
from .views import VIEW_MULTIPLE, Truth, View, ViewSampler, select_window_start

_CONTRASTIVE_WEIGHT = 0.01
_AUXILIARY_WEIGHT = 0.3
_MAX_CACHED_TILE_COUNT = 256
_MASK_EPOCH_COUNT = 4


@dataclass(frozen=True)
class EncodedViews:
    """B views and their K exemplars each, after the backbone."""

    features: Features
    truth: Truth
    exemplar_features: Features
    """Of B × K crops."""
    exemplar_sizes: Tensor
    """(B, K, 2)."""


class PaperObjective(nn.Module):
    """Eq. 6, with an auxiliary loss on the first two blocks' density maps."""

    def __init__(self, head: PaperHead, config: ModelConfig) -> None:
        super().__init__()
        self.head = head
        self._config = config

    def forward(self, batch: EncodedViews, progress: float) -> Tensor:
        sizes = batch.exemplar_sizes
        reference = self.head.compute_reference(batch.exemplar_features, sizes, sizes.new_ones(len(sizes)))
        embedding = self.head.embed_features(batch.features)
        densities = [self.head.decode_density(embedding, reference, index) for index in range(3)]
        target = compute_density_target(batch.truth, densities[0].shape[1])
        first, second, last = (compute_density_loss(density, target) for density in densities)
        loss = last + _AUXILIARY_WEIGHT * (first + second)
        if self._config.use_contrastive_loss:
            appearance = reference.appearance.flatten(1, 2)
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
        positions = view.truth.centers[0].numpy() / tile_size
        is_inside = ((positions >= 0) & (positions < 1)).all(axis=1)
        examples.append(replace(example, tokens=tokens, positions=positions[is_inside]))
        word_embeddings[sampler.images.index(view.image)] = example.word_embedding.cpu()
        report(Progress("encoding tiles", len(examples), tile_count))
    train_mask_projection(projection, examples * _MASK_EPOCH_COUNT, seed, report)
    return word_embeddings


def load_replayed_batches(
    sampler: ViewSampler,
    backbone: MaskedBackbone,
    word_embeddings: Mapping[int, Tensor],
    settings: PresetSettings,
    first_step: int,
) -> Iterator[EncodedViews]:
    """Yield crops from a moving window of encoded tiles, since the backbone costs far more than a step of the head."""
    tile_size = sampler.tile_size  # CLIP sees a tile at a fixed size, so the mask depends on the size of the tile.
    seed = settings.schedule.seed
    chunk_size = 1 if backbone.mean.is_cpu else 2 * settings.batch_size
    window_length = _MAX_CACHED_TILE_COUNT // chunk_size
    known_embeddings = list(word_embeddings.values())

    def get_word_embedding(view: View) -> Tensor:
        """An image that stage 1 did not encode takes the word of one that it did."""
        index = sampler.images.index(view.image)
        return word_embeddings.get(index, known_embeddings[index % len(known_embeddings)])

    @lru_cache(window_length + 8)
    def encode_chunk(index: int) -> list[EncodedViews]:
        rng = np.random.default_rng([seed, index, get_rank()])
        views = [sampler.make_view(rng, tile_size) for _ in range(chunk_size)]
        words = torch.stack([get_word_embedding(view) for view in views]) if word_embeddings else None
        return _encode_views(backbone, views, words)

    for step in count(first_step):
        rng = np.random.default_rng([seed, step, 1 << 21])  # All ranks encode at the same steps, so none waits.
        end = step * settings.batch_size // (chunk_size * settings.replay_factor) + 1
        indices = rng.integers(max(end - window_length, 0), end, settings.batch_size).tolist()
        tiles = [encode_chunk(index)[rng.integers(chunk_size)] for index in indices]
        crops = [_crop_features(rng, tile, tile_size, min(settings.crop_size, tile_size)) for tile in tiles]
        yield EncodedViews(
            _concatenate_as_float([crop.features for crop in crops]),
            Truth.concatenate([crop.truth for crop in crops]).copy_to(backbone.mean.device),
            _concatenate_as_float([crop.exemplar_features for crop in crops]),
            torch.cat([crop.exemplar_sizes for crop in crops]).to(backbone.mean.device),
        )


def _encode_views(backbone: MaskedBackbone, views: Sequence[View], words: Tensor | None) -> list[EncodedViews]:
    device = backbone.mean.device

    def encode_pixels(pixels: np.ndarray) -> list[Features]:
        """(B, K, H, W, 3) -> the float16 features of each of the B groups."""
        group_size = pixels.shape[1]
        group_words = None if words is None else words.repeat_interleave(group_size, 0).to(device)
        with torch.autocast("cuda", torch.float16, enabled=device.type == "cuda"):
            features = backbone(torch.from_numpy(pixels).flatten(0, 1).to(device), group_words)
        levels = {name: level.half().split(group_size) for name, level in features.items() if name != "color"}
        return [{name: groups[index] for name, groups in levels.items()} for index in range(len(pixels))]

    tiles = encode_pixels(np.stack([view.pixels[None] for view in views]))
    exemplars = encode_pixels(np.stack([view.exemplar_crops for view in views]))
    return [
        EncodedViews(features, view.truth, exemplar_features, torch.from_numpy(view.exemplar_sizes).float()[None])
        for view, features, exemplar_features in zip(views, tiles, exemplars, strict=True)
    ]


def _crop_features(rng: Generator, tile: EncodedViews, tile_size: int, crop_size: int) -> EncodedViews:
    high = np.full(2, tile_size - crop_size)
    start = select_window_start(rng, tile.truth.centers[0].numpy(), np.zeros(2), high, crop_size)
    x, y = (round(coordinate / VIEW_MULTIPLE) * VIEW_MULTIPLE for coordinate in start.tolist())
    features = {}
    for name, level in tile.features.items():
        stride = tile_size // level.shape[2]
        features[name] = level[..., y // stride : (y + crop_size) // stride, x // stride : (x + crop_size) // stride]
    return replace(tile, features=features, truth=tile.truth.move_origin((x, y)))


def _concatenate_as_float(parts: list[Features]) -> Features:
    features = concatenate_features(parts)
    return {name: level.to(torch.float32, memory_format=torch.channels_last) for name, level in features.items()}
