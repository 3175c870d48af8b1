"""Counting an orthomosaic that does not fit in memory: overlapping blocks are counted and merged. Imports no torch."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..annotation.errors import FileError, OperationCancelledError
from ..annotation.exemplars import Exemplar
from ..annotation.objects import BoolArray, FloatArray, IntArray, build_point_tree
from ..annotation.proposal import Proposal
from ..annotation.tiff import TiffImage

if TYPE_CHECKING:
    from .counter import Counter

# The model resizes objects to at most this side, so reading larger ones at a reduced scale loses nothing.
_MIN_READ_OBJECT_SIDE = 48
_BLOCK_OBJECT_SIDES = 160
_MAX_BLOCK_SIDE = 6144
# Half of the largest detectable object, plus context. In exemplar sides, as is the next value.
_MARGIN_SIDES = 3
_SEAM_TOLERANCE_SIDES = 0.3
# Candidates under the threshold are the most numerous, and their descriptors would exhaust the memory.
_MAX_WEAK_CANDIDATE_COUNT = 200_000
_MAX_MAP_SIDE = 1024
_PROGRESS_COST_RATIO = 20
_CANDIDATE_FIELDS = ("points", "scores", "label_indices", "sizes", "descriptors", "score_samples", "other_match_scores")


@dataclass(frozen=True)
class _Block:
    core: IntArray
    """(2, 2) corners of the region whose objects this block counts. The cores partition the image."""
    window: IntArray
    """(2, 2) corners of the region that is read."""


def propose_in_blocks(
    counter: Counter,
    image: TiffImage,
    exemplars: Sequence[Exemplar],
    carried_exemplars: Sequence[Exemplar] = (),
    *,
    key: Hashable = None,
    viewport: tuple[float, float, float, float] | None = None,
    on_progress: Callable[[Proposal], None] | None = None,
    is_cancelled: Callable[[], bool] | None = None,
    **options: Any,
) -> Proposal:
    """Return what `counter.propose` would for the whole `image`, with one block in memory at a time.

    Blocks of one color, such as nodata, are skipped. `options` go to `counter.propose`.
    """
    known_exemplars = [*exemplars, *(carried_exemplars or counter.exemplars)]
    sides = [exemplar.source_side for exemplar in known_exemplars if not exemplar.is_negative] or [
        _MIN_READ_OBJECT_SIDE
    ]
    # The size of the objects is only a guess unless one was drawn in this image.
    can_reduce = counter.config.rescales_to_exemplars and not all(exemplar.is_negative for exemplar in exemplars)
    scale = 0.5 ** max(math.floor(math.log2(min(sides) / _MIN_READ_OBJECT_SIDE)), 0) if can_reduce else 1.0
    block_side = min(_BLOCK_OBJECT_SIDES * min(sides), _MAX_BLOCK_SIDE / scale)
    blocks = _divide_into_blocks(image.size, block_side, min(_MARGIN_SIDES * max(sides), block_side / 4))
    focus = np.reshape(viewport or (0, 0, *image.size), (2, 2))
    blocks.sort(key=lambda block: float(np.abs(block.core.mean(axis=0) - focus.mean(axis=0)).max()))
    merger = _BlockMerger(image.size, len(blocks), on_progress)
    for block in blocks:
        if is_cancelled and is_cancelled():
            raise OperationCancelledError("counting was cancelled")
        x1, y1, x2, y2 = block.window.ravel().tolist()
        pixels = image.read_window((x1, y1, x2, y2), scale)
        if np.array_equal(pixels[1:], pixels[:-1]) and (pixels[0] == pixels[0, 0]).all():
            merger.completed_count += 1
            continue
        proposal = counter.propose(
            pixels,
            [_move_exemplar(exemplar, block, scale) for exemplar in exemplars],
            [replace(e, source_side=e.source_side * scale) for e in carried_exemplars or counter.exemplars],
            key=None if key is None else (key, x1, y1, x2, y2, scale),
            viewport=tuple(((focus - block.window[0]) * scale).ravel().tolist()),
            on_progress=partial(merger.report_progress, block) if on_progress else None,
            is_cancelled=is_cancelled,
            **options,
        )
        merger.add_block(block, proposal)
    if not merger.parts:
        raise FileError(image.path, "the image has no data: all of its pixels have one value")
    return merger.merge_parts(merger.parts)


def _divide_into_blocks(image_size: tuple[int, int], block_side: float, margin: float) -> list[_Block]:
    """Return blocks with windows of one size, since the model's working scale depends on that size."""
    intervals = []
    for length in image_size:
        block_count = math.ceil(length / (block_side - 2 * margin))
        window_length = min(math.ceil(length / block_count + 2 * margin), length)
        cores = list(pairwise(np.linspace(0, length, block_count + 1).round().astype(int).tolist()))
        starts = [min(max(round(start - margin), 0), length - window_length) for start, _ in cores]
        intervals.append([(core, (start, start + window_length)) for core, start in zip(cores, starts, strict=True)])
    return [_Block(np.transpose([x[0], y[0]]), np.transpose([x[1], y[1]])) for x, y in product(*intervals)]


