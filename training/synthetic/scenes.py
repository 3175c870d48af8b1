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
from .layouts import sample_clusters, sample_rows, sample_scatter
from .object_classes import (
    ObjectClass,
    make_cutout_class,
    make_fruit_class,
    make_generic_class,
    sample_color,
    sample_texture,
)
from .sprites import Material, Sprite, convert_hsv, generate_noise, render_leaf

_SIZE = (576, 576)
_MAX_OBJECT_COUNT = 450
_PAIRS_PER_TASK = 50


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
    group_weights = np.array([len(group) for group in groups], float) ** 0.7

    def select_group() -> list[Sample]:
        return groups[rng.choice(len(groups), p=group_weights / group_weights.sum())]

    kind = rng.choice(["fruit", "cutout", "generic"], p=[0.33, 0.14, 0.53])
    if kind == "generic":
        classes = [make_generic_class(rng, select_group()) for _ in range(rng.choice([1, 1, 2, 2, 3]))]
    else:
        classes = [make_fruit_class(rng) if kind == "fruit" else make_cutout_class(rng, select_group())]
        classes += [make_generic_class(rng, select_group()) for _ in range(rng.random() < 0.2)]
    backgrounds = select_group()
    leaves = _make_leaves(rng, backgrounds) if rng.random() < (0.1 if kind == "generic" else 0.8) else []
    for record in records:
        canvas = _draw_background(rng, select_item(rng, backgrounds), leaves, classes[0].is_fruit)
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


def _draw_objects(rng: Generator, canvas: Canvas, kind: ObjectClass, label: str, *, is_distractor: bool) -> None:
    side = 34 * np.exp(rng.normal(0, 0.35 if is_distractor else 0.15))
    size = np.array([kind.stretch, 1 / kind.stretch]) * side
    is_aligned = kind.angle_spread < 0.1 and kind.angle in (0, np.pi / 2)
    depths = None
    if is_distractor or rng.random() < (0.25 if kind.is_fruit or is_aligned else 0.55):
        centers = sample_scatter(rng, _SIZE, side, int(np.exp(rng.uniform(1.5, 3.6 if is_distractor else 5.2))))
    elif is_aligned or (kind.stretch < 1.15 and rng.random() < (0.08 if kind.is_fruit else 0.4)):
        centers = sample_rows(rng, _SIZE, size[::-1] if kind.angle == np.pi / 2 else size)
    else:
        radius = np.exp(rng.uniform(-0.3, 1.5))
        spacing = rng.uniform(0.75, 1.05) + (0 if kind.is_fruit else 0.15)
        centers, depths = sample_clusters(rng, _SIZE, side, int(rng.uniform(4, 20) / radius) + 1, radius, spacing)
    centers = centers[-_MAX_OBJECT_COUNT:] - np.array(_SIZE) / 2
    gains = np.exp(rng.normal(0, rng.uniform(0.02, 0.2), len(centers)))
    if depths is not None:
        gains *= 1 - rng.uniform(0.1, 0.65) * depths[-_MAX_OBJECT_COUNT:]
    perspective = 1 / (1 - centers[:, 1].clip(-300, 300) / _SIZE[1] * rng.uniform(0, 0.9) * (rng.random() < 0.35))
    for center, magnification, gain in zip(centers, perspective, gains, strict=True):
        width, height = size * magnification * np.exp(rng.normal(0, kind.size_spread) + rng.normal(0, 0.04, 2))
        sprite, angle = select_item(rng, kind.variants), rng.normal(kind.angle, kind.angle_spread)
        canvas.draw_sprite(sprite, center * magnification + np.array(_SIZE) / 2, (width, height), angle, gain, label)
