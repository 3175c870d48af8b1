"""A pannable, zoomable image with marker layers and overlays."""

from maskcount.app.window.canvas.image_canvas import ImageCanvas
from maskcount.app.window.canvas.markers import BoxLayer, MarkerLayer, MarkerShape

__all__ = ["BoxLayer", "ImageCanvas", "MarkerLayer", "MarkerShape"]
