"""Moved to `app.marking`."""

from ..marking import draw_marked_image as draw_marked_image
