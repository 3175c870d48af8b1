"""Count small, crowded, half-hidden objects in images from a few exemplar boxes."""

__version__ = "0.1.0"
