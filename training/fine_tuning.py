"""Fine-tuning the head on a user's finished images, from features that are computed once."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, zip_longest
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from ..annotation.errors import ExemplarError, FileError, MaskCountError
from ..annotation.exemplars import Exemplar, crop_exemplars
from ..annotation.model import Annotation
from ..annotation.objects import compute_box_centers
from ..inference.config import OUTPUT_STRIDE, TILE_MULTIPLE
from ..inference.counter import Counter
from ..inference.decoding import crop_mask_tiles
from ..inference.exemplar_selection import select_exemplar_boxes
from ..inference.model_file import load_model, save_model
from ..inference.model_info import ModelInfo, compute_model_digest
from ..inference.network.backbone import Features, concatenate_features
from ..inference.network.model import use_channels_last
from ..inference.pretrained import DownloadCallback
from ..inference.queries import Query, assign_scales, build_queries
from ..inference.source_image import SourceImage
from ..inference.tiling import Scale
from .calibration import calibrate_interval
from .evaluation import collect_predictions, summarize_predictions
from .loop import Schedule, optimize
from .objective import DefaultObjective, EncodedBatch
from .progress import Progress, ProgressCallback, ignore_progress
from .result import TrainingResult, describe_provenance
from .samples import Sample
from .targets import DENSITY, make_targets

_VALIDATION_FRACTION = 0.2
_MAX_VALIDATION_COUNT = 40
_MAX_TILE_COUNT = 400
_STEPS_PER_IMAGE, _MIN_STEP_COUNT, _MAX_STEP_COUNT = 25, 120, 1500
_LEARNING_RATE = 3e-4
_WINDOW_SIZE = 288
_WINDOWS_PER_STEP = 2
_STORED_EXEMPLAR_COUNT = 6


@dataclass(frozen=True)
class _Tile:
    features: Features
    mask: Tensor
    targets: Tensor


@dataclass(frozen=True)
class _LabelledImage:
    """The tiles and exemplars of one label in one image."""

    label: str
    tiles: list[_Tile]
    exemplars: tuple[Exemplar, ...]
    crop_features: Features
    sizes: Tensor


def fine_tune_model(
    samples: Sequence[Sample],
    output_path: Path,
    *,
    model_path: Path | None = None,
    device: str = "auto",
    seed: int = 0,
    max_minutes: float | None = None,
    step_count: int | None = None,
    on_download: DownloadCallback | None = None,
    report: ProgressCallback = ignore_progress,
) -> TrainingResult:
    """Write a model fine-tuned on `samples`, less a fifth on which it is compared with the starting model."""
    deadline = time.monotonic() + 60 * max_minutes if max_minutes else math.inf
    training, validation = split_for_validation(samples)
    counter = Counter(model_path, device, seed, on_download=on_download)
    if counter.config.preset != "default":
        raise MaskCountError(f"a model of preset {counter.config.preset!r} cannot be fine-tuned; use --from-scratch")
    images = _encode_samples(counter, training, np.random.default_rng(seed), deadline, report)
    start_time = time.monotonic()
    before = collect_predictions(counter, validation, report, "measuring the current model")
    remaining_seconds = deadline - time.monotonic() - (time.monotonic() - start_time)

    network, info = load_model(model_path)
    use_channels_last(network.head.to(counter.device))
    objective = DefaultObjective(network.head, info.config).train()
    for module in objective.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()  # A few images cannot estimate the statistics.
    step_count = step_count or min(max(_STEPS_PER_IMAGE * len(training), _MIN_STEP_COUNT), _MAX_STEP_COUNT)
    step_count = optimize(
        objective,
        [(objective.parameters(), _LEARNING_RATE)],
        lambda first_step: _load_batches(images, seed, first_step),
        Schedule(step_count, max(remaining_seconds, 1) if max_minutes else None, seed, weight_decay=0),
        stage="training",
        report=report,
    )

    counter.replace_head(network.head)
    after = collect_predictions(counter, validation, report, "measuring the new model")
    exemplars = _select_stored_exemplars(images)
    provenance = describe_provenance(training, validation) | {"step_count": step_count, "seed": seed}
    provenance |= {"base_model_sha256": compute_model_digest(model_path)}
    result = TrainingResult(output_path, *(summarize_predictions(part) if part else None for part in (before, after)))
    labels = tuple(dict.fromkeys(exemplar.label for exemplar in exemplars))
    save_model(output_path, network, ModelInfo(calibrate_interval(info.config, after), labels, exemplars, provenance))
    return result


def split_for_validation(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Hold out evenly spaced images that have exemplars, and never the only such image."""
    candidates = [sample for sample in samples if sample.annotation.counted_objects.is_box.any()]
    if not candidates:
        raise MaskCountError("no finished image has a rectangle to serve as an exemplar")
    validation_count = min(
        max(round(len(candidates) * _VALIDATION_FRACTION), 1), _MAX_VALIDATION_COUNT, len(candidates) - 1
    )
    validation = [
        candidates[int((index + 0.5) * len(candidates) / validation_count)] for index in range(validation_count)
    ]
    return [sample for sample in samples if sample not in validation], validation


