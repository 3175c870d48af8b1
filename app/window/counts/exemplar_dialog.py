"""The dialog in which exemplar boxes are drawn. No annotation file is written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PySide6.QtWidgets import QLineEdit, QWidget

from ....annotation.errors import ExemplarError
from ....annotation.exemplars import Exemplar, crop_boxes
from ....annotation.images import Pixels
from ....annotation.labels import LabelSet, normalize_label
from ....annotation.limits import MAX_EXEMPLARS_PER_LABEL
from ....annotation.objects import Box, Objects
from ....annotation.palette import get_label_hex_color
from ....annotation.proposal import EXEMPLAR_COUNT
from ....inference.survey.model import ImageEntry
from ...reports.marked_images import read_entry_pixels
from ..canvas.image_canvas import ImageCanvas
from ..canvas.markers import BoxLayer
from ..tasks import BackgroundTask
from ..theme import create_label
from ..widgets.controls import create_button
from ..widgets.dialogs import Dialog, get_large_size
from ..widgets.layout import create_row


@dataclass(frozen=True)
class _DrawnBox:
    image_index: int
    label_index: int
    box: Box
    exemplar: Exemplar


class ExemplarDialog(Dialog):
    def __init__(self, entries: Sequence[ImageEntry], label: str, parent: QWidget) -> None:
        """`label` is the suggested name of the first kind of object."""
        super().__init__(parent, "Show what to count", get_large_size(parent))
        self._entries, self._image_index = entries, 0
        self._pixels: Pixels | None = None
        self._boxes: list[_DrawnBox] = []
        self._completed_labels: list[str] = []
        self._task = BackgroundTask("exemplar-dialog")
        self.finished.connect(self._task.shut_down)

        self.name_edit = QLineEdit(label, placeholderText="for example: apple", maxLength=60)
        self.name_edit.setMaximumWidth(220)
        self.name_edit.setAccessibleName("What are you counting?")
        self.name_edit.textChanged.connect(self._update_controls)
        self.instruction_label = create_label(role="heading", is_wrapped=True)
        self.canvas = ImageCanvas()
        self.canvas.is_box_drag_enabled = True
        self.canvas.box_dragged.connect(self.add_box)
        self._name_label = create_label(role="muted")
        self._undo_button = create_button("Undo", self.undo_box, "Ctrl+Z")
        self.add_label_button = create_button("Add another kind of object", self._start_next_label)
        self.count_button = create_button("Count", self.accept, is_primary=True)

        top_row = create_row(
            create_label("What are you counting?"),
            self.name_edit,
            self.add_label_button,
            None,
            create_button("Previous image", lambda: self._show_image(self._image_index - 1)),
            create_button("Next image", lambda: self._show_image(self._image_index + 1)),
        )
        cancel_button = create_button("Cancel", self.reject)
        bottom_row = create_row(self._name_label, None, self._undo_button, cancel_button, self.count_button)
        self.set_rows(top_row, self.instruction_label, self.canvas, bottom_row, stretched=self.canvas)
        self._show_image(0)

    def get_exemplars(self) -> list[Exemplar]:
        labels = [*self._completed_labels, normalize_label(self.name_edit.text())]
        return [replace(drawn.exemplar, label=labels[drawn.label_index]) for drawn in self._boxes]

    def add_box(self, box: Box) -> None:
        if self._pixels is None or self._count_current_boxes() >= MAX_EXEMPLARS_PER_LABEL:
            return
        try:
            [exemplar] = crop_boxes(self._pixels, Objects.from_boxes([box], ""))
        except ExemplarError:
            self.instruction_label.setText("That box is too small or too thin. Zoom in and draw it again.")
            return
        self._boxes.append(_DrawnBox(self._image_index, len(self._completed_labels), box, exemplar))
        self._update_controls()

    def undo_box(self) -> None:
        if self._completed_labels and not self._count_current_boxes():
            self.name_edit.setText(self._completed_labels.pop())
        elif self._boxes:
            self._boxes.pop()
        self._update_controls()

    def _count_current_boxes(self) -> int:
        return sum(drawn.label_index == len(self._completed_labels) for drawn in self._boxes)

    def _start_next_label(self) -> None:
        self._completed_labels.append(normalize_label(self.name_edit.text()))
        self.name_edit.clear()
        self.name_edit.setFocus()

    def _show_image(self, index: int) -> None:
        self._image_index = index % len(self._entries)
        entry = self._entries[self._image_index]
        self._name_label.setText(f"{entry.name}  ·  Scroll to zoom, drag with the right button to move.")
        self._set_pixels(None)
        self._task.cancel()
        self._task.submit(lambda: read_entry_pixels(entry), self._set_pixels, self.instruction_label.setText)

    def _set_pixels(self, pixels: Pixels | None) -> None:
        self._pixels = pixels
        self.canvas.set_image(pixels)
        self._update_controls()

    def _update_controls(self) -> None:
        box_count, name = self._count_current_boxes(), normalize_label(self.name_edit.text())
        is_label_complete = box_count >= EXEMPLAR_COUNT and bool(name) and name not in LabelSet(self._completed_labels)
        if box_count < EXEMPLAR_COUNT:
            instruction = (
                f"Drag a tight box around a typical {name or 'object'}: box {box_count + 1} of {EXEMPLAR_COUNT}."
            )
        elif is_label_complete:
            instruction = "Ready. Press Count, or draw more boxes if the objects vary a lot."
        else:
            instruction = "Give this kind of object its own name." if name else "Type what you are counting, above."
        self.instruction_label.setText(instruction)
        self.add_label_button.setEnabled(is_label_complete)
        self.count_button.setEnabled(is_label_complete or (bool(self._completed_labels) and not box_count))
        self._undo_button.setEnabled(bool(self._boxes))
        self.canvas.set_layers(
            {
                f"box {index}": BoxLayer(np.array([drawn.box]), get_label_hex_color(drawn.label_index))
                for index, drawn in enumerate(self._boxes)
                if drawn.image_index == self._image_index
            }
        )
