"""Random classes of generated objects. They teach the model to follow the exemplars instead of a few real classes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from ...annotation.objects import FloatArray, compute_box_centers, compute_box_sides
from ..augmentation import select_item, shift_hue
from ..samples import Sample
from .sprites import (
    SPRITE_RADIUS,
    SPRITE_SIZE,
    Material,
    Sprite,
    add_shadow,
    convert_hsv,
    fill_polygons,
    generate_noise,
    make_outline,
    render_fruit,
    shade_sprite,
)

_VARIANT_COUNT = 8


@dataclass(frozen=True)
class ObjectClass:
    variants: list[Sprite]
    stretch: float
    """The square root of the ratio of length to width."""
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


def sample_color(rng: Generator) -> FloatArray:
    return convert_hsv(rng.random(), rng.random() * (rng.random() < 0.8), rng.uniform(0.05, 1) ** 0.6)


def _sample_fruit_color(rng: Generator) -> FloatArray:
    green, warm = (rng.normal(0.21, 0.04), rng.uniform(0.3, 0.85)), (rng.normal(0.04, 0.06), rng.uniform(0.4, 0.95))
    blue = rng.normal(0.68, 0.08), rng.uniform(0.15, 0.6)
    kind = rng.choice(3, p=[0.45, 0.33, 0.22])
    return convert_hsv(*(green, warm, blue)[kind], rng.uniform(0.2, 0.6) if kind == 2 else rng.uniform(0.4, 1))


def make_fruit_class(rng: Generator) -> ObjectClass:
    """Return fruit of one color, or of two stages of ripeness that all count."""
    material, first_color = Material.sample(rng), _sample_fruit_color(rng)
    second_color = _sample_fruit_color(rng) if rng.random() < 0.4 else first_color * rng.uniform(0.8, 1.2, 3)
    taper, calyx = rng.uniform(0, 0.12) * (rng.random() < 0.3), rng.uniform(0.05, 0.25) * (rng.random() < 0.5)
    mottling = rng.uniform(0.02, 0.14)
    variants = [
        render_fruit(rng, first_color + weight * (second_color - first_color), material, taper, mottling, calyx)
        for weight in rng.beta(0.4, 0.7, _VARIANT_COUNT)
    ]
    stretch = 1 + abs(rng.normal(0, 0.12)) + taper
    return ObjectClass(variants, stretch, rng.normal(0, 0.8), rng.uniform(0.1, 0.8), rng.uniform(0.05, 0.42), True)


def make_cutout_class(rng: Generator, samples: Sequence[Sample]) -> ObjectClass:
    """Return real objects of one image, cut out as ellipses."""
    for _ in range(20):
        sample = select_item(rng, samples)
        objects = sample.annotation.counted_objects
        boxes = objects.boxes[objects.labels == rng.choice(objects.labels)] if len(objects) else objects.boxes
        sizes = boxes[:, 2:] - boxes[:, :2]
        boxes = boxes[(sizes.min(axis=1) > 0.85 * sizes.max(axis=1)) & (compute_box_sides(boxes) > 26)]
        if len(boxes) >= 3:
            break
    else:
        return make_fruit_class(rng)
    pixels = shift_hue(sample.read_pixels(), int(rng.integers(256)) * (rng.random() < 0.5))
    boxes = boxes[np.argsort(-compute_box_sides(boxes))[:_VARIANT_COUNT]]  # The largest are the least occluded.
    material, coverage, variants = Material.sample(rng), fill_polygons([make_outline()]), []
    for center, side in zip(compute_box_centers(boxes), compute_box_sides(boxes), strict=True):
        patch = cv2.getRectSubPix(pixels, (int(0.82 * side * SPRITE_SIZE / 2 / SPRITE_RADIUS),) * 2, center.tolist())
        colors = np.asarray(cv2.resize(patch, (SPRITE_SIZE, SPRITE_SIZE), interpolation=cv2.INTER_CUBIC), np.float32)
        is_lit = material.ambient > 0.55
        variants.append((shade_sprite if is_lit else add_shadow)(coverage, colors, material))
    return ObjectClass(variants, 1 + abs(rng.normal(0, 0.1)), 0, np.pi, rng.uniform(0.05, 0.42), True)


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
    return ObjectClass(
        variants,
        stretch=float(np.exp(abs(rng.normal(0, 0.45))).clip(1, 2.8)) if rng.random() < 0.75 else 1.0,
        angle=rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]),
        angle_spread=rng.choice([0.03, 0.3, np.pi, np.pi]),
        size_spread=rng.uniform(0.02, 0.28),
        is_fruit=False,
    )
