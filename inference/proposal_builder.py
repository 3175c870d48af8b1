"""Assembles a proposal from decoded tiles."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.special import expit
from torch import Tensor

from ..annotation.objects import FloatArray
from ..annotation.proposal import Calibration, Proposal
from .background import Background
from .candidates import Candidates, suppress_duplicates
from .config import ModelConfig
from .decoding import DensityMap, EncodedQuery
from .labelling import assign_labels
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
    ) -> None:
        self._config, self._image_size, self._queries = config, image_size, queries
        self._word = background.word.text if background.word else ""
        self._mask = None if background.mask is None else background.mask.cpu().numpy()
        self._encoded = sorted(
            (query for _, encoded in passes for query in encoded), key=lambda query: query.label_index
        )
        self._density_maps = {query.label_index: DensityMap(grid) for grid, encoded in passes for query in encoded}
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
        for query, (candidates, densities) in zip(queries, results, strict=True):
            self._parts.append(candidates)
            self._density_maps[query.label_index].add_tiles(densities, origins)
        self._decoded_count += len(origins)

    def build_proposal(self) -> Proposal:
        object_sides = tuple(query.object_side for query in self._queries)
        candidates = Candidates.concatenate(self._parts)
        candidates = assign_labels(
            candidates,
            suppress_duplicates(candidates, np.array(object_sides)),
            [query.positive_descriptors for query in self._encoded],
            [query.negative_descriptors for query in self._encoded],
        )
        candidates = candidates[np.lexsort(candidates.points.T)]
        return Proposal(
            image_size=self._image_size,
            labels=tuple(query.label for query in self._queries),
            object_sides=object_sides,
            points=candidates.points,
            scores=expit(candidates.logits),
            label_indices=candidates.label_indices,
            sizes=np.stack([candidates.sides] * 2, 1),
            descriptors=candidates.descriptors,
            score_samples=expit(candidates.logit_samples),
            density_maps=self._stack_density_maps(),
            threshold=self._config.threshold,
            background_mask=self._mask,
            background_word=self._word,
            calibration=Calibration(self._config.interval_scale, self._config.shared_bias),
            warnings=self._warnings,
            progress=self.progress,
        )

    def _stack_density_maps(self) -> FloatArray:
        """Resize the labels' maps to the coarsest of them, preserving their sums."""
        maps = [self._density_maps[index].values for index in range(len(self._queries))]
        smallest = min(maps, key=lambda values: values.size)
        resized = (cv2.resize(values, smallest.shape[::-1], interpolation=cv2.INTER_AREA) for values in maps)
        return np.stack(
            [np.asarray(r, np.float32) * (m.size / smallest.size) for r, m in zip(resized, maps, strict=True)]
        )
