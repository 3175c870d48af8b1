"""Runs the parts of the model that do not depend on the exemplar set, and caches their results."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..annotation.cache import LruCache
from ..annotation.exemplars import Exemplar
from ..annotation.images import Pixels
from .background import SceneEncoder, SceneEncoding, Word
from .config import ModelConfig
from .network.backbone import Backbone, Features, concatenate_features
from .network.quantization import quantize_transformers, supports_quantization
from .source_image import SourceImage
from .tiling import TileGrid, compute_scaled_size, render_exemplar

_SCENE_COUNT = 32


def _count_bytes(features: Features) -> int:
    return sum(level.nbytes for level in features.values())


class FeatureEncoder:
    def __init__(self, backbone: Backbone, config: ModelConfig, device: torch.device, cache_bytes: int) -> None:
        self._backbone, self._config, self._device = backbone, config, device
        self._dtype = backbone.mean.dtype
        self.cache = LruCache[Hashable, Features](cache_bytes, _count_bytes)
        self._scenes = LruCache[Hashable, SceneEncoding](_SCENE_COUNT)

    @cached_property
    def _scene_encoder(self) -> SceneEncoder:
        return SceneEncoder(self._device)

    @cached_property
    def _quantized_backbone(self) -> Backbone:
        return quantize_transformers(self._backbone)

    def _select_backbone(self, grid: TileGrid) -> Backbone:
        is_large = len(grid.origins) >= self._config.min_quantized_tile_count
        return self._quantized_backbone if is_large and supports_quantization(self._device) else self._backbone

    def make_grid(self, image: SourceImage, scale: ArrayLike) -> TileGrid:
        size, config = compute_scaled_size(image.size, scale), self._config
        return TileGrid.fit_image(size, config.max_tile_size, config.tile_padding, pads_border=config.pads_border)

    def encode_scene(self, image: SourceImage) -> SceneEncoding:
        return self._scenes.get_or_compute(image.key, lambda: self._scene_encoder.encode_scene(image.get_clip_pixels()))

    def encode_tiles(
        self, image: SourceImage, grid: TileGrid, origins: Sequence[tuple[int, int]], word: Word | None
    ) -> Features:
        sources = [((image.key, grid, origin), partial(_crop_tile, image, grid, origin)) for origin in origins]
        return self._encode_pixels(self._select_backbone(grid), sources, word)

    def encode_exemplars(
        self, exemplars: Sequence[Exemplar], scales: Iterable[ArrayLike], word: Word | None
    ) -> tuple[Features, Tensor]:
        """Return the features of the K crops, each at its scale, and the box sizes (1, K, 2) in them."""
        crops, sizes = zip(*map(render_exemplar, exemplars, scales), strict=True)
        sources = [(hashlib.sha1(crop.data, usedforsecurity=False).digest(), crop.view) for crop in crops]
        features = self._encode_pixels(self._backbone, sources, word)
        return features, torch.tensor(np.array(sizes)[None], dtype=torch.float32, device=self._device)

    def _encode_pixels(
        self, backbone: Backbone, sources: Sequence[tuple[Hashable, Callable[[], Pixels]]], word: Word | None
    ) -> Features:
        """Return the features of equally sized images, given as a cache key and a function for the pixels.

        Those that the cache lacks are encoded in one batch. Features are rounded to float16 whether or not they come
        from the cache, so results do not depend on it.
        """
        word = word if self._config.preset == "paper" else None  # Only that backbone masks its input.
        keys = [(key, word and word.text) for key, _ in sources]
        parts = {index: features for index, key in enumerate(keys) if (features := self.cache.get(key)) is not None}
        if missing := [index for index in range(len(keys)) if index not in parts]:
            pixels = torch.from_numpy(np.stack([sources[index][1]() for index in missing])).to(self._device)
            batch = backbone(pixels, word and word.embedding)
            for row, index in enumerate(missing):
                parts[index] = {name: level[row : row + 1].to(torch.half, copy=True) for name, level in batch.items()}
                self.cache[keys[index]] = parts[index]
        features = concatenate_features([parts[index] for index in range(len(keys))])
        return {name: level.to(self._dtype) for name, level in features.items()}


def _crop_tile(image: SourceImage, grid: TileGrid, origin: tuple[int, int]) -> Pixels:
    return grid.crop_tile(image.get_resized_pixels(grid.size), origin)
