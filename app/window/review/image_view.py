"""One image with its annotation, loaded in the background."""

from collections.abc import Mapping
from functools import lru_cache
from typing import override

import numpy as np
from PySide6.QtCore import QRect, Qt, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QSizePolicy, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.images import Pixels
from ....annotation.locks import ImageLock
from ....annotation.matching import estimate_object_side
from ....annotation.model import Annotation
from ....inference.review.object_edits import Point, estimate_label_sides
from ..background import BackgroundExecutor
from ..canvas import BoxLayer, ImageCanvas, MarkerLayer, MarkerShape
from ..canvas.markers import Layer
from ..editor.decorations import paint_comments, paint_regions
from ..editor.scene import NEGATIVE_COLOR
from ..theme import create_label, get_label_hex_color
from .state import ReviewState
from .widgets import KeyButton, add_shortcut, create_column, create_row

HIGHLIGHT_COLOR = "#ff3df0"
_FOCUS_SIDE_COUNT = 9
"""A view that jumps to a point spans this many object sides."""


class _DecoratedCanvas(ImageCanvas):
    annotation: Annotation | None = None

    @override
    def paint_foreground(self, painter: QPainter, clip: QRect) -> None:
        if self.annotation:
            if self.annotation.regions:
                paint_regions(painter, self.viewport, self.annotation, with_handles=False)
            paint_comments(painter, self.viewport, self.annotation.comments)


