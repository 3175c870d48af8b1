"""Runs the parts of the model that do not depend on the exemplar set, and caches their results."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ..annotation.exemplars import Exemplar
from .background import SceneEncoder, SceneEncoding, Word
from .config import ModelConfig
from .feature_cache import BoundedCache
from .network.backbone import Backbone, Features, concatenate_features
from .network.quantization import quantize_transformers, supports_quantization
from .source_image import SourceImage
from .tiling import TileGrid, compute_scaled_size, render_exemplar

_CACHE_BYTES = 512 * 1024**2

# Smaller images are quick in float32, which is slightly more accurate.
_MIN_QUANTIZED_TILE_COUNT = 10


class FeatureEncoder:
    def __init__(self, backbone: Backbone, config: ModelConfig, device: torch.device) -> None:
        self._backbone, self._config, self._device = backbone, config, device
        self._dtype = backbone.mean.dtype
        self.cache = BoundedCache(_CACHE_BYTES)

    @cached_property
    def _scene_encoder(self) -> SceneEncoder:
        return SceneEncoder(self._device)

    @cached_property
    def _quantized_backbone(self) -> Backbone:
        return quantize_transformers(self._backbone)

    def _select_backbone(self, grid: TileGrid) -> Backbone:
        is_large = self._config.preset == "default" and len(grid.origins) >= _MIN_QUANTIZED_TILE_COUNT
        return self._quantized_backbone if is_large and supports_quantization(self._device) else self._backbone

    def make_grid(self, image: SourceImage, scale: ArrayLike) -> TileGrid:
        return TileGrid.fit_image(
            compute_scaled_size(image.size, scale), self._config.max_tile_size, self._config.tile_padding
        )

    def encode_scene(self, image: SourceImage) -> SceneEncoding:
        scene: SceneEncoding | None = self.cache.get_value((image.key, "scene"))
        if scene is None:
            scene = self._scene_encoder.encode_scene(image.get_clip_pixels())
            self.cache.store_value((image.key, "scene"), scene, scene.tokens.nbytes)
        return scene

    def encode_tiles(
        self, image: SourceImage, grid: TileGrid, origins: Sequence[tuple[int, int]], word: Word | None
    ) -> Features:
        def crop_tiles() -> NDArray[np.uint8]:
            return np.stack([grid.crop_tile(image.get_resized_pixels(grid.size), origin) for origin in origins])

        features = self._encode_pixels(self._select_backbone(grid), (image.key, grid, tuple(origins)), crop_tiles, word)
        return {name: level.to(self._dtype) for name, level in features.items()}

    def encode_exemplars(
        self, exemplars: Sequence[Exemplar], scales: Iterable[ArrayLike], word: Word | None
    ) -> tuple[Features, Tensor]:
        """Return the features of the K crops, each at its scale, and the box sizes (1, K, 2) in them."""
        crops, sizes = zip(*map(render_exemplar, exemplars, scales), strict=True)
        # On a CPU a further exemplar costs only its own crop. On a GPU one batch is as fast as one crop.
        batches = [[crop] for crop in crops] if self._device.type == "cpu" else [list(crops)]
        parts = [
            self._encode_pixels(
                self._backbone, hashlib.sha1(batch.data, usedforsecurity=False).digest(), batch.view, word
            )
            for batch in map(np.stack, batches)
        ]
        features = {name: level.to(self._dtype) for name, level in concatenate_features(parts).items()}
        return features, torch.tensor(np.array(sizes)[None], dtype=torch.float32, device=self._device)

    def _encode_pixels(
        self, backbone: Backbone, key: Hashable, get_batch: Callable[[], NDArray[np.uint8]], word: Word | None
    ) -> Features:
        """Features are rounded to float16 whether or not they come from the cache, so results do not depend on it."""
        word = word if self._config.preset == "paper" else None  # Only that backbone masks its input.
        key = key, word and word.text
        features: Features | None = self.cache.get_value(key)
        if features is None:
            pixels = torch.from_numpy(get_batch()).to(self._device)
            features = {name: level.half() for name, level in backbone(pixels, word and word.embedding).items()}
            self.cache.store_value(key, features, sum(level.nbytes for level in features.values()))
        return features
