"""Scored peaks: extraction from decoded tiles, and suppression of duplicates across tiles and labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..annotation.objects import BoolArray, FloatArray, IntArray
from .config import OUTPUT_STRIDE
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
    sizes: FloatArray
    """(N, 2) widths and heights."""
    descriptors: FloatArray
    logit_samples: FloatArray
    label_indices: IntArray
    tile_indices: IntArray

    @property
    def sides(self) -> FloatArray:
        return np.asarray(np.sqrt(self.sizes.prod(axis=1)))

    def __getitem__(self, rows: IntArray | BoolArray) -> Candidates:
        return Candidates(*(getattr(self, column.name)[rows] for column in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[Candidates]) -> Candidates:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))


def _mask_kept_cells(grid: TileGrid, origins: Sequence[tuple[int, int]]) -> Tensor:
    """Return which output cells (B, H, W) lie in their tile's kept region.

    Each region is widened by one cell, so that two tiles that disagree about an object on their seam cannot both drop
    it. `suppress_duplicates` then keeps one.
    """
    starts, stops = (torch.from_numpy(corners - origins) + grid.padding for corners in grid.get_kept_regions(origins))
    positions = torch.arange(0, max(grid.tile_size), OUTPUT_STRIDE)
    is_kept = (positions >= starts[..., None] - OUTPUT_STRIDE) & (positions < stops[..., None] + OUTPUT_STRIDE)
    width, height = (length // OUTPUT_STRIDE for length in grid.tile_size)
    return is_kept[:, 0, None, :width] & is_kept[:, 1, :height, None]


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
    """Return the peaks in the tiles' kept regions."""
    is_candidate = output.mask_peaks() & (output.score_logits > _MIN_SCORE_LOGIT)
    is_candidate &= _mask_kept_cells(grid, origins).to(is_candidate.device)
    tiles, rows, columns = is_candidate.nonzero().unbind(1)
    cells = torch.stack([columns, rows], 1) + 0.5 + output.offsets[tiles, :, rows, columns].clamp(-1.5, 1.5)
    parts = [
        tiles[:, None],
        cells * OUTPUT_STRIDE - grid.padding,
        output.score_logits[tiles, rows, columns][:, None],
        output.sizes[tiles, :, rows, columns],
        head.sample_score_logits(output, (tiles, rows, columns), quantiles),
        head.describe_cells(features, embedding, (tiles, rows, columns)),
    ]
    boundaries = np.cumsum([part.shape[1] for part in parts[:-1]])
    indices, points, logits, sizes, samples, descriptors = np.hsplit(torch.cat(parts, 1).cpu().numpy(), boundaries)
    tile_origins = np.array(origins)[indices[:, 0].astype(int)]
    points, scale = points + tile_origins, np.array(grid.size) / image_size
    candidates = Candidates(
        points=(points / scale).clip(0, np.array(image_size) - 0.5).round(1),
        logits=logits[:, 0],
        sizes=sizes / scale,
        descriptors=descriptors.astype(np.float16),
        logit_samples=samples,
        label_indices=np.full(len(points), label_index),
        tile_indices=grid.get_tile_indices(tile_origins),
    )
    return candidates[((points > -OUTPUT_STRIDE) & (points < np.array(grid.size) + OUTPUT_STRIDE)).all(axis=1)]


def suppress_duplicates(candidates: Candidates, max_sides: FloatArray) -> IntArray:
    """Return, per candidate, the index of the best candidate that marks the same object: its own if it is that one.

    `max_sides` limits the estimated sides per label. The result does not depend on the order of the tiles.
    """
    owners = np.arange(len(candidates.points))
    if not len(owners):
        return owners
    limits: FloatArray = max_sides[candidates.label_indices]
    sides: FloatArray = np.minimum(candidates.sides, limits)
    max_radius = _CROSS_SOURCE_SUPPRESSION_RADIUS * float(sides.max())
    pairs: IntArray = KDTree(candidates.points).query_pairs(max_radius, output_type="ndarray")
    sources: IntArray = np.stack([candidates.label_indices, candidates.tile_indices], 1)
    is_same_source: BoolArray = np.equal(sources[pairs[:, 0]], sources[pairs[:, 1]]).all(1)
    radii: FloatArray = np.where(is_same_source, _SUPPRESSION_RADIUS, _CROSS_SOURCE_SUPPRESSION_RADIUS)
    radii *= sides[pairs].min(axis=1)
    offsets: FloatArray = candidates.points[pairs[:, 0]] - candidates.points[pairs[:, 1]]
    distances: FloatArray = np.linalg.norm(offsets, axis=1)
    pairs = pairs[distances < radii]
    order: IntArray = np.lexsort((*candidates.points.T, -candidates.logits))
    ranks: IntArray = np.argsort(order)
    pairs = np.take_along_axis(pairs, ranks[pairs].argsort(axis=1), 1)
    pair_order: IntArray = ranks[pairs[:, 0]].argsort(kind="stable")
    for better, worse in pairs[pair_order].tolist():
        if owners[better] == better and owners[worse] == worse:
            owners[worse] = better
    return owners
