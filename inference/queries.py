"""Which exemplars serve each label, and which labels share one working scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from maskcount.annotation.errors import ExemplarError
from maskcount.annotation.exemplars import Exemplar
from maskcount.annotation.limits import MAX_EXEMPLARS_PER_LABEL
from maskcount.inference.config import ModelConfig
from maskcount.inference.tiling import select_scale

# With this many boxes in the image itself, exemplars from other images add nothing.
_SUFFICIENT_EXEMPLAR_COUNT = 3
_MAX_SIDE_RATIO_PER_SCALE = 1.5


@dataclass(frozen=True)
class Query:
    label: str
    own: tuple[Exemplar, ...]
    carried: tuple[Exemplar, ...]
    negatives: tuple[Exemplar, ...]
    object_side: float
    """In pixels of the image to count. Without own exemplars it starts as the side in their source image."""

    @property
    def exemplars(self) -> tuple[Exemplar, ...]:
        return (*self.own, *self.carried)

    def compute_exemplar_scales(self, image_scale: float) -> list[float]:
        """Return the factor for each exemplar. A carried one is resized to this image's object side."""
        carried_scales = [image_scale * self.object_side / exemplar.source_side for exemplar in self.carried]
        return [image_scale] * len(self.own) + carried_scales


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
        carried = carried[: MAX_EXEMPLARS_PER_LABEL - len(own)] if len(own) < _SUFFICIENT_EXEMPLAR_COUNT else ()
        negatives = tuple(exemplar for exemplar in all_exemplars if exemplar.label == label and exemplar.is_negative)
        queries.append(Query(label, own, carried, negatives, fmean(e.source_side for e in own or carried)))
    if not queries:
        raise ExemplarError("no exemplars: draw a rectangle around one to three objects, or pass --exemplars")
    return queries


def assign_scales(queries: Sequence[Query], image_size: tuple[int, int], config: ModelConfig) -> dict[float, list[int]]:
    """Return the indices of the queries per working scale. Labels of similar size share the backbone's work."""
    if not config.rescales_to_exemplars:
        scale = config.max_tile_size / max(image_size) if config.crop_mode == "resize" else 1.0
        return {scale: list(range(len(queries)))}
    groups: list[list[int]] = []
    for index in sorted(range(len(queries)), key=lambda index: queries[index].object_side):
        if not groups or queries[index].object_side > _MAX_SIDE_RATIO_PER_SCALE * queries[groups[-1][0]].object_side:
            groups.append([])
        groups[-1].append(index)
    indices_by_scale: dict[float, list[int]] = {}
    for group in groups:
        scale = select_scale(image_size, geometric_mean(queries[index].object_side for index in group))
        indices_by_scale.setdefault(scale, []).extend(group)
    return indices_by_scale
