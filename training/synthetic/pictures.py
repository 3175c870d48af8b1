"""Object classes from pictures with a transparent background, whose shapes and parts no procedure would invent."""

from __future__ import annotations

import math
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from ...annotation.errors import FileError
from ...annotation.objects import FloatArray
from ..augmentation import shift_hue
from .object_classes import VARIANT_COUNT, ObjectClass, sample_size_spread
from .sprites import SPRITE_RADIUS, SPRITE_SIZE, Material, add_shadow, generate_noise, shade_sprite


def list_pictures(directory: Path) -> list[Path]:
    """Return the PNG and WebP files under `directory`. An unreadable one is refused before training starts."""
    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in (".png", ".webp"))
    if not paths:
        raise FileError(directory, "it holds no PNG or WebP picture")
    for path in paths:
        _read_picture(path)
    return paths


def _read_picture(path: Path) -> tuple[FloatArray, float]:
    """Return the RGBA values of the opaque part, stretched to a sprite, and the root of its width over its height."""
    try:
        with Image.open(path) as file:
            picture = file.convert("RGBA")
    except OSError as error:
        raise FileError(path, f"cannot read the picture: {error}") from error
    picture = picture.crop(picture.getchannel("A").point(lambda alpha: alpha > 127).getbbox())
    margin = SPRITE_SIZE // 2 - SPRITE_RADIUS
    sprite = picture.resize((2 * SPRITE_RADIUS,) * 2).crop((-margin, -margin, *(SPRITE_SIZE - margin,) * 2))
    return np.asarray(sprite, np.float32), math.sqrt(picture.width / picture.height)


def make_picture_class(rng: Generator, path: Path, texture: FloatArray) -> ObjectClass:
    """Return deformed and tinted copies of the picture at `path`, which `texture` roughens."""
    picture, stretch = _read_picture(path)
    picture[..., :3] = shift_hue(picture[..., :3].astype(np.uint8), int(rng.integers(256)) * (rng.random() < 0.5))
    grays: FloatArray = picture[..., :3].mean(2, keepdims=True)
    picture[..., :3] += rng.uniform(0, 0.7) * (grays - picture[..., :3])
    material, roughness = Material.sample(rng, rng.choice([0.2, 1])), rng.uniform(0, 0.6)
    deformation, color_variation = rng.uniform(0.5, 4.5), rng.choice([0.03, 0.08, 0.3])
    grid: FloatArray = np.indices((SPRITE_SIZE, SPRITE_SIZE), np.float32).T
    relative_texture: FloatArray = texture / (texture.mean((0, 1)) + 1) - 1
    mirror_probability, variants = rng.choice([0, 0.5]), []
    for _ in range(VARIANT_COUNT):
        positions: FloatArray = grid + deformation * np.dstack([generate_noise(rng, 3), generate_noise(rng, 3)])
        variant = np.asarray(cv2.remap(picture, positions[..., 0], positions[..., 1], cv2.INTER_LINEAR), np.float32)
        variant = np.ascontiguousarray(variant[:, ::-1]) if rng.random() < mirror_probability else variant
        gains: FloatArray = 1 + roughness * np.rot90(relative_texture, int(rng.integers(4))).clip(-1, 1)
        tint: FloatArray = np.exp(rng.normal(-0.1, color_variation, 3))
        light_sprite = shade_sprite if material.ambient > 0.55 else add_shadow
        variants.append(light_sprite(variant[..., 3] / 255, variant[..., :3] * gains * tint, material))
    stretches: FloatArray = stretch * np.exp(rng.normal(rng.normal(0, 0.15), 0.04 * deformation, VARIANT_COUNT))
    angle_spread = rng.choice([0.03, 0.03, 0.3, np.pi])
    return ObjectClass([variants], stretches, 0, angle_spread, 0.8 * sample_size_spread(rng), is_fruit=False)
