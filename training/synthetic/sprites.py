"""Procedural sprites: an outline, inflated into a surface, colored and lit."""

from __future__ import annotations

import colorsys
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from ...annotation.objects import FloatArray

SPRITE_SIZE = 96
SPRITE_RADIUS = 36
"""An outline of radius 1 spans this many pixels. The margin holds the shadow."""

type Sprite = FloatArray
"""(SPRITE_SIZE, SPRITE_SIZE, 4) float32: premultiplied RGB in 0..255, and alpha. The shadow's alpha is under 0.5."""


@dataclass(frozen=True)
class Material:
    light_direction: tuple[float, float] = (-0.4, -0.5)
    ambient: float = 0.45
    gloss: float = 0.3
    shininess: float = 20.0
    shadow: float = 0.35
    roundness: float = 1.0
    """1 inflates the outline like a ball; small values leave a flat top with a beveled edge."""

    @classmethod
    def sample(cls, rng: Generator, roundness: float = 1.0) -> Material:
        return cls(
            light_direction=(rng.normal(0, 0.5), rng.normal(-0.3, 0.5)),
            ambient=rng.uniform(0.3, 0.9),
            gloss=rng.uniform(0, 0.7) * (rng.random() < 0.65),
            shininess=np.exp(rng.uniform(1.5, 4.5)),
            shadow=rng.uniform(0, 0.48),
            roundness=roundness,
        )


def convert_hsv(hue: float, saturation: float, value: float) -> FloatArray:
    """Return RGB in 0..255. The hue is in turns."""
    return 255 * np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value), np.float32)


def generate_noise(rng: Generator, cell_count: int, size: tuple[int, int] = (SPRITE_SIZE, SPRITE_SIZE)) -> FloatArray:
    """Return smooth noise (height, width, 1) of about unit variance."""
    cells = rng.standard_normal((cell_count, cell_count), np.float32)
    return np.asarray(cv2.resize(cells, size, interpolation=cv2.INTER_CUBIC), np.float32)[..., None]


def make_outline(vertex_count: int = 48, harmonics: dict[int, complex] | None = None) -> FloatArray:
    """Return a polygon (N, 2) of radius at most 1: a regular one, modulated by Fourier `harmonics`."""
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False) + np.pi / 4
    radii = np.ones(vertex_count)
    for order, amplitude in (harmonics or {}).items():
        radii += (amplitude * np.exp(1j * order * angles)).real
    outline: FloatArray = np.stack([np.cos(angles), np.sin(angles)], 1) * radii.clip(0.15)[:, None]
    return np.asarray(outline / np.abs(outline).max())


def fill_polygons(polygons: list[FloatArray]) -> FloatArray:
    """Return the coverage (SPRITE_SIZE, SPRITE_SIZE) of the union of polygons in outline units."""
    mask = np.zeros((SPRITE_SIZE, SPRITE_SIZE), np.uint8)
    for polygon in polygons:
        vertices = (polygon * SPRITE_RADIUS + (SPRITE_SIZE - 1) / 2) * 16
        cv2.fillPoly(mask, [vertices.astype(np.int32)], (255,), cv2.LINE_AA, shift=4)
    return mask.astype(np.float32) / 255


def shade_sprite(coverage: FloatArray, albedo: FloatArray, material: Material) -> Sprite:
    """Light the surface above `coverage`, whose color is `albedo` (broadcast to (size, size, 3))."""
    distances = np.asarray(cv2.distanceTransform((coverage > 0.5).astype(np.uint8), cv2.DIST_L2, 5), np.float32)
    radius = max(float(distances.max()) * material.roundness, 1.0)
    height = np.sqrt(np.maximum(radius**2 - np.maximum(radius - distances, 0) ** 2, 0))
    slope_y, slope_x = np.gradient(np.asarray(cv2.GaussianBlur(height, (0, 0), 1.8), np.float32))
    normals = np.dstack([-slope_x, -slope_y, np.ones_like(height)]) / np.sqrt(1 + slope_x**2 + slope_y**2)[..., None]
    light = np.array([*material.light_direction, 1], np.float32)
    light /= np.linalg.norm(light)
    halfway = light + np.array([0, 0, 1], np.float32)
    diffuse = material.ambient + (1.1 - material.ambient) * (normals @ light).clip(0)
    specular = material.gloss * (normals @ (halfway / np.linalg.norm(halfway))).clip(0.3) ** material.shininess
    return add_shadow(coverage, albedo * diffuse[..., None] + 255 * specular[..., None], material)


