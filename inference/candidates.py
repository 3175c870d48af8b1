"""Scored peaks: extraction from decoded tiles, and suppression of duplicates across tiles and labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial import KDTree
from torch import Tensor

from ..annotation.objects import BoolArray, FloatArray, IntArray
from .config import NOMINAL_OBJECT_SIDE, OUTPUT_STRIDE
from .network.backbone import Features
from .network.decoder import DecoderOutput
from .network.head import Head
from .tiling import TileGrid

_MIN_SCORE_LOGIT = -4.0

# Peaks closer than this many object sides mark one object. Two tiles or two labels disagree more about a center.
_SUPPRESSION_RADIUS = 0.25
_CROSS_SOURCE_SUPPRESSION_RADIUS = 0.4


@dataclass(frozen=True)
class Candidates:
    """Parallel arrays. Coordinates are pixels of the source image."""

    points: FloatArray
    logits: FloatArray
    sides: FloatArray
    descriptors: FloatArray
    logit_samples: FloatArray
    label_indices: IntArray
    tile_indices: IntArray

    def __getitem__(self, rows: IntArray | BoolArray) -> Candidates:
        return Candidates(*(getattr(self, column.name)[rows] for column in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[Candidates]) -> Candidates:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))


def describe_positions(features: Features, embedding: Tensor, tiles: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return unit appearance vectors (N, D) at cells of the output map: learned, generic and color features."""
    height, width = features["color"].shape[2:]

    def gather_vectors(level: Tensor) -> Tensor:
        return level[tiles, :, rows * level.shape[2] // height, columns * level.shape[3] // width].float()

    red, green, blue = (gather_vectors(F.avg_pool2d(features["color"], 3, 1, 1)) + 16).log().unbind(1)
    # On a circle, the dot product of two colors falls with their distance.
    angles = torch.stack([2.0 * (red - green), 2.0 * (blue - green), 0.3 * (red + green + blue)], 1)
    parts = gather_vectors(embedding), gather_vectors(features["last"]), torch.cat([angles.cos(), angles.sin()], 1)
    return F.normalize(torch.cat([F.normalize(part, dim=1) for part in parts], 1), dim=1)


def extract_candidates(
    head: Head,
    output: DecoderOutput,
    features: Features,
    embedding: Tensor,
    quantiles: Tensor,
    grid: TileGrid,
    origins: Sequence[tuple[int, int]],
    image_size: tuple[int, int],
    label_index: int,
) -> Candidates:
    """Return the peaks in the tiles' kept regions.

    Each region is widened by one cell, so that two tiles that disagree about an object on their seam cannot both drop
    it. `suppress_duplicates` then keeps one.
    """
    margin = max(grid.padding // OUTPUT_STRIDE - 1, 0)
    is_candidate = output.mask_peaks() & (output.score_logits > _MIN_SCORE_LOGIT)
    height, width = is_candidate.shape[1:]
    tiles, rows, columns = is_candidate[:, margin : height - margin, margin : width - margin].nonzero().unbind(1)
    rows, columns = rows + margin, columns + margin
    cells = torch.stack([columns, rows], 1) + 0.5 + output.offsets[tiles, :, rows, columns].clamp(-1.5, 1.5)
    parts = [
        tiles[:, None],
        cells * OUTPUT_STRIDE - grid.padding,
        output.score_logits[tiles, rows, columns][:, None],
        output.log_sides[tiles, rows, columns][:, None].clamp(-3, 3).exp() * NOMINAL_OBJECT_SIDE,
        head.sample_score_logits(output, (tiles, rows, columns), quantiles),
        describe_positions(features, embedding, tiles, rows, columns),
    ]
    boundaries = np.cumsum([part.shape[1] for part in parts[:-1]])
    indices, points, logits, sides, samples, descriptors = np.hsplit(torch.cat(parts, 1).cpu().numpy(), boundaries)
    tile_origins = np.array(origins)[indices[:, 0].astype(int)]
    points, scale = points + tile_origins, np.array(grid.size) / image_size
    candidates = Candidates(
        points=(points / scale).clip(0, np.array(image_size) - 0.5).round(1),
        logits=logits[:, 0],
        sides=sides[:, 0] / np.sqrt(scale.prod()),
        descriptors=descriptors.astype(np.float16),
        logit_samples=samples,
        label_indices=np.full(len(points), label_index),
        tile_indices=tile_origins[:, 1] * grid.size[0] + tile_origins[:, 0],
    )
    return candidates[((points > -OUTPUT_STRIDE) & (points < np.array(grid.size) + OUTPUT_STRIDE)).all(axis=1)]


def suppress_duplicates(candidates: Candidates, object_sides: FloatArray) -> IntArray:
    """Return, per candidate, the index of the best candidate that marks the same object: its own if it is that one.

    `object_sides` is the typical side per label. The result does not depend on the order of the tiles.
    """
    owners = np.arange(len(candidates.points))
    if not len(owners):
        return owners
    sides = np.minimum(candidates.sides, 1.5 * object_sides[candidates.label_indices])
    pairs = KDTree(candidates.points).query_pairs(_CROSS_SOURCE_SUPPRESSION_RADIUS * sides.max(), output_type="ndarray")
    sources = np.stack([candidates.label_indices, candidates.tile_indices], 1)[pairs]
    radii = np.where((sources[:, 0] == sources[:, 1]).all(1), _SUPPRESSION_RADIUS, _CROSS_SOURCE_SUPPRESSION_RADIUS)
    distances = np.linalg.norm(candidates.points[pairs[:, 0]] - candidates.points[pairs[:, 1]], axis=1)
    pairs = pairs[distances < radii * sides[pairs].min(axis=1)]
    ranks = np.argsort(np.lexsort((*candidates.points.T, -candidates.logits)))
    pairs = np.take_along_axis(pairs, ranks[pairs].argsort(axis=1), 1)
    for better, worse in pairs[np.argsort(ranks[pairs[:, 0]], kind="stable")].tolist():
        if owners[better] == better and owners[worse] == worse:
            owners[worse] = better
    return owners
