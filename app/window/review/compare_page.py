"""Agreement with another annotator or the model: a table per image and an overlay of the disagreements."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QCheckBox, QFileDialog, QLabel, QWidget

from ....annotation.errors import FileError
from ....annotation.palette import format_hex_color
from ....inference.review.comparison import (
    AGREED_COLOR,
    ONLY_A_COLOR,
    ONLY_B_COLOR,
    Comparison,
    SkippedImage,
    compare_directories,
    describe_agreement,
)
from ....inference.review.model_runs import compare_with_model
from ..canvas import MarkerLayer, MarkerShape
from ..canvas.markers import render_marker
from ..theme import create_label
from ..worker.client import WorkerRequest
from .image_view import ImageView
from .iteration import BackgroundIteration
from .state import ReviewState
from .table import Column, RowTable
from .widgets import KeyButton, create_column, create_row, set_split_layout

# Agreed, only A and only B: color, shape and padding. The shapes differ for color-blind users.
_MARKER_STYLES = (
    (format_hex_color(AGREED_COLOR), MarkerShape.PLUS, 0),
    (format_hex_color(ONLY_A_COLOR), MarkerShape.CIRCLE, 7),
    (format_hex_color(ONLY_B_COLOR), MarkerShape.SQUARE, 7),
)
_UPDATE_DELAY_MILLISECONDS = 300
_INTRODUCTION = "Compare this directory with a second annotator's files for the same images, or with the model."


class ComparePage(QWidget):
    def __init__(self, state: ReviewState) -> None:
        super().__init__()
        self._state = state
        self._comparisons: list[Comparison] = []
        self._skipped: list[SkippedImage] = []
        self._names = "", ""
        self._disagreement_index = -1
        self._request: WorkerRequest | None = None
        self._iteration = BackgroundIteration("review-compare", state.error_reported.emit)
        self.table = RowTable(
            [
                Column("Image", lambda item: self._get_image_name(item)),
                Column("A", lambda item: item.counts.expected_count, "999", ","),
                Column("B − A", lambda item: item.count_difference, "+999", "+,"),
                Column("Precision", lambda item: item.counts.precision, "1.00", ".2f"),
                Column("Recall", lambda item: item.counts.recall, "1.00", ".2f"),
            ]
        )
        self._note_label = create_label(role="heading", is_wrapped=True)
        self.summary_label = create_label(is_wrapped=True)
        self._ignore_box = QCheckBox("Ignore labels")
        self._stop_button = KeyButton("Stop", self._stop_comparison)
        self.view = ImageView(state, shows_objects=False)
        self._next_button = KeyButton("Next disagreement", self._show_next_disagreement, "N")
        self.legend_labels = [create_label() for _ in _MARKER_STYLES]
        legend = create_row()
        for (color, shape, _), label in zip(_MARKER_STYLES, self.legend_labels, strict=True):
            sprite = QPixmap(render_marker(shape, color, 6, 2))
            sprite.setDevicePixelRatio(2)
            legend.addWidget(QLabel(pixmap=sprite))
            legend.addWidget(label)
            legend.addSpacing(10)
        self._footer = QWidget()
        self._footer.setLayout(create_row(legend, None, self._next_button))
        sources = create_row(
            KeyButton("With another annotator…", self._choose_directory),
            KeyButton("With the model", self.compare_with_model),
            self._ignore_box,
        )
        status = create_row(self.summary_label, self._stop_button, stretched=self.summary_label)
        sidebar = create_column(sources, self._note_label, status, self.table, stretched=self.table)
        set_split_layout(self, {sidebar: 500, create_column(self.view, self._footer, stretched=self.view): 890})
        self.setFocusProxy(self.table)
        self._update_timer = QTimer(self, singleShot=True, interval=_UPDATE_DELAY_MILLISECONDS)
        self._update_timer.timeout.connect(self._update_rows)
        self.table.current_changed.connect(self._show_current_comparison)
        state.cleared.connect(lambda: self.show_comparisons([], "", ""))

    @property
    def is_running(self) -> bool:
        return self._request is not None or self._iteration.is_running

    def show_comparisons(self, comparisons: Sequence[Comparison], name_a: str, name_b: str, note: str = "") -> None:
        self._note_label.setText(note)
        self._note_label.setVisible(bool(note))
        self.table.set_rows([])
        self._comparisons, self._skipped, self._names = list(comparisons), [], (name_a, name_b)
        self._stop_comparison()

    def compare_with_directory(self, other_directory: Path) -> None:
        if directory := self._state.context.directory:
            self._state.context.flush_edits()
            self.show_comparisons([], directory.name, other_directory.name)
            results = compare_directories(directory, other_directory, ignore_labels=self._ignore_box.isChecked())
            self._iteration.start(results, self._store_results, self._stop_comparison)
            self._update_rows()

    def compare_with_model(self) -> None:
        state = self._state
        state.context.flush_edits()
        self.show_comparisons([], "the annotation", "the model")
        arguments = state.context.records, state.project, self._ignore_box.isChecked()
        self._request = state.context.worker.run_job(compare_with_model, *arguments)
        self._request.value_received.connect(lambda result: self._store_results([result]))
        self._request.finished.connect(self._stop_comparison)
        self._request.failed.connect(self._stop_comparison)
        self._request.failed.connect(state.error_reported)
        self._update_rows()

    def shut_down(self) -> None:
        self._stop_comparison()
        self._iteration.shut_down()
        self.view.shut_down()

    def _get_image_name(self, comparison: Comparison) -> str:
        record = comparison.record
        return self._state.project.get_image_name(record) if record in self._state.summaries else record.image_path.name

    def _choose_directory(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "The other annotator's directory"):
            self.compare_with_directory(Path(name))

    def _store_results(self, results: Sequence[Comparison | SkippedImage | FileError]) -> None:
        for result in results:
            if isinstance(result, FileError):
                self._state.error_reported.emit(str(result))
            elif isinstance(result, SkippedImage):
                self._skipped.append(result)
            else:
                self._comparisons.append(result)
        if not self._update_timer.isActive():
            self._update_timer.start()

    def _stop_comparison(self) -> None:
        request, self._request = self._request, None
        if request:
            request.cancel()
        self._iteration.cancel()
        self._update_rows()

    def _update_rows(self) -> None:
        self._update_timer.stop()
        lines = ["A: {}.  B: {}.".format(*self._names)] if self._names[0] else []
        if self._comparisons:
            lines.append(describe_agreement(self._comparisons))
        if self._skipped:
            example = self._skipped[0]
            lines.append(
                f"{len(self._skipped):,} not compared, such as {example.record.image_path.name}: {example.reason}"
            )
        self.summary_label.setText("\n".join([*lines, "Comparing…"] if self.is_running else lines))
        self._stop_button.setVisible(self.is_running)
        self.table.set_rows(sorted(self._comparisons, key=lambda item: item.counts.f1))
        self._footer.setVisible(bool(self._comparisons))
        if not self._comparisons:
            self.view.show_placeholder("" if self._names[0] else _INTRODUCTION)
        elif self.isVisible() and not self.is_running:
            self.table.setFocus(Qt.FocusReason.OtherFocusReason)

    def _show_current_comparison(self) -> None:
        comparison, following = self.table.get_current_row(), self.table.get_next_row()
        if comparison is None:
            return
        self._disagreement_index = -1
        self.view.show_image(comparison.record, next_record=following and following.record)
        groups = comparison.agreed, comparison.only_a, comparison.only_b
        titles = "Both", f"Only {self._names[0]:.30} (A)", f"Only {self._names[1]:.30} (B)"
        layers = {}
        for objects, title, label, style in zip(groups, titles, self.legend_labels, _MARKER_STYLES, strict=True):
            label.setText(f"{title}: {len(objects):,}")
            layers[title] = MarkerLayer(objects.centers, style[0], comparison.object_side, *style[1:])
        self.view.set_highlights(layers)
        self._next_button.setEnabled(comparison.counts.error_count > 0)

    def _show_next_disagreement(self) -> None:
        comparison = self.table.get_current_row()
        points = np.concatenate([comparison.only_a.centers, comparison.only_b.centers])
        self._disagreement_index = (self._disagreement_index + 1) % len(points)
        x, y = points[np.argsort(points[:, 1])][self._disagreement_index].tolist()
        self.view.show_image(comparison.record, (x, y))
        self._state.context.post_message(f"Disagreement {self._disagreement_index + 1} of {len(points)}")
