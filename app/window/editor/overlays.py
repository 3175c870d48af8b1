"""The density, background and uncertainty overlays and the prediction intervals, computed in the background."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QColor

from ....annotation.model import Annotation
from ....annotation.objects import FloatArray
from ....annotation.proposal import Proposal
from ....inference.uncertainty import compute_uncertainty_map, estimate_count
from ..tasks import BackgroundTask, WindowTimer
from .decorations import Legend
from .editor_canvas import EditorCanvas
from .session import EditorSession

_LEGEND_TEXTS = {
    "background": ("Background mask", "object", "background"),
    "density": ("Density of counted objects", "none", "densest"),
    "uncertainty": ("Expected errors", "none", "most"),
}
_MAX_MAP_SIDE = 768

type Colors = NDArray[np.uint8]
"""(height, width, 4) RGBA."""


def compute_point_density(points: FloatArray, image_size: tuple[int, int], object_side: float) -> FloatArray:
    """Return a reduced (height, width) map of the (N, 2) `points` in which an isolated point peaks at 1."""
    scale = min(1.0, _MAX_MAP_SIDE / max(image_size), 10 / object_side)
    width, height = (max(1, round(length * scale)) for length in image_size)
    columns, rows = (points / image_size * (width, height)).astype(int).clip(0, (width - 1, height - 1)).T
    histogram = np.bincount(rows * width + columns, minlength=width * height).reshape(height, width)
    sigma = max(0.35 * object_side * scale, 0.7)
    blurred = cv2.GaussianBlur(histogram.astype(np.float32), (0, 0), sigma, borderType=cv2.BORDER_REFLECT)
    return np.asarray(blurred * (2 * math.pi * sigma**2), np.float32)


def _colorize(values: FloatArray, color_map: int) -> Colors:
    """Map `values` in [0, 1] to colors that fade out toward 0."""
    levels = (values.clip(0, 1) * 255).astype(np.uint8)
    colors = np.asarray(cv2.cvtColor(cv2.applyColorMap(levels, color_map), cv2.COLOR_BGR2RGBA), np.uint8)
    colors[..., 3] = (values * 3).clip(0, 1) * 255
    return colors


def _colorize_overlay(name: str, values: FloatArray) -> Colors:
    if name != "background":
        return _colorize(values, cv2.COLORMAP_INFERNO if name == "density" else cv2.COLORMAP_COOL)
    colors = np.full((*values.shape, 4), (8, 10, 40, 0), np.uint8)
    colors[..., 3] = values.clip(0, 1) * 255
    return colors


def _create_legend(name: str) -> Legend:
    colors = _colorize_overlay(name, np.linspace(0, 1, 16)[None])[0].tolist()
    return Legend(*_LEGEND_TEXTS[name], tuple(QColor(*color) for color in colors))


@dataclass(frozen=True)
class _Result:
    overlays: dict[str, Colors]
    margins: dict[str, tuple[int, int]]


def _compute_result(
    annotation: Annotation, proposal: Proposal | None, points: FloatArray, object_side: float, names: set[str]
) -> _Result:
    maps: dict[str, FloatArray] = {}
    if "density" in names and len(points):
        density = compute_point_density(points, annotation.image_size, object_side)
        maps["density"] = density / max(float(density.max()), 1.2)
    if "background" in names and proposal is not None and proposal.background_mask is not None:
        maps["background"] = proposal.background_mask
    if "uncertainty" in names and proposal is not None:
        uncertainty = compute_uncertainty_map(annotation, proposal)
        maps["uncertainty"] = uncertainty / max(float(uncertainty.max()), 1e-9)
    result = _Result({name: _colorize_overlay(name, values) for name, values in maps.items()}, {})
    if proposal is None:
        return result
    for label in proposal.labels if proposal.progress >= 1 else ():
        estimate = estimate_count(annotation, proposal, label)
        result.margins[label] = round(estimate.count - estimate.low), round(estimate.high - estimate.count)
    return result


class OverlayController(QObject):
    margins_changed = Signal()

    def __init__(self, session: EditorSession, canvas: EditorCanvas) -> None:
        super().__init__()
        self._session = session
        self._canvas = canvas
        self.margins: dict[str, tuple[int, int]] = {}
        """Label -> how far its 90% prediction interval reaches below and above the count."""
        self._opacities: dict[str, float] = {}
        self._overlays: dict[str, Colors] = {}
        self._task = BackgroundTask("overlays")
        self._timer = WindowTimer(self, 80, self._start_update)
        session.changed.connect(self._timer.schedule)
        session.image_opened.connect(self._clear)

    def format_interval(self, label: str, count: int) -> str:
        """Return the 90% prediction interval around `count` in parentheses, or "" if there is none."""
        below, above = self.margins.get(label, (0, 0))
        return f"({max(count - below, 0):,}–{count + above:,})" if below or above else ""

    def set_opacity(self, name: str, opacity: float) -> None:
        """Show the overlay `name` of _LEGEND_TEXTS; an `opacity` of 0 hides it."""
        self._opacities[name] = opacity
        self._show_overlays()
        if opacity and name not in self._overlays:
            self._timer.schedule()

    def _clear(self) -> None:
        self._task.cancel()
        self._show_result(_Result({}, {}))

    def _start_update(self) -> None:
        session = self._session
        if self._task.is_running:
            self._timer.start()
        elif session.record is not None:
            annotation, proposal, side = session.annotation, session.proposal, session.get_object_side()
            points = np.concatenate([annotation.objects.centers[annotation.is_counted], session.proposed.centers])
            names = {name for name, opacity in self._opacities.items() if opacity}
            self._task.submit(lambda: _compute_result(annotation, proposal, points, side, names), self._show_result)

    def _show_result(self, result: _Result) -> None:
        self._overlays, self.margins = result.overlays, result.margins
        self._show_overlays()
        self.margins_changed.emit()

    def _show_overlays(self) -> None:
        names = [name for name in _LEGEND_TEXTS if self._opacities.get(name) and name in self._overlays]
        for name in _LEGEND_TEXTS:
            self._canvas.set_overlay(
                name, self._overlays[name] if name in names else None, self._opacities.get(name, 0)
            )
        self._canvas.set_legends([_create_legend(name) for name in names])
