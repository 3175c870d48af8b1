"""Random classes of generated objects. They teach the model to follow the exemplars instead of a few real classes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ...annotation.objects import FloatArray, compute_box_sides
from ..augmentation import select_item, shift_hue
from ..samples import Sample
from .cutouts import cut_out_object
from .layouts import make_lattice
from .recoloring import compute_color_gains, sample_color, sample_fruit_color, sample_stage_color
from .sprites import (
    SPRITE_RADIUS,
    SPRITE_SIZE,
    Material,
    Sprite,
    add_shadow,
    fill_polygons,
    generate_noise,
    make_outline,
    render_fruit,
    shade_sprite,
)

_VARIANT_COUNT = 8
_MIN_CUTOUT_SIDE = 20


@dataclass(frozen=True)
class ObjectClass:
    stages: list[list[Sprite]]
    """The same variants of shape in each of one or more appearances."""
    stretches: FloatArray
    """Per variant, the square root of the ratio of length to width."""
    angle: float
    angle_spread: float
    size_spread: float
    is_fruit: bool


def sample_texture(rng: Generator, sample: Sample) -> FloatArray:
    """Return a random patch of a real image at the sprite size."""
    pixels = sample.read_pixels()
    side = int(rng.integers(1, min(160, *pixels.shape[:2]) + 1))
    y, x = (rng.integers(length - side + 1) for length in pixels.shape[:2])
    return np.asarray(cv2.resize(pixels[y : y + side, x : x + side], (SPRITE_SIZE, SPRITE_SIZE)), np.float32)


def measure_sprite_color(sprites: Sequence[Sprite]) -> FloatArray:
    """Return the mean RGB color of the opaque pixels."""
    pixels = np.concatenate([sprite[::3, ::3].reshape(-1, 4) for sprite in sprites])
    weights = np.maximum(pixels[:, 3] - 0.5, 1e-6)
    return np.asarray(weights @ pixels[:, :3] / weights.sum())


def recolor_sprites(sprites: Sequence[Sprite], color: FloatArray) -> list[Sprite]:
    gains = np.append(compute_color_gains(measure_sprite_color(sprites), color), np.float32(1))
    return [np.minimum(sprite * gains, 255 * sprite[..., 3:]) for sprite in sprites]


def add_stages(rng: Generator, kind: ObjectClass) -> ObjectClass:
    """Return `kind` with one or two further stages, which differ in color or, rarely, by blemishes."""
    stages = list(kind.stages)
    if rng.random() < 0.12:
        cell_count, darkness = int(rng.integers(5, 16)), rng.uniform(0.5, 0.85)
        blemishes = ((4 * generate_noise(rng, cell_count) - 1).clip(0, 1) for _ in stages[0])
        gains = (1 - blemish * np.array([darkness] * 3 + [0], np.float32) for blemish in blemishes)
        return replace(kind, stages=[*stages, [sprite * gain for sprite, gain in zip(stages[0], gains, strict=True)]])
    for _ in range(rng.choice([1, 1, 2])):
        color = sample_stage_color(rng, np.array(list(map(measure_sprite_color, stages))), is_fruit=kind.is_fruit)
        if color is not None:
            stages.append(recolor_sprites(stages[0], color))
    return replace(kind, stages=stages)


def _sample_size_spread(rng: Generator) -> float:
    return float(rng.uniform(0.35, 0.6) if rng.random() < 0.25 else rng.uniform(0.03, 0.3))


def make_fruit_class(rng: Generator) -> ObjectClass:
    """Return smooth fruit, or aggregate fruit whose drupelets are not objects themselves."""
    material, first_color = Material.sample(rng), sample_fruit_color(rng)
    second_color = first_color * rng.uniform(0.8, 1.2, 3)
    taper, calyx = rng.uniform(0, 0.12) * (rng.random() < 0.3), rng.uniform(0.05, 0.25) * (rng.random() < 0.5)
    mottling = rng.uniform(0.02, 0.14)
    variants = [
        render_fruit(rng, first_color + weight * (second_color - first_color), material, taper, mottling, calyx)
        for weight in rng.beta(0.4, 0.7, _VARIANT_COUNT)
    ]
    if rng.random() < 0.15:
        part_size = rng.uniform(0.16, 0.42)
        variants = [_render_aggregate(rng, variants, part_size) for _ in range(_VARIANT_COUNT // 2)]
    stretches = np.full(len(variants), 1 + abs(rng.normal(0, 0.12)) + taper)
    return ObjectClass([variants], stretches, rng.normal(0, 0.8), rng.uniform(0.1, 0.8), _sample_size_spread(rng), True)


def _render_aggregate(rng: Generator, parts: Sequence[Sprite], part_size: float) -> Sprite:
    """Return a ball of `parts`, whose diameter is the fraction `part_size` of its own."""
    side = 2 * SPRITE_RADIUS * part_size
    offsets = make_lattice((SPRITE_SIZE, SPRITE_SIZE), (0.75 * side, 0.65 * side)) - SPRITE_SIZE / 2
    offsets += rng.normal(0, 0.1 * side, offsets.shape)
    radii = np.linalg.norm(offsets, axis=1) / (SPRITE_RADIUS - side / 2)
    sprite = np.zeros((SPRITE_SIZE, SPRITE_SIZE, 4), np.float32)
    for index in np.argsort(-radii)[np.count_nonzero(radii > 1.05) :]:
        transform = np.c_[part_size * np.eye(2), offsets[index] + SPRITE_SIZE / 2 * (1 - part_size)]
        part = np.asarray(cv2.warpAffine(select_item(rng, parts), transform, (SPRITE_SIZE,) * 2), np.float32)
        part[..., :3] *= 1.1 - 0.35 * radii[index] ** 2
        sprite = sprite * (1 - part[..., 3:]) + part
    return sprite


def make_cutout_class(rng: Generator, samples: Sequence[Sample]) -> ObjectClass:
    """Return real objects of one label in one image, in their own or in other colors."""
    sample = select_item(rng, samples)
    if not sample.exemplar_labels:
        return make_fruit_class(rng)
    boxes, is_drawn = sample.get_boxes(select_item(rng, sample.exemplar_labels))
    boxes = boxes[
        is_drawn & (boxes[:, :2] > 1).all(1) & (boxes[:, 2:] < np.subtract(sample.annotation.image_size, 1)).all(1)
    ]
    sides = compute_box_sides(boxes)
    largest = np.argsort(-sides * rng.uniform(0.75, 1, len(sides)))[:_VARIANT_COUNT]  # These are the least occluded.
    pixels = shift_hue(sample.read_pixels(), int(rng.integers(256)) * (rng.random() < 0.4))
    material, variants, stretches = Material.sample(rng), [], []
    for box in boxes[largest[sides[largest] > _MIN_CUTOUT_SIDE]]:
        if (cutout := cut_out_object(pixels, box)) is not None:
            colors, coverage = cutout
            variants.append((shade_sprite if material.ambient > 0.72 else add_shadow)(coverage, colors, material))
            stretches.append(math.sqrt((box[2] - box[0]) / (box[3] - box[1])))
    if len(variants) < 3:
        return make_fruit_class(rng)
    if rng.random() < 0.3:
        variants = recolor_sprites(variants, sample_color(rng))
    stretch = np.exp(rng.normal(0, 0.3) * (rng.random() < 0.3))
    is_round = all(abs(math.log(value)) < 0.15 for value in stretches)
    angle_spread = rng.choice([0.05, 0.4, np.pi, np.pi])
    return ObjectClass([variants], stretch * np.array(stretches), 0, angle_spread, _sample_size_spread(rng), is_round)


def _make_part(rng: Generator, radii: ArrayLike, center: FloatArray, angle: float) -> FloatArray:
    rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    return np.asarray(make_outline(int(rng.choice([4, 24, 24]))) * np.asarray(radii) @ rotation + center)


def _make_silhouette_sampler(rng: Generator) -> Callable[[], FloatArray]:
    """Return a function that draws the coverage of one member of a random family of shapes."""
    variation, kind = rng.uniform(0, 0.08), rng.choice(["ellipse", "polygon", "blob", "limbs", "ring"])
    orders: list[int] = rng.choice([1, 2, 3, 4, 5, 6, 8, 12], 3).tolist() if kind == "blob" else []
    harmonics = {order: complex(*rng.normal(0, 0.13, 2)) for order in orders}
    vertex_count = int(rng.choice([3, 4, 4, 4, 4, 6])) if kind == "polygon" else 64
    limb_count, body_size = (rng.integers(1, 8), rng.uniform(0.3, 0.8, 2)) if kind == "limbs" else (0, np.ones(2))
    limb_angles, limb_widths = rng.uniform(0, 2 * np.pi, limb_count), rng.uniform(0.04, 0.28, limb_count)
    hole_radius = rng.uniform(0.2, 0.7) * (kind == "ring" and rng.random() < 0.5)

    def sample_silhouette() -> FloatArray:
        deviations = {order: complex(*rng.normal(0, variation / 2, 2)) for order in (1, 2, 3)}
        combined = {order: harmonics.get(order, 0) + deviations.get(order, 0) for order in harmonics | deviations}
        polygons = [make_outline(vertex_count, combined) * body_size]
        for angle, width in zip(limb_angles + rng.normal(0, 4 * variation, limb_count), limb_widths, strict=True):
            polygons.append(_make_part(rng, (0.5, width), 0.55 * np.array([np.cos(angle), np.sin(angle)]), angle))
        coverage = fill_polygons(polygons)
        return coverage * (1 - fill_polygons([make_outline() * hole_radius])) if hole_radius else coverage

    return sample_silhouette


def make_generic_class(rng: Generator, samples: Sequence[Sample]) -> ObjectClass:
    """Return an arbitrary shape with a texture and parts, whose colors may differ between its members."""
    sample_silhouette, material = _make_silhouette_sampler(rng), Material.sample(rng, rng.choice([0.1, 0.3, 1, 1]))
    texture, tint_weight = sample_texture(rng, select_item(rng, samples)), rng.random() ** 0.6
    parts = [
        fill_polygons([_make_part(rng, rng.uniform(0.08, 0.9, 2), rng.normal(0, 0.35, 2), rng.choice([0, 0, 0.8]))])
        if rng.random() < 0.7
        else fill_polygons([make_outline() * rng.uniform(0.2, 0.85)])
        for _ in range(rng.choice([0, 0, 1, 1, 2, 3, 5]))
    ]
    colors = np.array([sample_color(rng) for _ in range(len(parts) + 1)])
    color_variation, variants = rng.choice([0.05, 0.1, 0.2, 0.9]), []
    for _ in range(_VARIANT_COUNT):
        varied = colors + color_variation * (np.array([sample_color(rng) for _ in colors]) - colors)
        albedo = np.roll(texture, rng.integers(12), rng.integers(2)) * (1 - tint_weight) + tint_weight * varied[0]
        for part, color in zip(parts, varied[1:], strict=True):
            albedo += 0.85 * np.roll(part, tuple(rng.integers(-3, 4, 2)), (0, 1))[..., None] * (color - albedo)
        albedo *= 1 + rng.uniform(0.02, 0.15) * generate_noise(rng, int(rng.integers(3, 20)))
        variants.append(shade_sprite(sample_silhouette(), albedo, material))
    stretch = np.exp(abs(rng.normal(0, 0.45))).clip(1, 2.8) if rng.random() < 0.75 else 1.0
    return ObjectClass(
        [variants],
        stretches=np.full(len(variants), stretch),
        angle=rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]),
        angle_spread=rng.choice([0.03, 0.3, np.pi, np.pi]),
        size_spread=0.8 * _sample_size_spread(rng),
        is_fruit=False,
    )
