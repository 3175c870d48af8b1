"""A pannable, zoomable image with marker layers and overlays."""

from .image_canvas import ImageCanvas
from .markers import BoxLayer, MarkerLayer, MarkerShape

__all__ = ["BoxLayer", "ImageCanvas", "MarkerLayer", "MarkerShape"]
