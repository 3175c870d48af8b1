"""Images with a hollow marker on every counted object, and a legend with the counts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from ..annotation.images import Pixels
from ..annotation.objects import FloatArray
from ..annotation.palette import get_label_color

# Labels differ in marker shape too (circle, diamond, triangle, pentagon), which survives printing in gray.
_MARKER_VERTEX_COUNTS = (24, 4, 3, 5)
_FRACTIONAL_BITS = 4
_MAX_LEGEND_LABEL_LENGTH = 40


def draw_marked_image(
    pixels: Pixels,
    points_by_label: Mapping[str, FloatArray],
    object_sides: Mapping[str, float],
    *,
    caption: str = "",
    has_legend: bool = True,
    label_order: Sequence[str] = (),
) -> Pixels:
    """Return a copy of `pixels` with markers at the (N, 2) points and, at the top left, the counts and `caption`.

    Points and `object_sides` are in pixels of `pixels`. A label's style follows its index in `label_order`, which
    keeps styles the same across images, or else in `points_by_label`.
    """
    marked = np.array(pixels, order="C")
    longest_side = max(pixels.shape[:2])
    labels = list(dict.fromkeys([*label_order, *points_by_label]))
    legend_rows: list[tuple[str, int | None]] = []
    for label, points in points_by_label.items():
        radius = max(0.45 * object_sides.get(label, longest_side / 50), 2.0)
        _draw_markers(marked, np.asarray(points).reshape(-1, 2), radius, labels.index(label))
        legend_rows.append((f"{label[:_MAX_LEGEND_LABEL_LENGTH]}: {len(points):,}", labels.index(label)))
    if caption:
        legend_rows.append((caption, None))
    if has_legend and legend_rows:
        _draw_legend(marked, legend_rows, font_size=max(longest_side // 55, 11))
    return marked


def _draw_markers(pixels: Pixels, points: FloatArray, radius: float, label_index: int) -> None:
    angles = np.linspace(0, 2 * np.pi, _MARKER_VERTEX_COUNTS[label_index % len(_MARKER_VERTEX_COUNTS)], endpoint=False)
    directions = np.column_stack([np.sin(angles), -np.cos(angles)])
    thickness = max(round(min(radius / 6, max(pixels.shape) / 300)), 1)
    # The black outline is outside the marker, where it hides nothing of the object. It would drown a tiny marker.
    rings = [(radius + thickness, (0, 0, 0))] * (radius >= 4)
    # An antialiased line of one pixel needs two passes to reach its color.
    rings += [(radius, get_label_color(label_index))] * (2 if thickness == 1 else 1)
    for ring_radius, color in rings:
        vertices = points[:, None] - 0.5 + ring_radius * directions  # OpenCV's integer coordinates are pixel centers.
        polygons = list(np.round(vertices * 2**_FRACTIONAL_BITS).astype(np.int32))
        cv2.polylines(pixels, polygons, True, color, thickness, cv2.LINE_AA, _FRACTIONAL_BITS)


def _draw_legend(pixels: Pixels, rows: Sequence[tuple[str, int | None]], font_size: int) -> None:
    """Each row is a text and the label index of its marker, if it has one."""
    # OpenCV's text renderer needs valid UTF-8 and breaks lines at control characters.
    texts = ["".join(character if character.isprintable() else "?" for character in text) for text, _ in rows]
    font = cv2.FontFace("sans")
    row_height, margin = round(1.4 * font_size), font_size // 2
    width = max(cv2.getTextSize((0, 0), text, (0, 0), font, font_size)[2] for text in texts)
    pixels[: len(rows) * row_height + margin, : width + row_height + 2 * margin] //= 4
    for row_index, (text, (_, label_index)) in enumerate(zip(texts, rows, strict=True)):
        left, center_y = margin, margin / 2 + (row_index + 0.5) * row_height
        if label_index is not None:
            _draw_markers(pixels, np.array([[margin + font_size / 2, center_y]]), 0.45 * font_size, label_index)
            left += row_height
        cv2.putText(pixels, text, (left, round(center_y + 0.35 * font_size)), (255, 255, 255), font, font_size)
