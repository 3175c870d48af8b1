"""The dialog in which a person counts random cells by hand, without seeing the model's points."""

from typing import override

import numpy as np
from PySide6.QtCore import QRect, QRectF
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen
from PySide6.QtWidgets import QDialog, QHBoxLayout, QMessageBox, QVBoxLayout, QWidget

from ....annotation.errors import FileError
from ....annotation.images import Pixels
from ....annotation.model import Annotation
from ....annotation.objects import FloatArray
from ....annotation.regions import Region, mask_included_points, mask_points_in_boxes, rasterize_regions
from ....inference.survey import spot_check
from ....inference.survey.groups import split_by_group
from ....inference.survey.model import ImageEntry, ImageState
from ....inference.survey.spot_check import SUGGESTED_CELL_COUNT, SpotCheck
from ....inference.survey.statistics import ALL_GROUPS_TITLE, list_labels
from ....inference.survey.survey import Survey
from ...reports.messages import describe_spot_check
from ..background import BackgroundExecutor
from ..canvas.image_canvas import ImageCanvas
from ..canvas.markers import MarkerLayer, compute_marker_radius
from ..canvas.viewport import Box, Point
from ..theme import create_label, get_label_hex_color
from .widgets import create_button, create_combo_box, fill_combo_box, resize_dialog

_SHADE_ALPHA = 130
_DOUBLE_CLICK_RADIUS = 4
"""A click within this many widget pixels of a point adds no second one."""


class _CellCanvas(ImageCanvas):
    cell_box: Box | None = None

    @override
    def paint_foreground(self, painter: QPainter, clip: QRect) -> None:
        if self.cell_box is None:
            return
        frame = self.viewport.map_box(self.cell_box)
        outside = QPainterPath()
        outside.addRect(QRectF(self.rect()).united(frame))
        outside.addRect(frame)
        painter.fillPath(outside, QColor(0, 0, 0, _SHADE_ALPHA))
        painter.setPen(QPen(QColor("white"), 2))
        painter.drawRect(frame)


