"""Assembles a proposal from decoded tiles."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.special import expit
from torch import Tensor

from ..annotation.objects import FloatArray
from ..annotation.proposal import Calibration, Match, Proposal
from .background import Background
from .candidates import Candidates, suppress_duplicates
from .config import ModelConfig
from .decoding import EncodedQuery, LabelMaps
from .labelling import assign_labels
from .network.matcher import ExemplarMatcher
from .queries import Query
from .reliability import describe_problems
from .tiling import TileGrid


class ProposalBuilder:
    """Collects decoded tiles. It can build a proposal at any time from those that it has."""

    def __init__(
        self,
        config: ModelConfig,
        image_size: tuple[int, int],
        queries: Sequence[Query],
        passes: Sequence[tuple[TileGrid, list[EncodedQuery]]],
        background: Background,
        matcher: ExemplarMatcher | None,
        match: Match,
    ) -> None:
        self._config, self._image_size, self._queries = config, image_size, queries
        self._matcher = matcher
        self._match = match
        self._word = background.word.text if background.word else ""
        self._clip_mask = None if background.mask is None else background.mask.cpu().numpy()
        self._encoded = sorted(
            (query for _, encoded in passes for query in encoded), key=lambda query: query.label_index
        )
        self._maps = {
            query.label_index: LabelMaps(grid, image_size, queries[query.label_index].object_side)
            for grid, encoded in passes
            for query in encoded
        }
        self._parts: list[Candidates] = []
        self._tile_count, self._decoded_count = sum(len(grid.origins) for grid, _ in passes), 0
        problems = map(describe_problems, queries, (query.positive_descriptors for query in self._encoded))
        self._warnings = tuple(dict.fromkeys(warning for warnings in problems for warning in warnings))

    @property
    def progress(self) -> float:
        return self._decoded_count / self._tile_count

    def add_tiles(
        self, origins: list[tuple[int, int]], queries: list[EncodedQuery], results: list[tuple[Candidates, Tensor]]
    ) -> None:
        for query, (candidates, maps) in zip(queries, results, strict=True):
            self._parts.append(candidates)
            self._maps[query.label_index].add_tiles(maps, origins)
        self._decoded_count += len(origins)

    def build_proposal(self) -> Proposal:
        object_sides = tuple(query.object_side for query in self._queries)
        candidates = Candidates.concatenate(self._parts)
        candidates, appearance_logits = assign_labels(
            candidates,
            suppress_duplicates(candidates, self._config.max_side_ratio * np.array(object_sides)),
            [query.positive_descriptors for query in self._encoded],
            [query.negative_descriptors for query in self._encoded],
            self._matcher,
        )
        order = np.lexsort(candidates.points.T)
        candidates = candidates[order]
        scores, samples, other_scores = expit(candidates.logits), expit(candidates.logit_samples), None
        if appearance_logits is not None:
            resemblances = expit(appearance_logits[order])
            other_scores = scores * resemblances
            if self._match is Match.APPEARANCE:
                scores, samples, other_scores = other_scores, samples * resemblances[:, None], scores
        maps = [self._maps[index] for index in range(len(self._queries))]
        density_maps = _stack_maps([label_maps.density for label_maps in maps])
        return Proposal(
            image_size=self._image_size,
            labels=tuple(query.label for query in self._queries),
            object_sides=object_sides,
            points=candidates.points,
            scores=scores,
            label_indices=candidates.label_indices,
            sizes=candidates.sizes,
            descriptors=candidates.descriptors,
            score_samples=samples,
            density_maps=density_maps * np.float32([[[m.density.size / density_maps[0].size]] for m in maps]),
            threshold=self._config.threshold,
            background_mask=self._combine_masks(maps),
            background_word=self._word,
            calibration=Calibration(self._config.interval_scale, self._config.shared_bias, self._config.score_bias),
            warnings=self._warnings,
            progress=self.progress,
            match=self._match,
            other_match_scores=other_scores,
            size_maps=_stack_maps([m.sizes for m in maps]).astype(np.float16) if self._config.has_extents else None,
        )

    def _combine_masks(self, maps: Sequence[LabelMaps]) -> FloatArray | None:
        """Return the mask that the decoder saw: the network's, CLIP's, or the first shifted by the second."""
        if self._config.needs_clip or not self._config.use_mask:
            return self._clip_mask
        mask: FloatArray = _stack_maps([label_maps.background for label_maps in maps]).min(axis=0)
        if self._clip_mask is not None:
            mask = (mask + np.asarray(cv2.resize(self._clip_mask, mask.shape[::-1]), np.float32) - 0.5).clip(0, 1)
        return mask


def _stack_maps(maps: Sequence[FloatArray]) -> FloatArray:
    """Resize the labels' maps to the coarsest of them."""
    size = min(maps, key=lambda values: values.size).shape[1::-1]
    return np.stack([np.asarray(cv2.resize(values, size, interpolation=cv2.INTER_AREA), np.float32) for values in maps])
