"""The object side that a model without exemplars assumes in an image."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, geometric_mean, median

import torch

from ..annotation.exemplars import Exemplar
from .config import TILE_MULTIPLE, ModelConfig
from .network.bayesian_preset import BayesianHead
from .network.model import CountingNetwork
from .source_image import SourceImage
from .tiling import compute_scaled_size, resize_pixels

MAX_PROBE_LOG_ZOOM = 0.9
"""The scale probe is fitted on log(object side / working side) up to this magnitude."""
# Up to this ratio to the training images' size, an image is taken to have their resolution.
_TOLERATED_RATIO = 1.2
_PROBE_SIZE = 448


def select_object_side(
    network: CountingNetwork, config: ModelConfig, image: SourceImage, exemplars: Sequence[Exemplar]
) -> float:
    """Return the side in pixels of `image`. `exemplars` are the boxes in it, if any.

    An image of another size than the training images shows either the same field of view at another resolution, as
    the Bayesian counting paper assumes, or another extent at the same resolution. The scale probe decides which.
    It also corrects that side, or the boxes', since objects larger than the working side get too much density.
    """
    if not config.working_side:
        return config.object_side
    size_ratio = math.sqrt(math.prod(image.size)) / config.image_side
    sides, focus = [config.object_side], (image.size[0] / 2, image.size[1] / 2)
    if positives := [exemplar for exemplar in exemplars if not exemplar.is_negative]:
        sides = [median(exemplar.source_side for exemplar in positives)]
        focus = positives[0].source_center  # The center of a sparse image may have no object.
    elif not 1 / _TOLERATED_RATIO < size_ratio < _TOLERATED_RATIO:
        sides.append(config.object_side * size_ratio)
    return correct_side({side: _probe_log_zoom(network, image, config.working_side / side, focus) for side in sides})


def correct_side(log_zooms: Mapping[float, float]) -> float:
    """Return the object side, given the probe's reading at each assumed side.

    One reading near 0 does not confirm its side, since the probe underestimates large zooms. Readings at sides within
    its range of each other are therefore averaged. The result lies halfway between that estimate and the nearest
    assumed side, whose errors are about equal.
    """
    if math.log(max(log_zooms) / min(log_zooms)) > MAX_PROBE_LOG_ZOOM:
        side = min(log_zooms, key=lambda side: abs(log_zooms[side]))
        log_zooms = {side: log_zooms[side]}
    log_zoom = min(max(fmean(log_zooms.values()), -MAX_PROBE_LOG_ZOOM), MAX_PROBE_LOG_ZOOM)
    estimate = geometric_mean(log_zooms) * math.exp(log_zoom)
    side = min(log_zooms, key=lambda side: abs(math.log(estimate / side)))
    return geometric_mean([side, estimate])


@torch.no_grad()
def _probe_log_zoom(network: CountingNetwork, image: SourceImage, scale: float, focus: tuple[float, float]) -> float:
    """Return the estimate of log(object side / working side) around `focus` in `image`, resized by `scale`."""
    assert isinstance(network.head, BayesianHead)
    extent = math.ceil(_PROBE_SIZE / scale)
    x, y = (
        max(min(int(center - extent / 2), size - extent), 0) for center, size in zip(focus, image.size, strict=True)
    )
    window = image.pixels[y : y + extent, x : x + extent]
    width, height = compute_scaled_size(window.shape[1::-1], scale / TILE_MULTIPLE)
    pixels = torch.from_numpy(resize_pixels(window, (width * TILE_MULTIPLE, height * TILE_MULTIPLE)))
    embedding = network.head.embed_features(network.backbone(pixels[None].to(network.backbone.mean.device)))
    return float(network.head.pool_object_features(embedding)[0] @ network.head.scale_probe.float())
