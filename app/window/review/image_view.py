"""One image with its annotation, loaded in the background."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from ....annotation.cache import LruCache
from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.images import Pixels
from ....annotation.locks import ImageLock
from ....annotation.matching import estimate_object_side
from ....annotation.model import Annotation
from ....annotation.palette import get_label_hex_color
from ....annotation.signatures import get_file_signature
from ....inference.review.findings import Finding, Point
from ..canvas import BoxLayer, MarkerLayer, MarkerShape
from ..canvas.markers import Layer
from ..context import WindowContext
from ..editor.decorations import DecoratedCanvas
from ..editor.image_loader import open_image
from ..editor.scene import NEGATIVE_COLOR
from ..tasks import BackgroundTask
from ..theme import create_label
from ..widgets.controls import ElidedLabel, MessageLabel, add_shortcut, create_button
from ..widgets.layout import create_column, create_row

HIGHLIGHT_COLOR = "#ff3df0"
_FOCUS_SIDE_COUNT = 9
"""A view that jumps to a point spans this many object sides."""


class ImageView(QWidget):
    annotation_changed = Signal()
    """`annotation` was loaded, replaced or cleared."""

    def __init__(self, context: WindowContext, *, shows_objects: bool = True) -> None:
        super().__init__()
        self.record: ImageRecord | None = None
        self.annotation: Annotation | None = None
        """What is on screen; None while `record` is loading or if it is unreadable."""
        self.focus_point: Point | None = None
        self.canvas = DecoratedCanvas()
        self._context = context
        self._state = state = context.directory_state
        self._shows_objects = shows_objects
        self._are_markers_visible = True
        self._loader = BackgroundTask("review-image")
        self._pixel_cache = LruCache[object, Pixels](3)
        self._title = ElidedLabel("heading", Qt.TextElideMode.ElideMiddle)
        self.notice = MessageLabel()
        self._placeholder = create_label(role="muted", is_wrapped=True)
        self._placeholder.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._marker_button = create_button("Hide markers", self._toggle_markers, "T")
        self._edit_button = create_button("Edit", self._open_in_editor, "E")
        fit_button = create_button("Fit", self.canvas.fit_image, "F")
        header = create_row(self._title, self._marker_button, fit_button, self._edit_button, stretched=self._title)
        layout = create_column(header, self.notice, self.canvas, self._placeholder, stretched=self.canvas)
        layout.setStretchFactor(self._placeholder, 1)
        self.setLayout(layout)
        add_shortcut(self, ("+", "="), lambda: self.canvas.zoom_by(1.5))
        add_shortcut(self, ("-",), lambda: self.canvas.zoom_by(1 / 1.5))
        state.summaries_changed.connect(self._reload_annotation)
        state.project_changed.connect(lambda: self._reload_annotation([self.record]))
        state.annotation_replaced.connect(self._show_lock_holder)
        state.scan_finished.connect(self._show_lock_holder)
        state.replaced.connect(self._pixel_cache.clear)
        self.show_placeholder("")

    @property
    def object_side(self) -> float:
        return estimate_object_side(self.annotation.objects, self.annotation.image_size) if self.annotation else 24

    def get_displayed(self) -> dict[ImageRecord, Annotation]:
        """Return the `expected` argument of an edit that must apply only to what is on screen."""
        return {self.record: self.annotation} if self.record and self.annotation else {}

    def show_placeholder(self, text: str) -> None:
        self._loader.cancel()
        self.record = None
        self._title.setText("")
        self._show_failure(text)

    def show_image(
        self, record: ImageRecord, focus_point: Point | None = None, next_record: ImageRecord | None = None
    ) -> None:
        """Show `record`, zoomed in on `focus_point` if given, and decode `next_record` ahead."""
        self.focus_point = focus_point
        if record == self.record and self.annotation:
            self._apply_focus()
        else:
            self._loader.cancel()
            self.record, self.annotation = record, None
            self._loader.submit(lambda: self._load_image(record), self._display_image, self._show_failure)
            self._title.setText(self._state.get_name(record))
            self.annotation_changed.emit()
        if next_record:
            self._loader.submit(lambda: self._load_image(next_record), on_error=lambda _: None)

    def highlight_point(self, point: Point | None) -> None:
        self.canvas.set_layers({"point": self._create_rings([point] if point else [])}, level=3)

    def show_findings(self, selected: Sequence[Finding], others: Sequence[Finding] = ()) -> None:
        """Ring the positions of the `selected` findings, and those of the `others` faintly."""
        unmarked = [center for item in selected if item.unmarked for center in item.unmarked.centers.tolist()]
        targets = np.reshape([*unmarked, *(item.destination for item in selected if item.destination)], (-1, 2))
        layers = {
            "other findings": self._create_rings([item.point for item in others if item.point], opacity=0.7),
            "findings": self._create_rings([item.point for item in selected if item.point]),
            "targets": MarkerLayer(targets, HIGHLIGHT_COLOR, self.object_side, MarkerShape.PLUS),
        }
        self.canvas.set_layers(layers, level=2)

    def _create_rings(self, points: Sequence[Point], opacity: float = 1) -> MarkerLayer:
        return MarkerLayer(np.reshape(points, (-1, 2)), HIGHLIGHT_COLOR, self.object_side, padding=16, opacity=opacity)

    def _load_image(self, record: ImageRecord) -> tuple[Pixels, tuple[int, int]]:
        """Return the pixels, which are reduced for an orthomosaic, and the image's size."""
        annotation = record.read_annotation()
        key = record, get_file_signature(record.image_path)
        return self._pixel_cache.get_or_compute(key, lambda: open_image(record, annotation)[1]), annotation.image_size

    def _display_image(self, image: tuple[Pixels, tuple[int, int]]) -> None:
        self._placeholder.hide()
        self.canvas.show()
        self.canvas.set_image(*image)
        self._read_annotation()
        self._apply_focus()

    def _reload_annotation(self, records: Sequence[ImageRecord | None]) -> None:
        if self.annotation and self.record in records:
            self._read_annotation()

    def _read_annotation(self) -> None:
        assert self.record and self._state.index
        try:
            self.annotation = annotation = self._state.index.read_annotation(self.record)
        except FileError as error:
            self._show_failure(str(error))
            return
        self._show_lock_holder()
        self._edit_button.setEnabled(self.record in self._state.summaries)
        self.canvas.annotation = annotation
        self.canvas.update()
        if self._shows_objects:
            self._update_layers(annotation)
        self.annotation_changed.emit()

    def _show_lock_holder(self) -> None:
        holder_name = ImageLock(self.record).get_holder_name() if self.record and self.annotation else None
        self.notice.show_text("" if holder_name is None else f"Read-only: {holder_name} has this image open.")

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
        margin, widget_size = self.object_side, (self.canvas.width(), self.canvas.height())
        starts, stops = [], []
        for center, widget_length, image_length in zip(
            self.focus_point, widget_size, self.canvas.image_size, strict=True
        ):
            # The view stays on the image, except for a margin that keeps a point on the border visible.
            low, high = min(center - margin, 0), max(center + margin, image_length)
            span = min(widget_length / min(widget_size) * margin * _FOCUS_SIDE_COUNT, high - low)
            starts.append(min(max(center - span / 2, low), high - span))
            stops.append(starts[-1] + span)
        self.canvas.fit_box((starts[0], starts[1], stops[0], stops[1]))

    def _update_layers(self, annotation: Annotation) -> None:
        objects, labels = annotation.objects, self._state.labels.extend(annotation.objects.label_names)
        layers: dict[str, Layer] = {}
        for label in objects.label_names:
            rows, color = objects[objects.labels == label], get_label_hex_color(labels.index(label))
            layers[f"points {label}"] = MarkerLayer(
                rows.centers[~rows.is_box], color, annotation.get_object_side(label)
            )
            layers[f"boxes {label}"] = BoxLayer(rows.boxes[rows.is_box], color)
        unsure_points = objects.centers[objects.is_unsure]
        layers["unsure"] = MarkerLayer(unsure_points, NEGATIVE_COLOR, self.object_side, MarkerShape.TRIANGLE, 6)
        self.canvas.set_layers(layers)

    def _toggle_markers(self) -> None:
        self._are_markers_visible = not self._are_markers_visible
        self.canvas.set_layers_visible(self._are_markers_visible)
        self._marker_button.set_title("Hide markers" if self._are_markers_visible else "Show markers")

    def _open_in_editor(self) -> None:
        if self.record:
            self._context.editor_requested.emit(self.record, self.focus_point)
