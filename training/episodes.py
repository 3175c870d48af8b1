"""What a training view is asked to find: its exemplars and negative exemplars, and the answers for the matcher."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..annotation.images import Pixels
from ..annotation.objects import BoolArray, FloatArray, IntArray, compute_box_centers, compute_box_sides, make_boxes
from ..inference.config import EXEMPLAR_CROP_SIZE, OUTPUT_STRIDE
from .augmentation import select_item
from .samples import Sample
from .sources import Panel, Source, sample_orientation
from .synthetic.recoloring import (
    STAGE_SEPARATOR,
    compute_color_gains,
    get_kind,
    measure_box_colors,
    measure_color_distances,
    recolor_objects,
    sample_stage_color,
)

PROBE_COLUMN, PROBE_ROW, LOOKS_ALIKE, SURVIVES_NEGATIVES, HAS_LABEL = range(5)
"""The columns of `Episode.make_probes`. An answer is 1, 0, or UNKNOWN."""
UNKNOWN = -1

_PROBE_COUNT = 48
_RECOLORED_SUFFIX = f"{STAGE_SEPARATOR}recolored"
_MAX_RECOLORED_COUNT = 30
# Whether an object of the exemplars' own label looks like them is unknown beyond this distance in color.
_MAX_ALIKE_DISTANCE = 0.55


@dataclass(frozen=True)
class Episode:
    source: Source
    label: str
    """Of the source's objects. Every label of its kind is to be detected."""
    side: float
    """The exemplars' mean side in the view."""
    looseness: float
    """The factor on the sizes of all boxes: annotators differ in how tightly they draw."""
    crops: Pixels
    sizes: FloatArray
    labels: tuple[str, ...]
    """Of the exemplars."""
    colors: FloatArray
    negative_crops: Pixels
    negative_label: str | None
    """None if the negative exemplars show background."""
    gains: FloatArray | None
    """The recoloring that turns some objects into a further stage."""

    @classmethod
    def sample(
        cls, rng: Generator, anchor: Sample, side: float, counts: tuple[int, int], *, can_recolor: bool
    ) -> Episode:
        """`counts` are the numbers of exemplars and of negative exemplars."""
        label = select_item(rng, anchor.exemplar_labels)
        labels = [label]
        if rng.random() < 0.3:
            stages = [other for other in dict.fromkeys(anchor.exemplar_labels) if get_kind(other) == get_kind(label)]
            labels += [select_item(rng, stages) for _ in range(counts[0] - 1)]
        names, repeats = np.unique(np.resize(labels, counts[0]), return_counts=True)
        groups = zip(names.tolist(), repeats.tolist(), strict=True)
        boxes: FloatArray = np.concatenate([_select_boxes(rng, anchor, name, count) for name, count in groups])
        source = Source(anchor, side / compute_box_sides(boxes).mean() * sample_orientation(rng))
        crops = source.crop_exemplars(compute_box_centers(boxes))
        sizes = source.transform_sizes(boxes[:, 2:] - boxes[:, :2])
        labels, gains = names.tolist(), None
        if can_recolor and rng.random() < 0.3:
            color = np.median(_measure_crop_colors(crops, sizes), axis=0)
            new_color = sample_stage_color(rng, color[None], is_fruit=rng.random() < 0.7)
            gains = None if new_color is None else compute_color_gains(color, new_color)
        if gains is not None and rng.random() < 0.4:
            _recolor_crops(crops, sizes, gains)
            labels = [label + _RECOLORED_SUFFIX]

        choices = [other for other in dict.fromkeys(anchor.exemplar_labels) if other not in names]
        if gains is not None:
            choices = [label if labels[0] != label else label + _RECOLORED_SUFFIX]
        negative_label = select_item(rng, choices) if choices and rng.random() < 0.8 else None
        if negative_label is None:
            negative_crops = source.crop_exemplars(_select_background_positions(rng, anchor, boxes, counts[1]))
        else:
            negatives = _select_boxes(rng, anchor, negative_label.removesuffix(_RECOLORED_SUFFIX), counts[1])
            negative_crops = source.crop_exemplars(compute_box_centers(negatives))
            if gains is not None and negative_label.endswith(_RECOLORED_SUFFIX):
                _recolor_crops(negative_crops, source.transform_sizes(negatives[:, 2:] - negatives[:, :2]), gains)
        looseness = float(np.exp(rng.normal(0, 0.09)))
        colors = _measure_crop_colors(crops, sizes)
        sizes = (looseness * sizes).clip(2, EXEMPLAR_CROP_SIZE).astype(np.float32)
        return cls(
            source, label, side, looseness, crops, sizes, tuple(labels), colors, negative_crops, negative_label, gains
        )

    def mask_kind(self, view: Panel) -> BoolArray:
        labels = {label for label in set(view.labels) if get_kind(label) == get_kind(self.label)}
        return np.array([label in labels for label in view.labels], bool)

    def recolor_view(self, rng: Generator, view: Panel) -> None:
        """Turn some objects of `view` into the further stage, in place."""
        if self.gains is not None:
            rows = np.flatnonzero((view.labels == self.label) & (rng.random(len(view.labels)) < rng.uniform(0.2, 0.7)))
            rows = rng.permutation(rows)[:_MAX_RECOLORED_COUNT]
            recolor_objects(view.pixels, view.boxes[rows], self.gains)
            view.labels[rows] = self.label + _RECOLORED_SUFFIX

    def make_probes(self, rng: Generator, view: Panel, *, is_appearance_labelled: bool) -> FloatArray:
        """Return objects of `view` (_PROBE_COUNT, 5) with the matcher's answers, padded with UNKNOWN."""
        rows = rng.permutation(len(view.boxes))[:_PROBE_COUNT]
        boxes, labels = view.boxes[rows], view.labels[rows]
        is_positive = np.array([label in self.labels for label in labels], bool)
        distances = measure_color_distances(measure_box_colors(view.pixels, boxes)[:, None], self.colors).min(1)
        is_doubtful = is_positive & (distances > _MAX_ALIKE_DISTANCE) & (not is_appearance_labelled)
        probes = np.full((_PROBE_COUNT, 5), UNKNOWN, np.float32)
        filled = probes[: len(rows)]
        centers = compute_box_centers(boxes) + rng.normal(0, 0.06, (len(rows), 2)) * (boxes[:, 2:] - boxes[:, :2])
        filled[:, :2] = centers.clip(0, np.array(view.pixels.shape[1::-1]) - 1) // OUTPUT_STRIDE
        filled[:, LOOKS_ALIKE] = np.where(is_doubtful, UNKNOWN, is_positive)
        if self.negative_label is None:
            filled[self.mask_kind(view)[rows], SURVIVES_NEGATIVES] = 1
        else:
            is_known = is_positive | (labels == self.negative_label)
            filled[is_known, SURVIVES_NEGATIVES] = filled[is_known, HAS_LABEL] = is_positive[is_known]
        return probes


