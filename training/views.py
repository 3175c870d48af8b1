"""Random training views with their exemplars. A batch is a function of the seed and the step alone."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from numpy.random import Generator

from ..annotation.objects import FloatArray, compute_box_sides
from ..inference.config import EMBEDDING_STRIDE
from .augmentation import jitter_appearance, select_item
from .episodes import Episode
from .samples import Sample, group_samples
from .sources import Panel, Source, sample_orientation
from .targets import make_targets

type Batch = dict[str, np.ndarray]

_VIEW_SIZES = ((448, 448), (512, 384), (384, 512), (352, 352), (480, 416))
_EXEMPLAR_COUNTS = (1, 2, 3, 3, 3, 3, 3, 5)
_NEGATIVE_COUNTS = (1, 1, 1, 3)
_MIN_SIDE, _MAX_SIDE = 16.0, 48.0
_SOURCE_KINDS = {"same_image": 0.62, "other_image": 0.2, "unknown_scale": 0.14, "absent": 0.04}


def _get_median_side(sample: Sample, label: str | None = None) -> float | None:
    labels = sample.annotation.counted_objects.label_names
    if label is None and labels:
        label = labels[0]
    return float(np.median(compute_box_sides(sample.get_boxes(label)[0]))) if label in labels else None


class ViewSampler:
    def __init__(
        self,
        real_samples: Sequence[Sample],
        generated_samples: Sequence[Sample],
        unrelated_groups: Mapping[Path, Sequence[Path]],
        generated_fraction: float,
        appearance_labels: Collection[str] = (),
    ) -> None:
        """`unrelated_groups` lists, per real directory, those whose images cannot show its objects.

        `appearance_labels` mark only the objects of one appearance, so others of their kind may be unlabelled.
        """
        self._groups = group_samples([*real_samples, *generated_samples])
        self._real_groups = set(group_samples(real_samples))
        self._unrelated_groups = unrelated_groups
        self._appearance_labels = appearance_labels
        self._anchors: list[Sample] = []
        weights: list[float] = []
        for samples, fraction in ((real_samples, 1 - generated_fraction), (generated_samples, generated_fraction)):
            anchors = [sample for sample in samples if sample.exemplar_labels]
            # Large directories are seen more often than small ones, but less than in proportion.
            shares = np.array([len(self._groups[sample.group]) ** -0.5 for sample in anchors])
            self._anchors += anchors
            weights += (fraction * shares / shares.sum()).tolist()
        self._cumulative_weights = np.cumsum(weights) / sum(weights)

    def make_batch(self, seed: Sequence[int], batch_size: int) -> Batch:
        """The last element of `seed` is the rank. It does not affect the shapes, so all ranks take equally long."""
        shared_rng, rng = np.random.default_rng([*seed[:-1], 1 << 20]), np.random.default_rng(seed)
        size = select_item(shared_rng, _VIEW_SIZES)
        counts = select_item(shared_rng, _EXEMPLAR_COUNTS), select_item(shared_rng, _NEGATIVE_COUNTS)
        views = [self._make_view(rng, size, counts) for _ in range(batch_size)]
        return {name: np.stack([view[name] for view in views]) for name in views[0]}

    def _make_view(self, rng: Generator, size: tuple[int, int], counts: tuple[int, int]) -> Batch:
        anchor = self._anchors[np.searchsorted(self._cumulative_weights[:-1], rng.random())]
        is_appearance_labelled = any(label in self._appearance_labels for label in anchor.annotation.counts)
        side = float(np.exp(rng.uniform(np.log(_MIN_SIDE), np.log(_MAX_SIDE))))
        can_recolor = anchor.group in self._real_groups and not is_appearance_labelled
        episode = Episode.sample(rng, anchor, side, counts, can_recolor=can_recolor)
        source_kind = rng.choice(list(_SOURCE_KINDS), p=list(_SOURCE_KINDS.values()))
        object_side = side * np.exp(rng.uniform(-0.85, 0.85) if source_kind == "unknown_scale" else 0)
        view = self._compose_view(rng, episode, size, source_kind, object_side)
        episode.recolor_view(rng, view)
        rows = episode.mask_kind(view)
        hue_shift, crop_seed = int(rng.integers(256)) * (rng.random() < 0.25), rng.integers(1 << 32)
        view_seed = crop_seed if source_kind == "same_image" else rng.integers(1 << 32)
        crops = np.concatenate([episode.crops, episode.negative_crops])
        crops = jitter_appearance(np.vstack(list(crops)), np.random.default_rng(crop_seed), hue_shift).reshape(
            crops.shape
        )
        targets = make_targets(
            view.boxes[rows], view.is_drawn[rows], size, object_side / 2, looseness=episode.looseness
        )
        return {
            "pixels": jitter_appearance(view.pixels, np.random.default_rng(view_seed), hue_shift),
            "mask": view.mask[None] - 0.5,
            "targets": targets,
            "crops": crops,
            "sizes": episode.sizes,
            "probes": episode.make_probes(rng, view, is_appearance_labelled=is_appearance_labelled),
            "is_appearance_labelled": np.array(is_appearance_labelled),
            "is_scale_known": np.array(
                source_kind != "unknown_scale" and (source_kind != "absent" or rng.random() < 0.5)
            ),
        }

    def _compose_view(
        self, rng: Generator, episode: Episode, size: tuple[int, int], source_kind: str, object_side: float
    ) -> Panel:
        """Return a mosaic of up to four panels. The objects of unrelated images are background."""
        source, is_related = episode.source, True
        if source_kind != "same_image":
            source, is_related = self._select_source(rng, episode, object_side, source_kind == "absent")
        pixels = np.zeros((size[1], size[0], 3), np.uint8)
        mask = np.full((size[1] // EMBEDDING_STRIDE, size[0] // EMBEDDING_STRIDE), 0.5, np.float32)
        boxes, is_drawn, labels = [], [], []
        for index, (x, y, width, height) in enumerate(_split_view(rng, size, np.abs(source.linear) @ source.size)):
            if index:
                # Near and far objects in one image differ in size by more than those of one training image.
                side = object_side * np.exp(np.clip(rng.normal(0.05, 0.45), -1, 1.1) * (source_kind != "unknown_scale"))
                source, is_related = self._select_source(rng, episode, max(side, 9), rng.random() < 0.35)
            panel = source.crop_panel(rng, episode.label if is_related else None, (width, height))
            pixels[y : y + height, x : x + width] = panel.pixels
            row, column = y // EMBEDDING_STRIDE, x // EMBEDDING_STRIDE
            mask[row : row + panel.mask.shape[0], column : column + panel.mask.shape[1]] = panel.mask
            rows = np.full(len(panel.boxes), is_related)
            boxes.append(panel.boxes[rows] + np.array([x, y, x, y]))
            is_drawn.append(panel.is_drawn[rows])
            labels.append(panel.labels[rows])
        return Panel(pixels, mask, np.vstack(boxes), np.concatenate(is_drawn), np.concatenate(labels))

    def _select_source(
        self, rng: Generator, episode: Episode, side: float, prefers_unrelated: bool
    ) -> tuple[Source, bool]:
        """Return an image with its objects at about `side`, and whether it is like the episode's or unrelated."""
        anchor, label = episode.source.sample, episode.label
        unrelated_groups = self._unrelated_groups.get(anchor.group, ()) if prefers_unrelated else ()
        sample = select_item(rng, self._groups[select_item(rng, unrelated_groups or [anchor.group])])
        if not unrelated_groups and not sample.is_complete(label):
            sample = anchor
        source_side = _get_median_side(sample, None if unrelated_groups else label) or _get_median_side(anchor, label)
        scale = side / max(source_side or side, 2) * np.exp(rng.normal(0, 0.1))
        return Source(sample, scale * sample_orientation(rng)), not unrelated_groups


def _split_view(rng: Generator, size: tuple[int, int], source_extent: FloatArray) -> list[tuple[int, int, int, int]]:
    """Return panels as (x, y, width, height). A mosaic usually fills what a small image would leave black."""
    is_mosaic, intervals = rng.random() < 0.75, []
    for length, extent in zip(size, source_extent, strict=True):
        cut = int(min(extent, length * rng.uniform(0.45, 0.8))) // EMBEDDING_STRIDE * EMBEDDING_STRIDE
        is_split = is_mosaic and cut > 0 and (extent < 0.85 * length or rng.random() < 0.25)
        intervals.append(list(pairwise([0, cut, length] if is_split else [0, length])))
    return [(left, top, right - left, bottom - top) for (left, right), (top, bottom) in product(*intervals)]
