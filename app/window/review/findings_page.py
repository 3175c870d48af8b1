"""Probable errors, most probable first, each with a one-key fix."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import override

import numpy as np
from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.model import Annotation
from ....inference.review.findings import Finding, FindingKind, apply_fix, dismiss_finding
from ..canvas import MarkerLayer, MarkerShape
from ..theme import create_label
from .finding_store import FindingStore
from .history import ReviewHistory
from .image_view import HIGHLIGHT_COLOR, ImageView
from .state import ReviewState
from .table import Column, RowTable
from .widgets import ENTER_KEYS, KeyButton, create_column, create_row, set_split_layout

_UPDATE_DELAY_MILLISECONDS = 300


def _get_kind_title(kind: FindingKind) -> str:
    return kind.value.replace("_", " ").capitalize()


class FindingsPage(QWidget):
    def __init__(self, state: ReviewState, history: ReviewHistory) -> None:
        super().__init__()
        self._state, self._history = state, history
        self.store = FindingStore(state)
        self.kind_box = QComboBox(maxVisibleItems=20)
        for kind in (None, *FindingKind):
            self.kind_box.addItem("", kind)
        self.table = RowTable(
            [
                Column("Score", lambda finding: finding.score, "100%", ".0%"),
                Column("Finding", lambda finding: _get_kind_title(finding.kind), "Unchecked proposal"),
                Column("Image", lambda finding: state.project.get_image_name(finding.record)),
            ]
        )
        self._model_label = create_label(role="muted", is_wrapped=True)
        self.model_button = KeyButton("", self._toggle_model_check, "M")
        self.view = ImageView(state)
        self.message_label = create_label(role="heading", is_wrapped=True)
        self.fix_button = KeyButton("Fix", partial(self._resolve_findings, apply_fix), *ENTER_KEYS, is_primary=True)
        self._dismiss_button = KeyButton("Not an error", partial(self._resolve_findings, dismiss_finding), "N")
        self._original_button = KeyButton("Show the other image", self._toggle_original, "O")
        actions = create_row(
            self.message_label,
            self._original_button,
            self._dismiss_button,
            self.fix_button,
            stretched=self.message_label,
        )
        sidebar = create_column(self.model_button, self._model_label, self.kind_box, self.table)
        set_split_layout(self, {sidebar: 420, create_column(self.view, actions, stretched=self.view): 970})
        self.setFocusProxy(self.table)
        self._update_timer = QTimer(self, singleShot=True, interval=_UPDATE_DELAY_MILLISECONDS)
        self._update_timer.timeout.connect(self._update_rows)
        self.store.changed.connect(self._schedule_update)
        self.store.progressed.connect(self._update_model_controls)
        self.kind_box.currentIndexChanged.connect(self._apply_filter)
        self.table.current_changed.connect(self._show_current_finding)
        self.table.selectionModel().selectionChanged.connect(self._update_actions)
        self.view.annotation_changed.connect(self._update_actions)
        history.record_reverted.connect(self._select_reverted_finding)
        state.cleared.connect(self._apply_filter)

    def select_record(self, record: ImageRecord) -> None:
        """Select the most probable finding of `record`."""
        self.kind_box.setCurrentIndex(0)
        self.table.select_index(next((index for index, row in enumerate(self.table.rows) if row.record == record), 0))

    def shut_down(self) -> None:
        self._update_timer.stop()
        self.store.shut_down()
        self.view.shut_down()

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._update_rows()

    def _schedule_update(self) -> None:
        if self.isVisible() and not self._update_timer.isActive():
            self._update_timer.start()

    def _apply_filter(self) -> None:
        self.table.set_rows([])
        if self.isVisible():
            self._update_rows()
            self.table.setFocus()

    def _update_rows(self) -> None:
        self._update_timer.stop()
        self.store.search_duplicates()
        findings, selected_kind = self.store.list_findings(), self.kind_box.currentData()
        counts = Counter(finding.kind for finding in findings)
        self.kind_box.setItemText(0, f"All findings ({len(findings):,})")
        for index, kind in enumerate(FindingKind, 1):
            self.kind_box.setItemText(index, f"{_get_kind_title(kind)} ({counts[kind]:,})")
        self.table.set_rows([finding for finding in findings if selected_kind in (None, finding.kind)])
        if not self.table.rows:
            is_busy = self.store.is_searching_duplicates or self.store.is_model_running or not self._state.is_loaded
            self.view.show_placeholder("Checking…" if is_busy else "No findings.")
        self._update_model_controls()

    def _update_model_controls(self) -> None:
        store = self.store
        if store.is_model_running:
            title, text = "Stop", "The model has checked {:,} of {:,} images.".format(*store.progress)
        elif unchecked_count := len(store.list_unchecked_records()):
            title = "Find missing and spurious points"
            text = f"This runs the model on {unchecked_count:,} annotated images. You can work meanwhile."
        elif store.progress[1]:
            title, text = "Run the model again", "The model has checked every finished image."
        else:
            title, text = "Find missing and spurious points", "No image is finished yet."
        if store.skipped_count:
            text += f" It skipped {store.skipped_count:,} without exemplar boxes."
        if store.is_searching_duplicates:
            text += " Searching for duplicate images…"
        self.model_button.set_title(title)
        self.model_button.setEnabled(any(summary.is_complete for summary in self._state.summaries.values()))
        self._model_label.setText(text)

    def _toggle_model_check(self) -> None:
        if self.store.is_model_running:
            self.store.stop_model_check()
        else:
            self.store.start_model_check()

    def _show_current_finding(self) -> None:
        if finding := self.table.get_current_row():
            following = self.table.get_next_row()
            self.view.show_image(finding.record, finding.point, following and following.record)
        self._update_actions()

    def _toggle_original(self) -> None:
        finding = self.table.get_current_row()
        self.view.show_image(finding.original if self.view.record == finding.record else finding.record)

    def _update_actions(self) -> None:
        finding, selected_count = self.table.get_current_row(), len(self.table.get_selected_rows())
        is_displayed = bool(finding and self.view.annotation and self.view.record == finding.record)
        self.fix_button.setEnabled(is_displayed)
        self._dismiss_button.setEnabled(is_displayed)
        self._original_button.setVisible(bool(finding and finding.original))
        is_original_shown = finding and self.view.record == finding.original
        self._original_button.set_title("Back to the copy" if is_original_shown else "Show the other image")
        self.message_label.setText(f"{_get_kind_title(finding.kind)}: {finding.message:.300}" if finding else "")
        title = finding.describe_fix() if finding else "Fix"
        self.fix_button.set_title(f"Fix {selected_count:,} findings" if selected_count > 1 else title)
        layers = {}
        if finding and finding.point:
            layers["finding"] = self.view.create_ring(finding.point)
        if finding and finding.destination:
            destination = np.array([finding.destination])
            layers["destination"] = MarkerLayer(destination, HIGHLIGHT_COLOR, self.view.object_side, MarkerShape.PLUS)
        self.view.set_highlights(layers)

    def _resolve_findings(self, resolve: Callable[[Annotation, Finding], Annotation]) -> None:
        findings = self.table.get_selected_rows()
        verb = "Fixed" if resolve is apply_fix else "Dismissed"
        subject = f"“{_get_kind_title(findings[0].kind)}” in {findings[0].record.image_path.name}"
        description = f"{verb} {subject}" if len(findings) == 1 else f"{verb} {len(findings):,} findings"
        edits = [(item.record, lambda annotation, item=item: resolve(annotation, item)) for item in findings]
        self._history.edit_annotations(description, edits)
        self._update_rows()

    def _select_reverted_finding(self, record: ImageRecord) -> None:
        if self.isVisible():
            previous_rows = set(self.table.rows)
            self._update_rows()
            indices = [index for index, row in enumerate(self.table.rows) if row not in previous_rows]
            if indices:
                self.table.select_index(indices[0])