def _select_boxes(rng: Generator, sample: Sample, label: str, count: int) -> FloatArray:
    """Return `count` drawn boxes, usually of typical size, as imprecise as people draw them."""
    boxes, is_drawn = sample.get_boxes(label)
    boxes = boxes[is_drawn]
    sides = compute_box_sides(boxes)
    weights = np.exp(-np.square(np.log(sides / np.median(sides)) / (1.5 if rng.random() < 0.35 else 0.6))) + 1e-6
    indices = np.resize(rng.choice(len(boxes), min(count, len(boxes)), False, weights / weights.sum()), count)
    sizes = (boxes[:, 2:] - boxes[:, :2])[indices]
    centers = compute_box_centers(boxes)[indices] + rng.normal(0, 0.035, (count, 2)) * sizes
    sizes = sizes * np.exp(rng.normal(0, 0.04, (count, 2)))
    return make_boxes(centers, sizes)


def _select_background_positions(rng: Generator, sample: Sample, exemplars: FloatArray, count: int) -> FloatArray:
    """Return the `count` of several random positions (count, 2) that lie in the fewest boxes."""
    positions: FloatArray = rng.uniform(0, sample.annotation.image_size, (8 * count, 2))
    margin = float(compute_box_sides(exemplars).mean()) / 4
    starts: FloatArray = sample.annotation.objects.boxes[:, :2] - margin
    stops: FloatArray = sample.annotation.objects.boxes[:, 2:] + margin
    is_inside: BoolArray = (positions[:, None] > starts) & (positions[:, None] < stops)
    box_counts: IntArray = is_inside.all(2).sum(1)
    rows: IntArray = box_counts.argsort(kind="stable")[:count]
    return positions[rows]


def _center_boxes(sizes: FloatArray) -> FloatArray:
    return make_boxes(np.full(sizes.shape, EXEMPLAR_CROP_SIZE / 2), sizes)


def _measure_crop_colors(crops: Pixels, sizes: FloatArray) -> FloatArray:
    return np.vstack([measure_box_colors(*pair) for pair in zip(crops, _center_boxes(sizes)[:, None], strict=True)])


def _recolor_crops(crops: Pixels, sizes: FloatArray, gains: FloatArray) -> None:
    for crop, box in zip(crops, _center_boxes(sizes), strict=True):
        recolor_objects(crop, box[None], gains)