class ImageView(QWidget):
    annotation_changed = Signal()
    """`annotation` was loaded, replaced or cleared."""

    def __init__(self, state: ReviewState, *, shows_objects: bool = True) -> None:
        super().__init__()
        self.record: ImageRecord | None = None
        self.annotation: Annotation | None = None
        """What is on screen; None while `record` is loading or if it is unreadable."""
        self.focus_point: Point | None = None
        self.canvas = _DecoratedCanvas()
        self._state, self._shows_objects = state, shows_objects
        self._highlights: Mapping[str, Layer] = {}
        self._are_markers_visible = True
        self._loader = BackgroundExecutor("review-image")
        self._read_pixels = lru_cache(maxsize=3)(self._decode_image)
        self._title = create_label(role="heading")
        self._title.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.notice = create_label(role="warning", is_wrapped=True)
        self.notice.hide()
        self._placeholder = create_label(role="muted", is_wrapped=True)
        self._placeholder.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._marker_button = KeyButton("Hide markers", self._toggle_markers, "T")
        self._edit_button = KeyButton("Edit", self._open_in_editor, "E")
        fit_button = KeyButton("Fit", self.canvas.fit_image, "F")
        header = create_row(self._title, self._marker_button, fit_button, self._edit_button, stretched=self._title)
        layout = create_column(header, self.notice, self.canvas, self._placeholder, stretched=self.canvas)
        layout.setStretchFactor(self._placeholder, 1)
        self.setLayout(layout)
        add_shortcut(self, ("+", "="), lambda: self.canvas.zoom_by(1.5))
        add_shortcut(self, ("-",), lambda: self.canvas.zoom_by(1 / 1.5))
        state.summaries_changed.connect(self._reload_annotation)
        state.scan_finished.connect(self._show_lock_holder)
        state.cleared.connect(self._read_pixels.cache_clear)
        self.show_placeholder("")

    @property
    def object_side(self) -> float:
        return estimate_object_side(self.annotation.objects, self.annotation.image_size) if self.annotation else 24

    def show_placeholder(self, text: str) -> None:
        self._loader.cancel_all()
        self.record = None
        self._title.clear()
        self._show_failure(text)

    def show_image(
        self, record: ImageRecord, focus_point: Point | None = None, next_record: ImageRecord | None = None
    ) -> None:
        """Show `record`, zoomed in on `focus_point` if given, and decode `next_record` ahead."""
        self.focus_point = focus_point
        if record == self.record and self.annotation:
            self._apply_focus()
        else:
            self._loader.cancel_all()
            self.record, self.annotation = record, None
            self._loader.submit(lambda: self._load_image(record), self._display_image, self._show_failure)
            self._title.setText(self._state.project.get_image_name(record))
            self.annotation_changed.emit()
        if next_record:
            self._loader.submit(lambda: self._load_image(next_record), on_error=lambda _: None)

    def set_highlights(self, layers: Mapping[str, Layer]) -> None:
        """Set the layers that are painted over the annotation."""
        self._highlights = layers
        if self.annotation:
            self._update_layers(self.annotation)

    def create_ring(self, point: Point, color: str = HIGHLIGHT_COLOR) -> MarkerLayer:
        return MarkerLayer(np.array([point]), color, self.object_side, padding=16)

    def shut_down(self) -> None:
        self._loader.shut_down()

    @staticmethod
    def _decode_image(record: ImageRecord, image_size: tuple[int, int]) -> Pixels:
        """`image_size` is part of the cache key, so that a replaced image does not keep its old pixels."""
        return record.read_pixels(record.read_annotation())

    def _load_image(self, record: ImageRecord) -> Pixels:
        return self._read_pixels(record, record.read_annotation().image_size)

    def _display_image(self, pixels: Pixels) -> None:
        self._placeholder.hide()
        self.canvas.show()
        self.canvas.set_image(pixels)
        self._read_annotation()
        self._apply_focus()

    def _reload_annotation(self, records: list[ImageRecord]) -> None:
        if self.annotation and self.record in records:
            self._read_annotation()

    def _read_annotation(self) -> None:
        assert self.record
        try:
            self.annotation = annotation = self.record.read_annotation()
        except FileError as error:
            self._show_failure(str(error))
            return
        self._show_lock_holder()
        self._edit_button.setEnabled(self.record in self._state.summaries)
        self.canvas.annotation = annotation
        self.canvas.update()
        self._update_layers(annotation)
        self.annotation_changed.emit()

    def _show_lock_holder(self) -> None:
        holder_name = ImageLock(self.record).get_holder_name() if self.record and self.annotation else None
        self.notice.setText(f"Read-only: {holder_name} has this image open.")
        self.notice.setVisible(holder_name is not None)

    def _show_failure(self, text: str) -> None:
        self.annotation = None
        self._placeholder.setText(text)
        self._placeholder.show()
        self.canvas.hide()
        self.notice.hide()
        self._edit_button.setEnabled(False)
        self.annotation_changed.emit()

    def _apply_focus(self) -> None:
        if self.focus_point is None:
            self.canvas.fit_image()
            return
        widget_size, margin = np.array(self.canvas.size().toTuple()), self.object_side
        span = widget_size / widget_size.min() * self.object_side * _FOCUS_SIDE_COUNT
        # The view stays on the image, except for a margin that keeps a point on the border visible.
        low = np.minimum(np.subtract(self.focus_point, margin), 0)
        high = np.maximum(np.add(self.focus_point, margin), self.canvas.image_size)
        span = np.minimum(span, high - low)
        start = np.clip(self.focus_point - span / 2, low, high - span)
        self.canvas.fit_box(tuple(np.concatenate([start, start + span]).tolist()))

    def _get_label_color(self, label: str) -> str:
        labels = dict.fromkeys(
            (*self._state.project.labels, *(self.annotation.counts if self.annotation else ()), label)
        )
        return get_label_hex_color(list(labels).index(label))

    def _update_layers(self, annotation: Annotation) -> None:
        layers: dict[str, Layer] = {}
        objects, side = annotation.objects, self.object_side
        if self._shows_objects:
            for label, label_side in estimate_label_sides(annotation).items():
                rows, color = objects[objects.labels == label], self._get_label_color(label)
                layers[f"points {label}"] = MarkerLayer(rows.centers[~rows.is_box], color, label_side)
                layers[f"boxes {label}"] = BoxLayer(rows.boxes[rows.is_box], color)
            layers["unsure"] = MarkerLayer(
                objects.centers[objects.is_unsure], NEGATIVE_COLOR, side, MarkerShape.TRIANGLE, 6
            )
        self.canvas.set_layers(layers | dict(self._highlights))

    def _toggle_markers(self) -> None:
        self._are_markers_visible = not self._are_markers_visible
        self.canvas.set_layers_visible(self._are_markers_visible)
        self._marker_button.set_title("Hide markers" if self._are_markers_visible else "Show markers")

    def _open_in_editor(self) -> None:
        if self.record:
            self._state.context.open_in_editor(self.record, self.focus_point)