@torch.no_grad()
def _encode_samples(
    counter: Counter, samples: Sequence[Sample], rng: Generator, deadline: float, report: ProgressCallback
) -> list[_LabelledImage]:
    """Encode images in random order, those with exemplars first, until a third of the time or the memory is used."""
    deadline -= (deadline - time.monotonic()) * 2 / 3 if math.isfinite(deadline) else 0
    ordered = [samples[index] for index in rng.permutation(len(samples)).tolist()]
    ordered.sort(key=lambda sample: not sample.annotation.counted_objects.is_box.any())
    images: list[_LabelledImage] = []
    for index, sample in enumerate(ordered, 1):
        tile_budget = max(_MAX_TILE_COUNT // len(samples), 1)
        try:
            images += _encode_sample(counter, sample, images, tile_budget, rng)
        except ExemplarError as error:
            raise FileError(sample.record.annotation_path, str(error)) from error
        report(Progress("encoding images", index, min(len(samples), _MAX_TILE_COUNT)))
        if index >= _MAX_TILE_COUNT or time.monotonic() > deadline:
            break
    return images


def _encode_sample(
    counter: Counter, sample: Sample, encoded: Sequence[_LabelledImage], tile_budget: int, rng: Generator
) -> Iterator[_LabelledImage]:
    """Yield each complete label. One with no box in this image borrows the exemplars of an `encoded` image."""
    image = SourceImage(sample.read_pixels())
    own = crop_exemplars(image.pixels, Annotation(image.size, select_exemplar_boxes(sample.annotation)))
    donors = {other.label: other.exemplars for other in encoded if other.exemplars and sample.is_complete(other.label)}
    own_labels = {exemplar.label for exemplar in own}
    carried = [exemplar for label, group in donors.items() if label not in own_labels for exemplar in group]
    if not own and not carried:
        return
    queries = build_queries(own, carried)
    mask = counter.find_background(image, queries).mask
    for scale, indices in assign_scales(queries, image.size, counter.config).items():
        grid = counter.encoder.make_grid(image, scale)
        origins = [grid.origins[index] for index in rng.permutation(len(grid.origins))[:tile_budget]]
        features = [
            {name: level.half() for name, level in counter.encoder.encode_tiles(image, grid, [origin], None).items()}
            for origin in origins
        ]
        masks = crop_mask_tiles(mask, grid, origins).to(counter.device)
        for query in (queries[index] for index in indices):
            boxes, is_drawn = sample.get_boxes(query.label)
            tiles = []
            for index, origin in enumerate(origins):
                tile_boxes = boxes * np.tile(np.divide(grid.size, image.size), 2) - np.tile(origin, 2) + grid.padding
                centers = compute_box_centers(tile_boxes)
                rows = ((centers >= 0) & (centers < grid.tile_size)).all(axis=1)
                targets = make_targets(
                    tile_boxes[rows], is_drawn[rows], grid.tile_size, geometric_mean(scale) * query.object_side / 2
                )
                tiles.append(_Tile(features[index], masks[[index]], torch.from_numpy(targets)[None].to(counter.device)))
            yield _LabelledImage(query.label, tiles, query.own, *_encode_exemplars(counter, query, scale))


def _encode_exemplars(counter: Counter, query: Query, scale: Scale) -> tuple[Features, Tensor]:
    features, sizes = counter.encoder.encode_exemplars(query.exemplars, query.compute_exemplar_scales(scale), None)
    return {name: level.float() for name, level in features.items()}, sizes


def _load_batches(images: Sequence[_LabelledImage], seed: int, first_step: int) -> Iterator[EncodedBatch]:
    """Yield random windows of one image's tiles, with its own exemplars or those of another image."""
    weights = np.sqrt([len(image.tiles) for image in images])
    for step in count(first_step):
        rng = np.random.default_rng([seed, step])
        image = source = images[rng.choice(len(images), p=weights / weights.sum())]
        if rng.random() < 0.6:
            donors = [other for other in images if other.label == image.label]
            source = donors[rng.integers(len(donors))]
        shares = np.sqrt([float(tile.targets[0, DENSITY].sum()) + 1 for tile in image.tiles])
        indices = rng.choice(len(shares), _WINDOWS_PER_STEP, p=shares / shares.sum())
        windows = [_crop_window(image.tiles[index], rng) for index in indices]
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


def _select_stored_exemplars(images: Sequence[_LabelledImage]) -> list[Exemplar]:
    """Return a few exemplars per label, from as many different images as possible."""
    exemplars: list[Exemplar] = []
    for label in dict.fromkeys(image.label for image in images):
        rows = zip_longest(*(image.exemplars for image in images if image.label == label))
        exemplars += islice((exemplar for row in rows for exemplar in row if exemplar), _STORED_EXEMPLAR_COUNT)
    return exemplars