class SpotCheckDialog(QDialog):
    """Each cell is stored when it is confirmed, so a spot check can be continued later."""

    def __init__(self, survey: Survey, group: str | None, seed: int, parent: QWidget) -> None:
        """`survey` must have an unchecked count. `group` is selected first."""
        super().__init__(parent)
        self._survey, self._seed = survey, seed
        self._spot_check = SpotCheck("", {}, ())
        self._cell_index = 0
        self._points: list[Point] = []
        self._regions: tuple[Region, ...] = ()
        self._object_side = 1.0
        self._executor = BackgroundExecutor("spot-check")
        self.finished.connect(self._executor.shut_down)
        self.setWindowTitle("Spot check")
        resize_dialog(self, parent)

        unchecked = [entry for entry in survey.entries.values() if entry.state is ImageState.AUTOMATIC]
        self._group_box, self._label_box = create_combo_box("Group"), create_combo_box("Object")
        fill_combo_box(
            self._group_box, [(ALL_GROUPS_TITLE, None), *((name, name) for name in split_by_group(unchecked))]
        )
        fill_combo_box(self._label_box, [(label, label) for label in list_labels(unchecked)])
        self._group_box.setCurrentIndex(max(self._group_box.findData(group), 0))
        self.progress_label = create_label(role="heading")
        self._instruction_label = create_label(is_wrapped=True)
        self.result_label = create_label(role="warning", is_wrapped=True)
        self.canvas = _CellCanvas()
        self.canvas.clicked.connect(self._add_point)
        self.canvas.right_clicked.connect(self._remove_point)
        self._back_button = create_button("Back", lambda: self._show_cell(self._cell_index - 1))
        self.next_button = create_button("", self.confirm_cell, is_primary=True)
        self._discard_button = create_button("Start over…", self._confirm_discard)

        top_row = QHBoxLayout()
        top_row.addWidget(self.progress_label, 1)
        for combo_box in (self._group_box, self._label_box):
            combo_box.currentIndexChanged.connect(self._open_spot_check)
            top_row.addWidget(combo_box)
        self._group_box.setVisible(self._group_box.count() > 2)
        self._label_box.setVisible(self._label_box.count() > 1)
        bottom_row = QHBoxLayout()
        bottom_row.addWidget(self._discard_button)
        bottom_row.addStretch()
        for button in (create_button("Close", self.accept), self._back_button, self.next_button):
            bottom_row.addWidget(button)
        layout = QVBoxLayout(self)
        layout.addLayout(top_row)
        layout.addWidget(self._instruction_label)
        layout.addWidget(self.canvas, 1)
        layout.addWidget(self.result_label)
        layout.addLayout(bottom_row)
        self._open_spot_check()
        self.canvas.setFocus()

    def _measure_distances(self, x: float, y: float) -> FloatArray:
        """Return the distance to each point, in widget pixels."""
        return np.asarray(np.hypot(*(np.reshape(self._points, (-1, 2)) - (x, y)).T) * self.canvas.viewport.scale)

    def _add_point(self, x: float, y: float) -> None:
        box, position = self.canvas.cell_box, np.array([[x, y]])
        if box is None or (self._measure_distances(x, y) <= _DOUBLE_CLICK_RADIUS).any():
            return
        if (mask_points_in_boxes(position, [box]) & mask_included_points(position, self._regions)).all():
            self._points.append((x, y))
            self._show_points()

    def _remove_point(self, x: float, y: float) -> None:
        distances = self._measure_distances(x, y)
        if (distances <= 1.5 * compute_marker_radius(self._object_side, self.canvas.viewport.scale)).any():
            del self._points[int(distances.argmin())]
            self._show_points()

    def confirm_cell(self) -> None:
        updated = self._spot_check.record_hand_points(self._cell_index, self._points)
        try:
            spot_check.save_spot_check(self._survey.store, updated)
        except FileError as error:
            self._instruction_label.setText(str(error))
            return
        self._spot_check = updated
        self._show_cell(self._cell_index + 1)

    def _open_spot_check(self) -> None:
        group = self._group_box.currentData()
        entries = [entry for entry in self._survey.entries.values() if group in (None, entry.group)]
        drawn = spot_check.draw_spot_check(entries, self._label_box.currentData(), self._seed)
        self._spot_check = spot_check.load_spot_checks(self._survey.store).get(drawn.key, drawn)
        self._show_cell(self._spot_check.counted_cell_count)

    def _confirm_discard(self) -> None:
        answer = QMessageBox.question(self, "Start over", "Discard the squares that were counted in this spot check?")
        if answer == QMessageBox.StandardButton.Yes:
            spot_check.delete_spot_check(self._survey.store, self._spot_check)
            self._open_spot_check()

    def _show_cell(self, index: int) -> None:
        cells, counted_count = self._spot_check.cells, self._spot_check.counted_cell_count
        self._cell_index, self._points, self.canvas.cell_box = index, [], None
        self._executor.cancel_all()
        self.canvas.set_image(None)
        self._back_button.setEnabled(index > 0)
        self._discard_button.setEnabled(counted_count > 0)
        self._show_points()
        # The result is hidden at first, because stopping at a result that looks good would bias it.
        suggested_count = min(SUGGESTED_CELL_COUNT, len(cells))
        result = spot_check.estimate_corrected_total(self._spot_check, self._survey.entries)
        self.result_label.setVisible(result is not None and counted_count >= suggested_count)
        self.result_label.setText(describe_spot_check(result) if result else "")
        if index >= len(cells):
            self.progress_label.setText("There are no more squares to count.")
            self._instruction_label.clear()
            return
        if index < suggested_count:
            self.progress_label.setText(f"Square {index + 1} of {suggested_count}")
        else:
            self.progress_label.setText(f"Enough for a result. Close, or count square {index + 1} to narrow the range.")
        self._instruction_label.setText(
            f"Click every {self._spot_check.label} whose center is inside the white frame. "
            "Right-click a mark to remove it. MaskCount's own marks are hidden so that they do not sway you."
        )
        entry = self._survey.entries[cells[index].image_name]
        self._executor.submit(
            lambda: _read_image(entry), lambda image: self._show_image(entry, *image), self._instruction_label.setText
        )

    def _show_image(self, entry: ImageEntry, pixels: Pixels, annotation: Annotation) -> None:
        cell, count = self._spot_check.cells[self._cell_index], entry.counts.get(self._spot_check.label)
        self._points, self._regions = list(cell.hand_points or ()), annotation.regions
        self._object_side = count.object_side if count else 1
        x1, y1, x2, y2 = self.canvas.cell_box = cell.box
        margin = max(x2 - x1, y2 - y1) / 8
        self.canvas.set_image(pixels)
        self.canvas.fit_box((x1 - margin, y1 - margin, x2 + margin, y2 + margin))
        shade = np.zeros((1024, 1024, 4), np.uint8)
        shade[..., 3] = _SHADE_ALPHA * (1 - rasterize_regions(self._regions, entry.image_size, (1024, 1024)))
        self.canvas.set_overlay("excluded regions", shade if self._regions else None)
        self._show_points()

    def _show_points(self) -> None:
        points = np.reshape(self._points, (-1, 2))
        self.canvas.set_layer("points", MarkerLayer(points, get_label_hex_color(0), self._object_side))
        self.next_button.setText(f"I count {len(points)}. Next square" if len(points) else "None here. Next square")
        self.next_button.setEnabled(self.canvas.cell_box is not None)


def _read_image(entry: ImageEntry) -> tuple[Pixels, Annotation]:
    annotation = entry.record.read_annotation()
    return entry.record.read_pixels(annotation), annotation
