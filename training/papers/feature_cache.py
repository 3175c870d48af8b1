"""Batches of the `paper` preset, cropped from cached features: the frozen backbone costs far more than the head."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ...annotation.images import Pixels
from ...annotation.objects import FloatArray
from ...inference.network.backbone import Features, concatenate_features
from ...inference.network.paper_preset import MaskedBackbone
from ...inference.network.quantization import quantize_transformers, supports_quantization
from ...inference.ranks import get_rank
from ..augmentation import select_item
from ..progress import Progress, ProgressCallback, ignore_progress
from .settings import PresetSettings
from .views import VIEW_MULTIPLE, LabelledImage, Truth, View, ViewSampler, select_window_start

GROUP_SIZE = 16
"""The number of crops that share their exemplars, whose features are larger than a crop's."""
_EXEMPLAR_COUNT = 3
_REGION_COUNT = 4
_GPU_CHUNK_SIZE = 32


@dataclass(frozen=True)
class FeatureBatch:
    """G groups of GROUP_SIZE crops, with K exemplars per group."""

    features: Features
    truth: Truth
    exemplar_features: Features
    """Of G × K crops."""
    exemplar_sizes: Tensor
    """(G, K, 2)."""


@dataclass(frozen=True)
class _Region:
    """A square part of a tile."""

    features: Features
    truth: Truth
    centers: FloatArray
    """Of the objects inside."""


@dataclass(frozen=True)
class _EncodedTile:
    image: LabelledImage
    regions: list[_Region]
    exemplar_features: Features
    exemplar_size: Tensor


