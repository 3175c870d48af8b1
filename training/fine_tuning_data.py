"""Training batches for fine-tuning, from backbone features that are computed once per augmented view."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from statistics import geometric_mean

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..annotation.errors import ExemplarError, FileError
from ..annotation.exemplars import Exemplar, crop_exemplars
from ..annotation.images import Pixels
from ..annotation.model import Annotation
from ..annotation.objects import compute_box_centers
from ..annotation.sequences import interleave_items
from ..inference.config import OUTPUT_STRIDE, TILE_MULTIPLE
from ..inference.counter import Counter
from ..inference.decoding import crop_mask_tiles
from ..inference.exemplar_selection import select_exemplar_boxes
from ..inference.network.backbone import Features, concatenate_features
from ..inference.queries import Query, assign_scales, build_queries
from ..inference.source_image import SourceImage
from ..inference.tiling import Scale
from .augmentation import jitter_appearance
from .objective import EncodedBatch
from .progress import Progress, ProgressCallback
from .samples import Sample
from .targets import DENSITY, make_targets

_MAX_TILE_COUNT = 400
_VIEW_COUNT_RANGE = (2, 4)
_TARGET_VIEW_COUNT = 24
_MAX_LOG_SCALE_JITTER = 0.2
_WINDOW_SIZE = 288
_WINDOWS_PER_STEP = 2
_STORED_EXEMPLAR_COUNT = 6


@dataclass(frozen=True)
class _Tile:
    features: Features
    mask: Tensor
    targets: Tensor


@dataclass(frozen=True)
class LabelledView:
    """The tiles and exemplars of one label in one view of an image."""

    sample: Sample
    label: str
    tiles: list[_Tile]
    exemplars: tuple[Exemplar, ...]
    crop_features: Features
    sizes: Tensor


@torch.no_grad()
def encode_samples(
    counter: Counter, samples: Sequence[Sample], rng: Generator, deadline: float, report: ProgressCallback
) -> list[LabelledView]:
    """Encode each image once, then further views of each, until `deadline` or the memory limit is reached."""
    ordered = [samples[index] for index in rng.permutation(len(samples)).tolist()]
    ordered.sort(key=lambda sample: not sample.annotation.counted_objects.is_box.any())
    view_count = int(np.clip(_TARGET_VIEW_COUNT // len(samples), *_VIEW_COUNT_RANGE))
    jobs = [(sample, view_index) for view_index in range(view_count) for sample in ordered][:_MAX_TILE_COUNT]
    views: list[LabelledView] = []
    for index, (sample, view_index) in enumerate(jobs, 1):
        try:
            views += _encode_view(counter, sample, view_index, views, _MAX_TILE_COUNT // len(jobs), rng)
        except ExemplarError as error:
            raise FileError(sample.record.annotation_path, str(error)) from error
        report(Progress("encoding images", index, len(jobs)))
        if time.monotonic() > deadline:
            break
    return views


def augment_sample(sample: Sample, view_index: int, rng: Generator) -> tuple[Pixels, Sample]:
    """Odd views are mirrored, and views after the second have another exposure and sharpness."""
    pixels, annotation = sample.read_pixels(), sample.annotation
    if view_index % 2:
        objects = annotation.counted_objects
        boxes = objects.boxes[:, [2, 1, 0, 3]]
        boxes[:, ::2] = annotation.image_size[0] - boxes[:, ::2]
        pixels = np.ascontiguousarray(pixels[:, ::-1])
        sample = replace(sample, annotation=replace(annotation, objects=replace(objects, boxes=boxes), regions=()))
    return jitter_appearance(pixels, rng) if view_index > 1 else pixels, sample


def _encode_view(
    counter: Counter, sample: Sample, view_index: int, encoded: Sequence[LabelledView], tile_budget: int, rng: Generator
) -> Iterator[LabelledView]:
    """Yield each complete label. One with no box in this image borrows the exemplars of an `encoded` view."""
    pixels, view = augment_sample(sample, view_index, rng)
    image = SourceImage(pixels)
    scale_factor = math.exp(rng.uniform(-_MAX_LOG_SCALE_JITTER, _MAX_LOG_SCALE_JITTER)) if view_index else 1.0
    own = crop_exemplars(image.pixels, Annotation(image.size, select_exemplar_boxes(view.annotation)))
    sources = {other.label: other.exemplars for other in encoded if other.exemplars and sample.is_complete(other.label)}
    own_labels = {exemplar.label for exemplar in own}
    carried = [exemplar for label, group in sources.items() if label not in own_labels for exemplar in group]
    if not own and not carried:
        return
    queries = build_queries(own, carried)
    mask = counter.find_background(image, queries).mask
    for (scale_x, scale_y), indices in assign_scales(queries, image.size, counter.config).items():
        scale = scale_x * scale_factor, scale_y * scale_factor
        grid = counter.encoder.make_grid(image, scale)
        origins = [grid.origins[index] for index in rng.permutation(len(grid.origins))[:tile_budget]]
        features = [
            {name: level.half() for name, level in counter.encoder.encode_tiles(image, grid, [origin], None).items()}
            for origin in origins
        ]
        masks = crop_mask_tiles(mask, grid, origins).to(counter.device)
        for query in (queries[index] for index in indices):
            boxes, is_drawn = view.get_boxes(query.label)
            tiles = []
            for index, origin in enumerate(origins):
                tile_boxes = boxes * np.tile(np.divide(grid.size, image.size), 2) - np.tile(origin, 2) + grid.padding
                centers = compute_box_centers(tile_boxes)
                rows = ((centers >= 0) & (centers < grid.tile_size)).all(axis=1)
                targets = make_targets(
                    tile_boxes[rows], is_drawn[rows], grid.tile_size, geometric_mean(scale) * query.object_side / 2
                )
                tiles.append(_Tile(features[index], masks[[index]], torch.from_numpy(targets)[None].to(counter.device)))
            yield LabelledView(sample, query.label, tiles, query.own, *_encode_exemplars(counter, query, scale))


def _encode_exemplars(counter: Counter, query: Query, scale: Scale) -> tuple[Features, Tensor]:
    features, sizes = counter.encoder.encode_exemplars(query.exemplars, query.compute_exemplar_scales(scale), None)
    return {name: level.float() for name, level in features.items()}, sizes


def load_batches(views: Sequence[LabelledView], seed: int, first_step: int) -> Iterator[EncodedBatch]:
    """Yield random windows of one image's tiles, with its own exemplars or those of another image."""
    weights = np.sqrt([len(view.tiles) for view in views])
    for step in count(first_step):
        rng = np.random.default_rng([seed, step])
        view = source = views[rng.choice(len(views), p=weights / weights.sum())]
        if rng.random() < 0.6:
            same_label_views = [other for other in views if other.label == view.label]
            source = same_label_views[rng.integers(len(same_label_views))]
        shares = np.sqrt([float(tile.targets[0, DENSITY].sum()) + 1 for tile in view.tiles])
        indices = rng.choice(len(shares), _WINDOWS_PER_STEP, p=shares / shares.sum())
        windows = [_crop_window(view.tiles[index], rng) for index in indices]
        yield EncodedBatch(
            concatenate_features([window.features for window in windows]),
            torch.cat([window.mask for window in windows]),
            torch.cat([window.targets for window in windows]),
            source.crop_features,
            source.sizes,
            torch.ones(1, dtype=torch.bool, device=source.sizes.device),
        )


def _crop_window(tile: _Tile, rng: Generator) -> _Tile:
    tile_size = np.array(tile.targets.shape[2:]) * OUTPUT_STRIDE
    size = np.minimum(tile_size, _WINDOW_SIZE)
    start = rng.integers((tile_size - size) // TILE_MULTIPLE + 1) * TILE_MULTIPLE

    def crop_map(values: Tensor) -> Tensor:
        (top, left), (bottom, right) = (corner * values.shape[2] // tile_size[0] for corner in (start, start + size))
        return values[:, :, top:bottom, left:right].to(torch.float32, memory_format=torch.channels_last)

    features = {name: crop_map(level) for name, level in tile.features.items()}
    return _Tile(features, crop_map(tile.mask), crop_map(tile.targets))


def select_stored_exemplars(views: Sequence[LabelledView]) -> list[Exemplar]:
    """Return a few exemplars per label, from as many different images as possible."""
    exemplars: list[Exemplar] = []
    for label in dict.fromkeys(view.label for view in views):
        groups = (view.exemplars for view in views if view.label == label)
        exemplars += islice(interleave_items(groups), _STORED_EXEMPLAR_COUNT)
    return exemplars