def add_shadow(coverage: FloatArray, colors: FloatArray, material: Material) -> Sprite:
    shift = np.clip(np.array(material.light_direction[::-1]) * -5, -4, 4).astype(int)
    shadow = np.roll(np.asarray(cv2.blur(coverage, (13, 13)), np.float32), tuple(shift), (0, 1))
    alpha = coverage + (1 - coverage) * material.shadow * np.minimum(1.6 * shadow, 1)
    return np.dstack([colors.clip(0, 255) * coverage[..., None], alpha]).astype(np.float32)


def trim_sprite(sprite: Sprite, outline: FloatArray, rim_gain: float) -> Sprite:
    """Return the part of `sprite` inside `outline`, with its brightness multiplied by `rim_gain` at the edge."""
    coverage = fill_polygons([outline])
    rim = (2 - 2 * np.asarray(cv2.blur(coverage, (15, 15)), np.float32)).clip(0, 1)[..., None]
    trimmed = sprite * coverage[..., None]
    trimmed[..., :3] *= 1 + (rim_gain - 1) * rim
    return trimmed


def render_fruit(
    rng: Generator, color: FloatArray, material: Material, taper: float = 0.0, mottling: float = 0.05, calyx: float = 0
) -> Sprite:
    """Return a round fruit, or a pear-shaped one with `taper`. `calyx` is the radius of its dark spot."""
    harmonics = {2: complex(*rng.normal(0, 0.02, 2)), 3: taper * 1j + complex(*rng.normal(0, 0.01, 2))}
    blush = generate_noise(rng, 3) * rng.normal(0, mottling, 3).astype(np.float32)
    albedo = color * (1 + blush + mottling * (generate_noise(rng, 5) + 0.5 * generate_noise(rng, 24)))
    if calyx and rng.random() < 0.65:
        spot = fill_polygons([make_outline(20, {5: 0.25}) * calyx + rng.uniform(-0.55, 0.55, 2)])
        albedo *= 1 - rng.uniform(0.4, 0.8) * spot[..., None]
    return shade_sprite(fill_polygons([make_outline(harmonics=harmonics)]), albedo, material)


def render_leaf(rng: Generator, color: FloatArray, material: Material) -> Sprite:
    """Return a pointed leaf with veins, along the x axis."""
    x = np.linspace(-1, 1, 24)
    half_widths = (1 - x**2) ** rng.uniform(0.7, 1.1) * (1 - rng.uniform(0, 0.4) * x) * rng.uniform(0.35, 0.65)
    bend = rng.normal(0, 0.12) * (x**2 - 0.5)
    upper, lower = (np.c_[x, bend + sign * half_widths * rng.normal(1, 0.04, len(x))] for sign in (1, -1))
    grid_y, grid_x = (np.indices((SPRITE_SIZE, SPRITE_SIZE), np.float32) - SPRITE_SIZE / 2) / SPRITE_RADIUS
    across = grid_y - np.interp(grid_x[0], x, bend)
    veins = np.exp(-((across / 0.025) ** 2)) + 0.5 * np.cos((grid_x - np.abs(across)) * rng.uniform(7, 12)) ** 16
    tone = 1 + rng.uniform(0.05, 0.35) * veins + rng.normal(0, 0.12) * np.tanh(across * 20)
    albedo = color * (tone[..., None] + 0.1 * generate_noise(rng, 4) + 0.04 * generate_noise(rng, 30))
    return shade_sprite(fill_polygons([np.vstack([upper, lower[::-1]])]), albedo, material)