class FeatureCache:
    """A moving window of encoded tiles with one exemplar each. Its content is a function of the step alone.

    Most of a tile may be background, so ResNet-50 encodes only a few regions of it.
    """

    def __init__(
        self,
        sampler: ViewSampler,
        backbone: MaskedBackbone,
        word_embeddings: Mapping[int, Tensor],
        settings: PresetSettings,
    ) -> None:
        """`word_embeddings` are the background words per index of an image. Without any, nothing is masked."""
        self._sampler, self._word_embeddings, self._settings = sampler, word_embeddings, settings
        self._device = backbone.mean.device
        self._backbone = quantize_transformers(backbone) if supports_quantization(self._device) else backbone
        self._region_size = min(settings.region_size, sampler.tile_size)
        self._chunk_size = 1 if self._device.type == "cpu" else _GPU_CHUNK_SIZE
        self._chunks: dict[int, list[_EncodedTile]] = {}

    def move_window(self, step: int, report: ProgressCallback) -> None:
        """Drop the tiles that `step` no longer uses, and encode those that it lacks."""
        settings = self._settings
        start = step * settings.batch_size // (self._chunk_size * settings.replay_factor)
        indices = range(start, start + math.ceil(settings.cached_tile_count / self._chunk_size))
        self._chunks = {index: self._chunks[index] for index in indices if index in self._chunks}
        for index in indices:
            if index not in self._chunks:
                self._chunks[index] = self._encode_chunk(index)
                report(Progress("encoding tiles", len(self._chunks), len(indices)))

    def load_batches(self, first_step: int) -> Iterator[FeatureBatch]:
        for step in count(first_step):
            self.move_window(step, ignore_progress)
            rng = np.random.default_rng([self._settings.schedule.seed, step, get_rank(), 1])
            tiles = [tile for index in sorted(self._chunks) for tile in self._chunks[index]]
            crops, exemplars = [], []
            for _ in range(self._settings.batch_size // GROUP_SIZE):
                kind = select_item(rng, tiles).image.kind
                peers = [tile for tile in tiles if tile.image.kind == kind]
                regions = [region for tile in peers for region in tile.regions]
                weights = 1 + np.sqrt([len(region.centers) for region in regions])
                indices = rng.choice(len(regions), GROUP_SIZE, p=weights / weights.sum())
                crops += [self._crop_region(rng, regions[index]) for index in indices]
                exemplars += [select_item(rng, peers) for _ in range(_EXEMPLAR_COUNT)]
            yield FeatureBatch(
                _concatenate_as_float([features for features, _ in crops]),
                Truth.concatenate([truth for _, truth in crops]).copy_to(self._device),
                _concatenate_as_float([tile.exemplar_features for tile in exemplars]),
                torch.stack([tile.exemplar_size for tile in exemplars]).view(-1, _EXEMPLAR_COUNT, 2).to(self._device),
            )

    def _encode_chunk(self, index: int) -> list[_EncodedTile]:
        rng = np.random.default_rng([self._settings.schedule.seed, index, get_rank()])
        # CLIP sees a tile at a fixed size, so the mask is only as in counting if the tile has the same size.
        views = [self._sampler.make_view(rng, self._sampler.tile_size) for _ in range(self._chunk_size)]
        words = None
        if self._word_embeddings:
            words = torch.stack([self._get_word_embedding(view) for view in views]).to(self._device)
        tiles, masks = self._compute_masks([view.pixels for view in views], words)
        exemplars = self._encode_pixels(*self._compute_masks([view.exemplar_crops[0] for view in views], words))
        return [
            _EncodedTile(
                view.image,
                self._encode_regions(rng, tile, mask, view.truth),
                exemplar,
                torch.from_numpy(view.exemplar_sizes[0]).float(),
            )
            for view, tile, mask, exemplar in zip(views, tiles, masks, exemplars, strict=True)
        ]

    def _get_word_embedding(self, view: View) -> Tensor:
        """An image that stage 1 did not encode takes the word of one that it did."""
        index, known_embeddings = self._sampler.images.index(view.image), list(self._word_embeddings.values())
        return self._word_embeddings.get(index, known_embeddings[index % len(known_embeddings)])

    def _compute_masks(self, images: Sequence[Pixels], words: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return `images` as a batch on the device, and their masks."""
        pixels = torch.from_numpy(np.stack(images)).to(self._device)
        with torch.autocast("cuda", torch.float16, enabled=pixels.is_cuda):
            return pixels, self._backbone.compute_mask(pixels, words)

    def _encode_pixels(self, pixels: Tensor, masks: Tensor) -> list[Features]:
        with torch.autocast("cuda", torch.float16, enabled=pixels.is_cuda):
            features = self._backbone.encode_masked_pixels(pixels, masks)
        levels = {name: level.half() for name, level in features.items() if name != "color"}
        return [{name: level[index : index + 1] for name, level in levels.items()} for index in range(len(pixels))]

    def _encode_regions(self, rng: Generator, tile: Tensor, mask: Tensor, truth: Truth) -> list[_Region]:
        size, centers = self._region_size, truth.list_centers(len(tile))
        region_count = min(_REGION_COUNT, math.ceil(len(tile) / size) ** 2)
        starts = [_select_start(rng, centers, len(tile), size, 1) for _ in range(region_count)]
        parts = self._encode_pixels(
            torch.stack([tile[y : y + size, x : x + size] for x, y in starts]),
            torch.stack([mask[:, y : y + size, x : x + size] for x, y in starts]),
        )
        truths = map(truth.move_origin, starts)
        return [_Region(part, truth, truth.list_centers(size)) for part, truth in zip(parts, truths, strict=True)]

    def _crop_region(self, rng: Generator, region: _Region) -> tuple[Features, Truth]:
        size = min(self._settings.crop_size, self._region_size)
        x, y = _select_start(rng, region.centers, self._region_size, size, VIEW_MULTIPLE)
        features = {}
        for name, level in region.features.items():
            stride = self._region_size // level.shape[2]
            features[name] = level[..., y // stride : (y + size) // stride, x // stride : (x + size) // stride]
        return features, region.truth.move_origin((x, y))


def _select_start(rng: Generator, centers: FloatArray, outer_size: int, size: int, multiple: int) -> list[int]:
    """Return the corner (x, y) of a square of `size` within one of `outer_size`, rounded to `multiple`."""
    start = select_window_start(rng, centers, np.zeros(2), np.full(2, outer_size - size), size)
    return [round(coordinate / multiple) * multiple for coordinate in start.tolist()]


def _concatenate_as_float(parts: list[Features]) -> Features:
    features = concatenate_features(parts)
    return {name: level.to(torch.float32, memory_format=torch.channels_last) for name, level in features.items()}
