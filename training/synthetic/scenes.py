"""Generated training scenes, stored as pairs that share their object classes."""

from __future__ import annotations

import io
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from ...annotation.dataset import ImageRecord
from ...annotation.model import Annotation, Status
from ...annotation.objects import FloatArray
from ...annotation.storage import write_atomically
from ..augmentation import select_item
from ..progress import Progress, ProgressCallback
from ..samples import Sample, group_samples
from .canvas import Canvas
from .layouts import compute_cell_outlines, sample_clusters, sample_pile, sample_rows, sample_scatter
from .object_classes import (
    ObjectClass,
    add_stages,
    make_cutout_class,
    make_fruit_class,
    make_generic_class,
    sample_texture,
)
from .recoloring import STAGE_SEPARATOR, sample_color
from .sprites import Material, Sprite, convert_hsv, generate_noise, render_leaf, trim_sprite

_SIZE = (576, 576)
_MAX_OBJECT_COUNT = 450
# Each task pickles all real samples, which takes as long as generating a few pairs.
_PAIRS_PER_TASK = 125
_MAX_LOG_RATIO = 1.15


def generate_scene_pairs(
    samples: Sequence[Sample], directory: Path, pair_count: int, seed: int, worker_count: int, report: ProgressCallback
) -> list[Sample]:
    """Return `2 * pair_count` samples in `directory`, generating those that an earlier run has not."""
    chunks = [range(start, min(start + _PAIRS_PER_TASK, pair_count)) for start in range(0, pair_count, _PAIRS_PER_TASK)]
    generate_chunk, scenes = partial(_generate_chunk, samples, directory, seed), []
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), cv2.setNumThreads, (0,)) as executor:
        for chunk in (executor.map if len(chunks) > 1 else map)(generate_chunk, chunks):
            scenes += chunk
            report(Progress("generating scenes", len(scenes) // 2, pair_count))
    return scenes


def _generate_chunk(samples: Sequence[Sample], directory: Path, seed: int, indices: range) -> list[Sample]:
    groups = list(group_samples(samples).values())
    scenes: list[Sample] = []
    for index in indices:
        paths = [directory / f"{index:05d}" / f"{name}.jpg" for name in "ab"]
        records = [ImageRecord(path, path.with_suffix(".json")) for path in paths]
        if not records[-1].annotation_path.exists():
            _write_scene_pair(np.random.default_rng([seed, index]), groups, records)
        scenes += map(Sample.read_record, records)
    return scenes


def _write_scene_pair(rng: Generator, groups: list[list[Sample]], records: list[ImageRecord]) -> None:
    def select_group(size_exponent: float) -> list[Sample]:
        weights = np.array([len(group) for group in groups], float) ** size_exponent
        return groups[rng.choice(len(groups), p=weights / weights.sum())]

    def make_class(family: str) -> ObjectClass:
        if family == "fruit":
            return make_fruit_class(rng)
        return (make_cutout_class if family == "cutout" else make_generic_class)(rng, select_group(0.35))

    family = rng.choice(["fruit", "cutout", "generic"], p=[0.24, 0.38, 0.38])
    classes = [make_class(family)]
    # Round cutouts and fruit are too alike to be different kinds.
    families = (
        ["generic"] if classes[0].is_fruit else ["generic", "cutout"] if family == "generic" else ["generic", "fruit"]
    )
    distractor_count = rng.choice([0, 0, 0, 1] if classes[0].is_fruit else [0, 0, 1, 1, 2])
    classes += [make_class(name) for name in [select_item(rng, families), "generic"][:distractor_count]]
    if rng.random() < 0.4:
        classes[0] = add_stages(rng, classes[0])
    backgrounds = select_group(0.9)
    leaves = _make_leaves(rng, backgrounds) if rng.random() < (0.65 if classes[0].is_fruit else 0.1) else []
    for record in records:
        canvas = _draw_background(
            rng, select_item(rng, backgrounds), leaves, any(family != "generic" or kind.is_fruit for kind in classes)
        )
        for index in rng.permutation(len(classes)).tolist():
            _draw_objects(rng, canvas, classes[index], str(index), is_distractor=index > 0)
        if leaves:
            _draw_foliage(rng, canvas, leaves, rng.uniform(0, _SIZE, (rng.integers(30), 2)), int(rng.integers(6)))
        illumination = np.exp(rng.uniform(0, 0.3) * generate_noise(rng, int(rng.integers(2, 12)), _SIZE))
        illumination = illumination + rng.uniform(0, 0.04) * generate_noise(rng, 300, _SIZE)
        content = io.BytesIO()
        image = Image.fromarray(canvas.render_pixels(rng.uniform(0.4, 1.1), illumination))
        image.save(content, "JPEG", quality=int(rng.integers(60, 96)))
        write_atomically(record.image_path, content.getvalue(), create_parents=True)
        record.write_annotation(Annotation(_SIZE, canvas.collect_objects(), status=Status.EXTERNAL))


def _make_leaves(rng: Generator, samples: Sequence[Sample]) -> list[Sprite]:
    material, hue, saturation = Material.sample(rng, 0.5), rng.normal(0.25, 0.04), rng.uniform(0.3, 0.9)
    texture = sample_texture(rng, select_item(rng, samples))
    texture = 1 + rng.uniform(0, 0.6) * (texture / (texture.mean((0, 1)) + 1) - 1)
    colors = [convert_hsv(hue + rng.normal(0, 0.02), saturation, rng.uniform(0.25, 0.8)) for _ in range(6)]
    return [render_leaf(rng, color * texture, material) for color in colors]


def _draw_foliage(rng: Generator, canvas: Canvas, leaves: list[Sprite], centers: FloatArray, branch_count: int) -> None:
    for _ in range(branch_count):
        color = convert_hsv(rng.uniform(0.04, 0.25), rng.uniform(0.2, 0.6), rng.uniform(0.2, 0.7))
        canvas.draw_branch(rng, color, np.exp(rng.uniform(0.5, 2.7)))
    for center, length in zip(centers, rng.uniform(50, 130, len(centers)), strict=True):
        leaf = select_item(rng, leaves)
        canvas.draw_sprite(
            leaf, center, (length, length * rng.uniform(0.7, 1.4)), rng.uniform(0, 7), rng.normal(1, 0.2)
        )


def _draw_background(rng: Generator, sample: Sample, leaves: list[Sprite], hides_objects: bool) -> Canvas:
    """Return a real image or a plain surface. `hides_objects` paints over real objects, which may resemble fruit."""
    pixels = sample.read_pixels()
    side = max(int(min(*pixels.shape[:2], 900) * rng.uniform(0.4, 1)), 1)
    y, x = (rng.integers(length - side + 1) for length in pixels.shape[:2])
    pixels = pixels[y : y + side, x : x + side]
    colors = np.asarray(cv2.resize(pixels, _SIZE), np.float32)
    if hides_objects:
        mask = np.zeros(_SIZE[::-1], np.float32)
        for box in ((sample.annotation.objects.boxes - (x, y, x, y)) * _SIZE[0] / side).astype(int).tolist():
            cv2.rectangle(mask, (box[0] - 5, box[1] - 5), (box[2] + 5, box[3] + 5), (1,), -1)
        weights = 1.001 - mask[..., None]
        filling = np.asarray(cv2.blur(colors * weights, (61, 61)), np.float32)
        filling /= np.asarray(cv2.blur(weights, (61, 61)), np.float32)[..., None]
        mirrored = np.where(mask[::-1, ::-1, None] > 0, filling, colors[::-1, ::-1])
        colors += np.asarray(cv2.blur(mask, (9, 9)), np.float32)[..., None] * (mirrored - colors)
    if rng.random() < (0.1 if leaves else 0.55):
        color = np.full(3, 255, np.float32) if rng.random() < 0.2 else sample_color(rng)
        colors = color + rng.uniform(0, 0.35) * (np.asarray(cv2.blur(colors, (int(rng.integers(1, 40)),) * 2)) - 110)
    canvas = Canvas(colors)
    if leaves and rng.random() < 0.5:
        _draw_foliage(rng, canvas, leaves, rng.uniform(0, _SIZE, (rng.integers(70), 2)), int(rng.integers(8)))
    return canvas


def _arrange_objects(
    rng: Generator, kind: ObjectClass, side: float, *, is_distractor: bool
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray | None]:
    """Return the objects' centers, sides and brightness gains from back to front, and outlines if they are pressed."""
    stretch = float(np.exp(np.log(kind.stretches).mean()))
    size = np.array([stretch, 1 / stretch]) * side
    is_aligned = kind.angle_spread < 0.1 and kind.angle in (0, np.pi / 2)
    is_compact = 1 / 1.25 < stretch < 1.25
    weights = {
        "scatter": 3.0 if kind.is_fruit or is_aligned else 5.0,
        "rows": 7.0 if is_aligned else (0.7 if kind.is_fruit else 1.5) * is_compact,
        "clusters": 5.0 if kind.is_fruit else 2.0,
        "pile": 2.0,
        "cells": 1.2 * is_compact,
    }
    layout = (
        "scatter"
        if is_distractor
        else rng.choice(list(weights), p=np.array([*weights.values()]) / sum(weights.values()))
    )
    spread = min(kind.size_spread, 0.12) if layout == "rows" else kind.size_spread
    sides = side * np.exp(rng.normal(0, spread, 2 * _MAX_OBJECT_COUNT).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))
    depths = None
    if layout == "scatter":
        count = int(np.exp(rng.uniform(1.5, 3.6 if is_distractor else 5.2)))
        centers = sample_scatter(rng, _SIZE, side * (1 + spread), count)
    elif layout == "rows":
        centers = sample_rows(rng, _SIZE, size[::-1] if kind.angle == np.pi / 2 else size)
    elif layout == "clusters":
        radius = np.exp(rng.uniform(-0.3, 1.5))
        spacing = rng.uniform(0.75, 1.05) + (0 if kind.is_fruit else 0.15) + spread / 2
        centers, depths = sample_clusters(rng, _SIZE, side, int(rng.uniform(4, 20) / radius) + 1, radius, spacing)
    else:
        spacing = rng.uniform(0.62, 1) * max(stretch, 1 / stretch) ** 0.5 if layout == "pile" else rng.uniform(0.85, 1)
        centers, indices = sample_pile(
            rng, _SIZE, sides[:_MAX_OBJECT_COUNT], spacing, rng.uniform(0.25, 0.8, 2) * _SIZE
        )
        order = rng.permutation(len(indices))
        centers, sides = centers[order], sides[indices[order]]
        depths = np.linspace(1, 0, len(centers)) if layout == "pile" else None
    centers = centers[-_MAX_OBJECT_COUNT:]
    sides = sides[: len(centers)]
    gains = np.exp(rng.normal(0, rng.uniform(0.02, 0.2), len(centers)))
    if depths is not None:
        gains *= 1 - rng.uniform(0.1, 0.65) * depths[-_MAX_OBJECT_COUNT:]
    outlines = None
    if len(centers) and (layout == "cells" or (layout == "rows" and is_compact and rng.random() < 0.35)):
        sides = sides * rng.uniform(1.15, 1.5)
        outlines = compute_cell_outlines(centers, sides)
    offsets = centers - np.array(_SIZE) / 2
    magnifications = 1 / (1 - offsets[:, 1].clip(-300, 300) / _SIZE[1] * rng.uniform(0, 1.1) * (rng.random() < 0.35))
    return offsets * magnifications[:, None] + np.array(_SIZE) / 2, sides * magnifications, gains, outlines


def _draw_objects(rng: Generator, canvas: Canvas, kind: ObjectClass, label: str, *, is_distractor: bool) -> None:
    side = 34 * np.exp(rng.normal(0, 0.35 if is_distractor else 0.15))
    centers, sides, gains, outlines = _arrange_objects(rng, kind, side, is_distractor=is_distractor)
    stage_indices = rng.choice(len(kind.stages), len(centers), p=rng.dirichlet(np.full(len(kind.stages), 3)))
    # Objects out of the focal plane.
    blur_sigmas = rng.uniform(0.02, 0.08, len(sides)) * sides * (rng.random(len(sides)) < rng.choice([0, 0, 0.3]))
    rim_gain = rng.uniform(1.3, 1.9) if rng.random() < 0.25 else rng.uniform(0.3, 0.85)
    for index, center in enumerate(centers):
        variant = rng.integers(len(kind.stretches))
        sprite = kind.stages[stage_indices[index]][variant]
        stretch, angle = (
            kind.stretches[variant] * np.exp(rng.normal(0, 0.05)),
            rng.normal(kind.angle, kind.angle_spread),
        )
        if outlines is not None:
            sprite, stretch, angle = trim_sprite(sprite, outlines[index], rim_gain), 1, 0
        size = sides[index] * stretch, sides[index] / stretch
        stage_label = f"{label}{STAGE_SEPARATOR}{stage_indices[index]}"
        canvas.draw_sprite(sprite, center, size, angle, gains[index], stage_label, blur_sigmas[index])
