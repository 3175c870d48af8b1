"""Which exemplars serve each label, and which labels share one working scale."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

import numpy as np

from ..annotation.errors import ExemplarError
from ..annotation.exemplars import Exemplar
from ..annotation.limits import MAX_EXEMPLARS_PER_LABEL
from ..annotation.objects import FloatArray
from .config import ModelConfig
from .tiling import SCALE_STEP, Scale, select_scale

_MAX_SIDE_RATIO_PER_SCALE = 1.5
_MIN_STRETCHED_LOG_RATIO = math.log(3.5)


@dataclass(frozen=True)
class Query:
    label: str
    own: tuple[Exemplar, ...]
    carried: tuple[Exemplar, ...]
    negatives: tuple[Exemplar, ...]
    object_side: float
    """In pixels of the image to count. Without own exemplars it starts as the side in their source image."""
    adopted: tuple[Exemplar, ...] = ()
    """Detections in this image. They help to find objects but not to label them: they may be of another label."""

    @property
    def drawn_exemplars(self) -> tuple[Exemplar, ...]:
        return (*self.own, *self.carried)

    @property
    def exemplars(self) -> tuple[Exemplar, ...]:
        return (*self.drawn_exemplars, *self.adopted)

    def compute_exemplar_scales(self, image_scale: Scale) -> FloatArray:
        """Return the factors (K, 2) of the exemplars. A carried one is resized to this image's object side."""
        return np.outer(
            [1] * len(self.own) + [self.object_side / e.source_side for e in (*self.carried, *self.adopted)],
            image_scale,
        )

    def compute_stretch(self) -> float:
        """Return the factor for y, and the divisor for x, that makes stacked thin objects wide enough to separate."""
        log_ratios = [math.log((x2 - x1) / (y2 - y1)) for x1, y1, x2, y2 in (e.box for e in self.drawn_exemplars)]
        log_ratio = fmean(log_ratios)
        if len(log_ratios) < 2 or abs(log_ratio) < _MIN_STRETCHED_LOG_RATIO or min(log_ratios) * max(log_ratios) < 0:
            return 1.0
        return float(SCALE_STEP ** round(0.4 * log_ratio / math.log(SCALE_STEP)))


def build_queries(exemplars: Sequence[Exemplar], carried_exemplars: Sequence[Exemplar]) -> list[Query]:
    """Return one query per label that has a positive exemplar."""
    queries = []
    all_exemplars = (*exemplars, *carried_exemplars)
    for label in dict.fromkeys(exemplar.label for exemplar in all_exemplars if not exemplar.is_negative):
        own, carried = (
            tuple(exemplar for exemplar in group if exemplar.label == label and not exemplar.is_negative)
            for group in (exemplars, carried_exemplars)
        )
        if len(own) > MAX_EXEMPLARS_PER_LABEL:
            raise ExemplarError(f"label {label!r} has {len(own)} exemplars; the limit is {MAX_EXEMPLARS_PER_LABEL}")
        carried = carried[: MAX_EXEMPLARS_PER_LABEL - len(own)]
        negatives = tuple(exemplar for exemplar in all_exemplars if exemplar.label == label and exemplar.is_negative)
        queries.append(Query(label, own, carried, negatives, fmean(e.source_side for e in own or carried)))
    if not queries:
        raise ExemplarError("no exemplars: draw a rectangle around one to three objects, or pass --exemplars")
    return queries


def assign_scales(queries: Sequence[Query], image_size: tuple[int, int], config: ModelConfig) -> dict[Scale, list[int]]:
    """Return the indices of the queries per working scale. Labels of similar size share the backbone's work."""
    if not config.rescales_to_exemplars:
        scale = 1.0
        if config.crop_mode == "resize":
            scale = config.max_tile_size / max(image_size)
        elif config.working_side:
            scale = select_scale(image_size, geometric_mean(query.object_side for query in queries), config)
        return {(scale, scale): list(range(len(queries)))}
    groups: list[list[int]] = []
    for index in sorted(range(len(queries)), key=lambda index: queries[index].object_side):
        if not groups or queries[index].object_side > _MAX_SIDE_RATIO_PER_SCALE * queries[groups[-1][0]].object_side:
            groups.append([])
        groups[-1].append(index)
    indices_by_scale: dict[Scale, list[int]] = {}
    for group in groups:
        scale = select_scale(image_size, geometric_mean(queries[index].object_side for index in group), config)
        for index in group:
            stretch = queries[index].compute_stretch()
            indices_by_scale.setdefault((scale / stretch, scale * stretch), []).append(index)
    return indices_by_scale
