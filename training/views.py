"""Random training views with their exemplars. A batch is a function of the seed and the step alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from ..annotation.images import Pixels
from ..annotation.objects import BoolArray, FloatArray, compute_box_centers, compute_box_sides
from ..inference.config import EMBEDDING_STRIDE, EXEMPLAR_CROP_SIZE
from ..inference.tiling import compute_scaled_size, resize_pixels
from .augmentation import jitter_appearance, select_item
from .samples import Sample, group_samples
from .targets import make_targets

type Batch = dict[str, np.ndarray]

_VIEW_SIZES = ((448, 448), (512, 384), (384, 512), (352, 352), (480, 416))
_EXEMPLAR_COUNTS = (1, 2, 3, 3, 3, 3, 3, 5)
_MIN_SIDE, _MAX_SIDE = 19.0, 50.0
_SOURCE_KINDS = {"same_image": 0.58, "other_image": 0.2, "unknown_scale": 0.17, "absent": 0.05}


@dataclass(frozen=True)
class Panel:
    pixels: Pixels
    mask: FloatArray
    """Background probabilities at EMBEDDING_STRIDE."""
    boxes: FloatArray
    is_drawn: BoolArray


def sample_orientation(rng: Generator) -> FloatArray:
    """Return a random 2×2 transform with determinant ±1: flips, a small rotation and a stretch."""
    angle, stretch = rng.normal(0, 0.15) * (rng.random() < 0.3), np.exp(rng.normal(0, 0.07))
    linear = np.diag([stretch * rng.choice([-1, 1]), rng.choice([-1, 1, 1, 1]) / stretch])
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.asarray(rotation @ (linear[::-1] if rng.random() < 0.2 else linear))


class Source:
    """A sample's decoded pixels under one linear transform."""

    def __init__(self, sample: Sample, linear: FloatArray) -> None:
        self.sample, self.linear, self.size = sample, linear, np.array(sample.annotation.image_size)
        self._pixels, scale = sample.read_pixels(), np.sqrt(abs(np.linalg.det(linear)))
        if scale < 0.5:  # warpAffine would alias.
            self._pixels = resize_pixels(self._pixels, compute_scaled_size(sample.annotation.image_size, 1.5 * scale))

    def transform_sizes(self, sizes: FloatArray) -> FloatArray:
        """Map box sizes (N, 2) as the axes of ellipses, so that a rotation does not inflate them."""
        return np.asarray(np.sqrt(np.square(sizes) @ np.square(self.linear).T))

    def _warp(
        self, layer: np.ndarray, center: FloatArray, size: tuple[int, int], stride: int, fill: float
    ) -> np.ndarray:
        linear = self.linear * self.size / layer.shape[1::-1] / stride
        offset = (np.array(size) / 2 - self.linear @ center) / stride + linear.sum(1) / 2 - 0.5
        output_size = size[0] // stride, size[1] // stride
        return np.asarray(cv2.warpAffine(layer, np.c_[linear, offset], output_size, borderValue=(fill,) * 3))

    def crop_pixels(self, center: FloatArray, size: tuple[int, int]) -> Pixels:
        return self._warp(self._pixels, center, size, 1, 0)

    def crop_panel(self, rng: Generator, label: str | None, size: tuple[int, int]) -> Panel:
        """Return a random window, usually near an object of `label`, that stays mostly inside the image."""
        centers = compute_box_centers(self.sample.get_boxes(label)[0])
        half_size = np.abs(np.linalg.inv(self.linear)) @ size / 2
        center = rng.choice(centers) if len(centers) and rng.random() < 0.85 else rng.uniform(0, self.size)
        slack = np.abs(self.size / 2 - half_size) + 0.15 * half_size * (rng.random() < 0.4)
        center = (center + rng.uniform(-0.8, 0.8, 2) * half_size).clip(self.size / 2 - slack, self.size / 2 + slack)
        return self.crop_window(label, center, size)

    def crop_window(self, label: str | None, center: FloatArray, size: tuple[int, int]) -> Panel:
        """Return the window of `size` around the source position `center`, with the objects of `label`."""
        boxes, is_drawn = self.sample.get_boxes(label)
        centers = (compute_box_centers(boxes) - center) @ self.linear.T + np.array(size) / 2
        half_sizes = self.transform_sizes(boxes[:, 2:] - boxes[:, :2]) / 2
        is_inside = ((centers >= 0) & (centers < np.array(size) - 1e-3)).all(1)
        mask = np.full((1, 1), 0.5, np.float32) if self.sample.mask is None else self.sample.mask
        return Panel(
            self.crop_pixels(center, size),
            self._warp(mask, center, size, EMBEDDING_STRIDE, 0.5),
            np.hstack([centers - half_sizes, centers + half_sizes])[is_inside],
            is_drawn[is_inside],
        )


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
    ) -> None:
        """`unrelated_groups` lists, per real directory, those whose images cannot show its objects."""
        self._groups = group_samples([*real_samples, *generated_samples])
        self._unrelated_groups = unrelated_groups
        self._anchors: list[Sample] = []
        weights: list[float] = []
        for samples, fraction in ((real_samples, 1 - generated_fraction), (generated_samples, generated_fraction)):
            anchors = [sample for sample in samples if sample.exemplar_labels]
            # Large directories are seen more often than small ones, but less than in proportion.
            shares = np.array([len(self._groups[sample.group]) ** -0.5 for sample in anchors])
            self._anchors += anchors
            weights += (fraction * shares / shares.sum()).tolist()
        self._weights = np.array(weights) / sum(weights)

    def make_batch(self, seed: Sequence[int], batch_size: int) -> Batch:
        """The last element of `seed` is the rank. It does not affect the shapes, so all ranks take equally long."""
        shared_rng, rng = np.random.default_rng([*seed[:-1], 1 << 20]), np.random.default_rng(seed)
        size, exemplar_count = select_item(shared_rng, _VIEW_SIZES), select_item(shared_rng, _EXEMPLAR_COUNTS)
        views = [self._make_view(rng, size, exemplar_count) for _ in range(batch_size)]
        return {name: np.stack([view[name] for view in views]) for name in views[0]}

    def _make_view(self, rng: Generator, size: tuple[int, int], exemplar_count: int) -> Batch:
        anchor = self._anchors[rng.choice(len(self._anchors), p=self._weights)]
        label = select_item(rng, anchor.exemplar_labels)
        boxes, is_drawn = anchor.get_boxes(label)
        boxes = _select_exemplars(rng, boxes[is_drawn], exemplar_count)
        side = float(np.exp(rng.uniform(np.log(_MIN_SIDE), np.log(_MAX_SIDE))))
        scale, orientation = side / compute_box_sides(boxes).mean(), sample_orientation(rng)
        source, hue_shift = Source(anchor, scale * orientation), int(rng.integers(256)) * (rng.random() < 0.25)
        appearance_seed = rng.integers(1 << 32)
        crop_size = EXEMPLAR_CROP_SIZE, EXEMPLAR_CROP_SIZE
        crops = np.vstack([source.crop_pixels(center, crop_size) for center in compute_box_centers(boxes)])
        crops = jitter_appearance(crops, np.random.default_rng(appearance_seed), hue_shift)

        kind = rng.choice(list(_SOURCE_KINDS), p=list(_SOURCE_KINDS.values()))
        object_side = side * np.exp(rng.uniform(-0.85, 0.85) if kind == "unknown_scale" else 0)
        first_label: str | None = label
        if kind != "same_image":
            source, first_label = self._select_source(rng, anchor, label, object_side, kind == "absent")
            appearance_seed = rng.integers(1 << 32)
        pixels = np.zeros((size[1], size[0], 3), np.uint8)
        mask = np.zeros((size[1] // EMBEDDING_STRIDE, size[0] // EMBEDDING_STRIDE), np.float32)
        all_boxes, all_is_drawn = [], []
        for index, (x, y, width, height) in enumerate(_split_view(rng, size, np.abs(source.linear) @ source.size)):
            panel_source, panel_label = source, first_label
            if index:
                # Near and far objects in one image differ in size by more than those of one training image.
                panel_side = object_side * np.exp(rng.normal(0.05, 0.35) * (kind != "unknown_scale"))
                panel_source, panel_label = self._select_source(rng, anchor, label, panel_side, rng.random() < 0.35)
            panel = panel_source.crop_panel(rng, panel_label, (width, height))
            pixels[y : y + height, x : x + width] = panel.pixels
            row, column = y // EMBEDDING_STRIDE, x // EMBEDDING_STRIDE
            mask[row : row + panel.mask.shape[0], column : column + panel.mask.shape[1]] = panel.mask - 0.5
            all_boxes.append(panel.boxes + np.array([x, y, x, y]))
            all_is_drawn.append(panel.is_drawn)
        sizes = scale * np.sqrt(np.square(boxes[:, 2:] - boxes[:, :2]) @ np.square(orientation).T)
        return {
            "pixels": jitter_appearance(pixels, np.random.default_rng(appearance_seed), hue_shift),
            "mask": mask[None] * (rng.random() < 0.8),
            "targets": make_targets(np.vstack(all_boxes), np.concatenate(all_is_drawn), size, object_side / 2),
            "crops": crops.reshape(exemplar_count, *crop_size, 3),
            "sizes": sizes.clip(2, EXEMPLAR_CROP_SIZE).astype(np.float32),
            "is_scale_known": np.array(kind != "unknown_scale" and (kind != "absent" or rng.random() < 0.5)),
        }

    def _select_source(
        self, rng: Generator, anchor: Sample, label: str, side: float, prefers_unrelated: bool
    ) -> tuple[Source, str | None]:
        """Return an image like `anchor` with `label`, or an unrelated one with None, its objects at about `side`."""
        unrelated_groups = self._unrelated_groups.get(anchor.group)
        if prefers_unrelated and unrelated_groups:
            candidates, source_label = self._groups[select_item(rng, unrelated_groups)], None
        else:
            candidates, source_label = self._groups[anchor.group], label
        sample = select_item(rng, candidates)
        if source_label is not None and not sample.is_complete(label):
            sample = anchor
        source_side = _get_median_side(sample, source_label) or _get_median_side(anchor, label) or side
        scale = side / max(source_side, 2) * np.exp(rng.normal(0, 0.1))
        return Source(sample, scale * sample_orientation(rng)), source_label


def _select_exemplars(rng: Generator, boxes: FloatArray, count: int) -> FloatArray:
    """Return `count` boxes, preferring typical sizes, as loosely drawn as people draw them."""
    sides = compute_box_sides(boxes)
    weights = np.exp(-np.square(np.log(sides / np.median(sides)) / 0.6)) + 1e-6
    indices = np.resize(rng.choice(len(boxes), min(count, len(boxes)), False, weights / weights.sum()), count)
    sizes = (boxes[:, 2:] - boxes[:, :2])[indices]
    centers = compute_box_centers(boxes)[indices] + rng.normal(0, 0.04, (count, 2)) * sizes
    sizes = sizes * np.exp(rng.normal(0.03, 0.09) + rng.normal(0, 0.06, (count, 2)))
    return np.hstack([centers - sizes / 2, centers + sizes / 2])


def _split_view(rng: Generator, size: tuple[int, int], source_extent: FloatArray) -> list[tuple[int, int, int, int]]:
    """Return panels as (x, y, width, height). A mosaic usually fills what a small image would leave black."""
    is_mosaic, intervals = rng.random() < 0.75, []
    for length, extent in zip(size, source_extent, strict=True):
        cut = int(min(extent, length * rng.uniform(0.45, 0.8))) // EMBEDDING_STRIDE * EMBEDDING_STRIDE
        is_split = is_mosaic and cut > 0 and (extent < 0.85 * length or rng.random() < 0.25)
        intervals.append(list(pairwise([0, cut, length] if is_split else [0, length])))
    return [(left, top, right - left, bottom - top) for (left, right), (top, bottom) in product(*intervals)]
