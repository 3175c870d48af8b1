"""The colors of labels, shared by the window, marked images and reports."""

from __future__ import annotations

type Color = tuple[int, int, int]
"""Red, green and blue, 0 to 255."""

# Okabe and Ito's color-blind-safe palette plus white, ordered by contrast against foliage when outlined in black.
LABEL_COLORS: tuple[Color, ...] = (
    (240, 228, 66),
    (86, 180, 233),
    (213, 94, 0),
    (255, 255, 255),
    (204, 121, 167),
    (0, 114, 178),
    (230, 159, 0),
    (0, 158, 115),
)


def get_label_color(label_index: int) -> Color:
    return LABEL_COLORS[label_index % len(LABEL_COLORS)]


def get_label_hex_color(label_index: int) -> str:
    return format_hex_color(get_label_color(label_index))


def format_hex_color(color: Color) -> str:
    return "#{:02x}{:02x}{:02x}".format(*color)
