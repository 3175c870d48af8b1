"""The generated berry bush that the window offers as a demo."""

from __future__ import annotations

import numpy as np

from ...annotation.images import Pixels
from ...annotation.objects import Objects
from .canvas import Canvas
from .layouts import sample_clusters
from .sprites import Material, convert_hsv, generate_noise, render_fruit, render_leaf

_SIZE = (1200, 800)
_BERRY_SIDE = 32.0
_BERRY_COLORS = {"ripe": (0.63, 0.55, 0.62), "unripe": (0.2, 0.45, 0.8)}


def generate_berry_bush(
    seed: int = 0, colors: dict[str, tuple[float, float, float]] = _BERRY_COLORS
) -> tuple[Pixels, Objects]:
    """Return an image and the box of each berry. The labels, keys of `colors` (HSV), differ only in color."""
    rng = np.random.default_rng(seed)
    canvas = Canvas(convert_hsv(0.3, 0.6, 0.2) * (1 + 0.3 * generate_noise(rng, 14, _SIZE)))
    leaf_material, berry_material = Material(ambient=0.7, gloss=0.08, roundness=0.5), Material(gloss=0.25)
    leaves = [render_leaf(rng, convert_hsv(rng.normal(0.28, 0.025), 0.62, 0.52), leaf_material) for _ in range(12)]
    berries = {
        label: [render_fruit(rng, convert_hsv(*color), berry_material, calyx=0.2) for _ in range(10)]
        for label, color in colors.items()
    }

    def draw_leaves(count: int, gain: float) -> None:
        for length in rng.uniform(70, 135, count):
            center, angle = rng.uniform(0, _SIZE), rng.uniform(0, 2 * np.pi)
            canvas.draw_sprite(leaves[rng.integers(12)], center, (length, length), angle, gain * rng.uniform(0.8, 1.2))

    draw_leaves(260, 0.55)
    for _ in range(16):
        canvas.draw_branch(rng, convert_hsv(0.07, 0.5, 0.42), rng.uniform(4, 10))
    draw_leaves(200, 0.85)
    for center, depth in zip(*sample_clusters(rng, _SIZE, _BERRY_SIDE, 20, 1.4, 0.95), strict=True):
        label, side = str(rng.choice(list(colors))), _BERRY_SIDE * rng.uniform(0.88, 1.12)
        canvas.draw_sprite(berries[label][rng.integers(10)], center, (side, side), 0, 1.05 - 0.25 * depth, label)
    draw_leaves(30, 1.1)
    return canvas.render_pixels(), canvas.collect_objects()
