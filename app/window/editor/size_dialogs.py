"""The scale of an image or a directory, and the objects' size distribution with its filter."""

from dataclasses import replace
from typing import Any, override

import numpy as np
from PySide6.QtCore import QSignalBlocker, QSize
from PySide6.QtWidgets import QDoubleSpinBox, QWidget

from ....annotation.objects import FloatArray, compute_box_sides
from ....annotation.sizes import PIXEL_UNIT, SCALE_CAVEAT, UNITS, Scale, ScaleLine, SizeRange
from ..canvas.viewport import Point
from ..theme import create_label
from ..widgets.charts import Chart
from ..widgets.controls import create_button, create_button_box, create_combo_box, fill_combo_box
from ..widgets.dialogs import Dialog
from ..widgets.layout import create_form, create_row
from .session import EditorSession, Tool


def get_scale(session: EditorSession) -> Scale:
    return session.image_project.get_scale(session.annotation) or Scale(1.0, PIXEL_UNIT)


def measure_sizes(session: EditorSession, label: str) -> FloatArray:
    """Return the sizes of the confirmed and proposed objects of `label`, in the unit of `get_scale`."""
    proposed = session.proposed[session.proposed.labels == label]
    sides: FloatArray = np.concatenate(
        [session.annotation.measure_sizes(label), compute_box_sides(proposed.known_extents)]
    )
    return np.asarray(sides * get_scale(session).units_per_pixel)


def format_size(size: float) -> str:
    return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"


def _create_length_field(empty_text: str = "") -> QDoubleSpinBox:
    field = QDoubleSpinBox(decimals=3, maximum=1e6)
    field.setSpecialValueText(empty_text)
    field.setKeyboardTracking(False)
    return field


class ScaleDialog(Dialog):
    def __init__(self, session: EditorSession, ends: tuple[Point, Point], parent: QWidget) -> None:
        super().__init__(parent, "Set the Scale")
        self._session = session
        self._ends = ends
        self.length_field = _create_length_field()
        self.length_field.setMinimum(0.001)
        self.length_field.setValue(100)
        self.length_field.selectAll()
        self.unit_box = create_combo_box("Unit", [(unit, unit) for unit in UNITS])
        self.unit_box.setCurrentText(get_scale(session).unit)
        self.scope_box = create_combo_box("Scope", [("This image", False), ("Every image of the directory", True)])
        form = create_form(
            {"Length of the line": create_row(self.length_field, self.unit_box), "Applies to": self.scope_box}
        )
        self.set_rows(form, create_label(SCALE_CAVEAT, "muted", is_wrapped=True), create_button_box(self))
        self.accepted.connect(self._store_line)

    def _store_line(self) -> None:
        line = ScaleLine(*self._ends, self.length_field.value(), self.unit_box.currentData())
        is_shared = self.scope_box.currentData()
        if is_shared:
            self._session.update_image_project(lambda project: replace(project, scale_line=line))
        self._session.apply_edit(replace(self._session.annotation, scale_line=None if is_shared else line))
        self._session.set_tool(Tool.POINT)


class _SizeHistogram(Chart):
    def __init__(self) -> None:
        super().__init__(y_title="Objects, %")
        self.sizes: FloatArray = np.zeros(0)
        self.color = "#ffffff"
        self.limits: list[float] = []

    @override
    def draw(self, pg: Any, plot: Any) -> None:
        from ...reports.chart_data import compute_size_histogram  # The reports would delay the window's start.

        if not len(self.sizes):
            return
        edges, shares = compute_size_histogram(self.sizes)
        plot.addItem(pg.BarGraphItem(x0=edges[:-1], x1=edges[1:], height=shares, brush=self.color, pen="#555555"))
        for limit in self.limits:
            plot.addItem(pg.InfiniteLine(limit, pen=pg.mkPen(self.palette().text().color(), width=2)))


class SizeDialog(Dialog):
    """It follows the session while it is open."""

    def __init__(self, session: EditorSession, parent: QWidget) -> None:
        super().__init__(parent, "Sizes", QSize(520, 440), is_reused=True)
        self._session = session
        self._range_unit = PIXEL_UNIT
        self.label_box = create_combo_box("Label", on_change=self.refresh)
        self.summary_label = create_label(is_wrapped=True)
        self.histogram = _SizeHistogram()
        self.minimum_field = _create_length_field("any size")
        self.maximum_field = _create_length_field("any size")
        self.minimum_field.valueChanged.connect(self._store_range)
        self.maximum_field.valueChanged.connect(self._store_range)
        self._scale_label = create_label(role="muted", is_wrapped=True)
        self._remove_button = create_button("Remove the scale", self._remove_scale)
        range_row = create_row(
            create_label("Propose from"), self.minimum_field, create_label("to"), self.maximum_field, None
        )
        range_note = create_label("The range applies to every image of the directory. Confirmed objects stay.", "muted")
        scale_row = create_row(create_button("Draw a scale line", self._start_line), self._remove_button, None)
        rows = (
            create_row(self.label_box, self.summary_label, stretched=self.summary_label),
            self.histogram,
            range_row,
            range_note,
        )
        self.set_rows(*rows, 8, scale_row, self._scale_label, stretched=self.histogram)

    def refresh(self) -> None:
        session, scale = self._session, get_scale(self._session)
        fill_combo_box(self.label_box, [(label, label) for label in session.labels])
        label = self.label_box.currentData()
        sizes, size_range = measure_sizes(session, label), session.image_project.size_ranges.get(label)
        summary = "No object has a measured size."
        if len(sizes):
            low, median, high = map(format_size, np.percentile(sizes, [10, 50, 90]))
            summary = f"Median {median} {scale.unit}; 80% of {len(sizes):,} are between {low} and {high} {scale.unit}."
        self.summary_label.setText(summary)
        limits = (size_range.minimum, size_range.maximum or 0) if size_range else (0, 0)
        self._range_unit = size_range.unit if size_range else scale.unit
        for field, limit in zip((self.minimum_field, self.maximum_field), limits, strict=True):
            with QSignalBlocker(field):
                field.setSuffix(f" {self._range_unit}")
                if not field.hasFocus():
                    field.setValue(limit)
        self.histogram.sizes = sizes
        self.histogram.color = session.get_color(label)
        self.histogram.limits = [limit for limit in limits if limit and self._range_unit == scale.unit]
        self.histogram.redraw()
        note = "Without a scale, sizes are in pixels." if scale.unit == PIXEL_UNIT else SCALE_CAVEAT
        self._scale_label.setText(f"A size is the square root of a box's area. {note}")
        self._remove_button.setVisible(bool(session.annotation.scale_line or session.image_project.scale_line))

    def _store_range(self) -> None:
        label, minimum, maximum = self.label_box.currentData(), self.minimum_field.value(), self.maximum_field.value()
        if 0 < maximum <= minimum:
            self.summary_label.setText("The upper limit must be above the lower one.")
            return
        added = {label: SizeRange(minimum, maximum or None, self._range_unit)} if minimum or maximum else {}
        self._session.update_image_project(
            lambda project: replace(
                project, size_ranges={key: old for key, old in project.size_ranges.items() if key != label} | added
            ),
        )

    def _start_line(self) -> None:
        self.hide()
        self._session.set_tool(Tool.SCALE)

    def _remove_scale(self) -> None:
        """Remove the image's own line if it has one, and otherwise the directory's."""
        if self._session.annotation.scale_line:
            self._session.apply_edit(replace(self._session.annotation, scale_line=None))
        else:
            self._session.update_image_project(lambda project: replace(project, scale_line=None))
