"""Training tiles at native resolution, for the presets that follow the papers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from ..annotation.objects import FloatArray, compute_box_centers, compute_box_sides
from ..inference.config import EMBEDDING_STRIDE, EXEMPLAR_CROP_SIZE, ModelConfig
from .augmentation import select_item
from .samples import Sample
from .targets import make_targets
from .views import Batch, Source

_EXEMPLAR_COUNT = 3


def crop_tile(rng: Generator, sample: Sample, label: str, config: ModelConfig) -> tuple[Source, Batch, FloatArray]:
    """Return a tile's source, its `pixels` and `targets`, and its objects' centers as fractions of the tile.

    Augmentation is a random position and flips. Without it, the tile is one of a fixed grid.
    """
    size, image_size = config.max_tile_size, np.array(sample.annotation.image_size)
    scale = size / image_size.max() if config.crop_mode == "resize" else 1.0
    extent = size / scale
    if config.use_augmentation:
        flips, start = rng.choice([-1, 1], 2), rng.uniform(0, np.maximum(image_size - extent, 0)).round()
    else:
        flips, start = np.ones(2, int), rng.integers(np.ceil(image_size / extent)) * extent
    source = Source(sample, np.diag(flips * scale))
    panel = source.crop_window(label, start + extent / 2, (size, size))
    side = float(np.median(compute_box_sides(panel.boxes))) if len(panel.boxes) else 1.0
    targets = make_targets(panel.boxes, panel.is_drawn, (size, size), side / 2, sigma=side / 8)
    return source, {"pixels": panel.pixels, "targets": targets}, compute_box_centers(panel.boxes) / size


class TileSampler:
    def __init__(self, samples: Sequence[Sample], word_embeddings: Sequence[FloatArray], config: ModelConfig) -> None:
        """`word_embeddings` has the background word of each sample, or is empty if the model has no mask."""
        self._samples, self._word_embeddings, self._config = samples, word_embeddings, config

    def make_batch(self, seed: Sequence[int], batch_size: int) -> Batch:
        rng = np.random.default_rng(seed)
        views = [self._make_view(rng, index) for index in rng.integers(len(self._samples), size=batch_size).tolist()]
        return {name: np.stack([view[name] for view in views]) for name in views[0]}

    def _make_view(self, rng: Generator, index: int) -> Batch:
        sample = self._samples[index]
        label = select_item(rng, sample.exemplar_labels)
        source, view, _ = crop_tile(rng, sample, label, self._config)
        boxes, is_drawn = sample.get_boxes(label)
        boxes = rng.choice(boxes[is_drawn], _EXEMPLAR_COUNT * self._config.needs_exemplars)
        crop_size = EXEMPLAR_CROP_SIZE, EXEMPLAR_CROP_SIZE
        crops = [source.crop_pixels(center, crop_size) for center in compute_box_centers(boxes)]
        mask_size = self._config.max_tile_size // EMBEDDING_STRIDE
        view |= {
            "mask": np.zeros((1, mask_size, mask_size), np.float32),
            "crops": np.array(crops, np.uint8).reshape(-1, *crop_size, 3),
            "sizes": source.transform_sizes(boxes[:, 2:] - boxes[:, :2]).clip(2, EXEMPLAR_CROP_SIZE).astype(np.float32),
            "is_scale_known": np.array(True),
        }
        return view | ({"word_embeddings": self._word_embeddings[index]} if self._word_embeddings else {})