def _move_exemplar(exemplar: Exemplar, block: _Block, scale: float) -> Exemplar:
    """Return `exemplar` in the pixels of `block`. If it is in another block, its center is outside of them."""
    x, y = ((exemplar.source_center - block.window[0]) * scale).tolist()
    return replace(exemplar, source_side=exemplar.source_side * scale, source_center=(x, y))


class _BlockMerger:
    def __init__(
        self, image_size: tuple[int, int], block_count: int, on_progress: Callable[[Proposal], None] | None
    ) -> None:
        self._image_size = image_size
        self._block_count = block_count
        self._on_progress = on_progress
        self._map_size = np.ceil(np.multiply(image_size, min(_MAX_MAP_SIDE / max(image_size), 1))).astype(int)
        self.parts: list[tuple[_Block, Proposal]] = []
        self.completed_count = 0
        self._report_time = 0.0

    def add_block(self, block: _Block, proposal: Proposal) -> None:
        if self.completed_count + 1 < self._block_count:
            self.report_progress(block, proposal)
        self.parts.append((block, self._crop_proposal(block, proposal)))
        self.completed_count += 1

    def report_progress(self, block: _Block, proposal: Proposal) -> None:
        """Report the completed blocks and `proposal`, which may be partial, at most 5% of the time."""
        if self._on_progress and (start_time := time.monotonic()) >= self._report_time:
            merged = self.merge_parts([*self.parts, (block, self._crop_proposal(block, proposal))])
            self._on_progress(replace(merged, progress=(self.completed_count + proposal.progress) / self._block_count))
            self._report_time = start_time + _PROGRESS_COST_RATIO * (time.monotonic() - start_time)

    def _crop_proposal(self, block: _Block, proposal: Proposal) -> Proposal:
        """Return the candidates and maps of the block's core, in pixels of the image."""
        step = (block.window[1] - block.window[0]) / proposal.image_size
        proposal = replace(
            proposal,
            points=proposal.points * step + block.window[0],
            sizes=proposal.sizes * step,
            object_sides=tuple(side * float(step.mean()) for side in proposal.object_sides),
            descriptors=proposal.descriptors.astype(np.float16),
        )
        is_kept = _measure_core_depths(block, proposal) > -1
        scores = proposal.scores
        if proposal.other_match_scores is not None:
            scores = np.maximum(scores, proposal.other_match_scores)
        weak_rows = np.flatnonzero(is_kept & (scores < proposal.threshold))
        is_kept[weak_rows[np.argsort(-scores[weak_rows])[_MAX_WEAK_CANDIDATE_COUNT // self._block_count :]]] = False
        size_maps, mask = proposal.size_maps, proposal.background_mask
        return replace(
            proposal,
            density_maps=np.stack([self._crop_map(block, values, is_density=True) for values in proposal.density_maps]),
            size_maps=None if size_maps is None else np.stack([self._crop_map(block, m * step) for m in size_maps]),
            background_mask=None if mask is None else self._crop_map(block, mask),
            **_select_candidates([proposal], [is_kept]),
        )

    def _get_map_corners(self, block: _Block) -> IntArray:
        return np.asarray((block.core / self._image_size * self._map_size).round().astype(int))

    def _crop_map(self, block: _Block, values: FloatArray, *, is_density: bool = False) -> FloatArray:
        """Return the core of `values` (height, width, ...) at the resolution of the image's maps."""
        import cv2

        corners = (block.core - block.window[0]) / (block.window[1] - block.window[0]) * values.shape[1::-1]
        (x1, y1), (x2, y2) = corners.round().astype(int)
        core = values[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)].astype(np.float32)
        size = np.ptp(self._get_map_corners(block), axis=0)
        resized = np.asarray(cv2.resize(core, size.tolist(), interpolation=cv2.INTER_AREA), np.float32)
        return resized * np.float32(core.sum() / resized.sum()) if is_density and resized.sum() else resized

    def merge_parts(self, parts: Sequence[tuple[_Block, Proposal]]) -> Proposal:
        proposals = [proposal for _, proposal in parts]
        first = proposals[0]
        weights = [1e-6 + np.count_nonzero(proposal.scores >= proposal.threshold) for proposal in proposals]
        object_sides = np.average([proposal.object_sides for proposal in proposals], axis=0, weights=weights)
        shape = len(first.labels), self._map_size[1], self._map_size[0]
        density_maps = np.zeros(shape, np.float32)
        mask = None if first.background_mask is None else np.ones(shape[1:], np.float32)
        size_maps = None if first.size_maps is None else np.tile(object_sides[:, None, None, None], (*shape[1:], 2))
        for block, proposal in parts:
            (x1, y1), (x2, y2) = self._get_map_corners(block)
            density_maps[:, y1:y2, x1:x2] = proposal.density_maps
            if mask is not None:
                mask[y1:y2, x1:x2] = proposal.background_mask
            if size_maps is not None:
                size_maps[:, y1:y2, x1:x2] = proposal.size_maps
        # A warning about a minority of the blocks, such as those of a road, says nothing about the image.
        warning_counts = collections.Counter(warning for proposal in proposals for warning in proposal.warnings)
        return replace(
            first,
            image_size=self._image_size,
            object_sides=tuple(object_sides.tolist()),
            density_maps=density_maps,
            background_mask=mask,
            size_maps=size_maps,
            warnings=tuple(warning for warning, count in warning_counts.items() if count > len(parts) / 2),
            **_select_candidates(proposals, _mask_distinct_candidates(parts)),
        )


def _measure_core_depths(block: _Block, proposal: Proposal) -> FloatArray:
    """Return the distance (N,) of each candidate from the core's border in seam tolerances, negative outside."""
    distances = np.minimum(proposal.points - block.core[0], block.core[1] - proposal.points).min(axis=1)
    return np.asarray(distances / _get_seam_tolerances(proposal))


def _get_seam_tolerances(proposal: Proposal) -> FloatArray:
    return np.asarray(_SEAM_TOLERANCE_SIDES * np.array(proposal.object_sides)[proposal.label_indices])


def _mask_distinct_candidates(parts: Sequence[tuple[_Block, Proposal]]) -> list[BoolArray]:
    """Return the candidates of each part to keep. Of two for one object on a seam, the higher-scoring stays."""
    masks = [np.ones(len(proposal), bool) for _, proposal in parts]
    seam_rows = [
        (index, row)
        for index, (block, proposal) in enumerate(parts)
        for row in np.flatnonzero(_measure_core_depths(block, proposal) < 2).tolist()
    ]
    if not seam_rows:
        return masks
    seam_rows.sort(key=lambda item: (-parts[item[0]][1].scores[item[1]], *parts[item[0]][1].points[item[1]]))
    tolerances = [_get_seam_tolerances(proposal) for _, proposal in parts]
    points = np.array([parts[index][1].points[row] for index, row in seam_rows])
    neighbors = build_point_tree(points).query_ball_point(points, [tolerances[index][row] for index, row in seam_rows])
    for rank, (index, row) in enumerate(seam_rows):
        better_rows = (seam_rows[neighbor] for neighbor in neighbors[rank] if neighbor < rank)
        masks[index][row] = not any(other != index and masks[other][other_row] for other, other_row in better_rows)
    return masks


def _select_candidates(proposals: Sequence[Proposal], masks: Sequence[BoolArray]) -> dict[str, Any]:
    """Return the per-candidate fields of the `masks`' rows of `proposals`, sorted by position."""
    points = np.concatenate([proposal.points[mask] for proposal, mask in zip(proposals, masks, strict=True)])
    indices = np.argsort(np.lexsort(points.T))
    indices_by_proposal = np.split(indices, np.cumsum([mask.sum() for mask in masks])[:-1])
    fields: dict[str, NDArray[Any]] = {}
    for name in _CANDIDATE_FIELDS:
        arrays = [getattr(proposal, name) for proposal in proposals]
        if arrays[0] is not None:
            fields[name] = np.empty((len(points), *arrays[0].shape[1:]), arrays[0].dtype)
            for array, mask, rows in zip(arrays, masks, indices_by_proposal, strict=True):
                fields[name][rows] = array[mask]
    return fields
