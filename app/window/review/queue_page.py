"""The review queue: a filtered list of images, the displayed image and its verdict."""

from collections.abc import Callable
from typing import override

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QInputDialog, QPlainTextEdit, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.index import ImageSummary
from ....annotation.model import Status, get_user_name
from ....inference.review.assignments import assign_images
from ....inference.review.workflow import get_annotator, get_next_round
from ..directory import DirectoryState
from ..theme import STATUS_COLORS, STATUS_TITLES, create_label
from ..widgets.controls import create_button, create_combo_box, fill_combo_box
from ..widgets.layout import create_column, create_row, set_split_layout
from ..widgets.table import Column, RowTable
from .actions import ReviewActions
from .finding_store import FindingStore
from .image_view import ImageView
from .position_panel import PositionPanel
from .verdict_panel import VerdictPanel, describe_status

type _Filter = Callable[[ImageSummary], bool]

_FAILURE_TITLE, _FAILURE_COLOR = "Unreadable", "#d93025"
_ALL_TITLE = "All images"
_WAITING_TITLE = "Waiting for my review"
_FILTERS_WITH_FAILURES = _WAITING_TITLE, _ALL_TITLE, _FAILURE_TITLE


def _create_filters(user_name: str, state: DirectoryState) -> dict[str, _Filter]:
    def get_waiting_round(summary: ImageSummary) -> int | None:
        if summary.status is Status.NEEDS_REWORK:
            return None
        return get_next_round(summary, state.get_round_count(summary.record))

    def is_waiting(summary: ImageSummary) -> bool:
        round_number = get_waiting_round(summary)
        return round_number == 1 or (round_number == 2 and summary.events[-1].author != user_name)

    def create_status_filter(status: Status) -> _Filter:
        return lambda summary: summary.status is status

    return {
        _WAITING_TITLE: is_waiting,
        "Waiting for round 1": lambda summary: get_waiting_round(summary) == 1,
        "Waiting for round 2": lambda summary: get_waiting_round(summary) == 2,
        "Open comments or flags": lambda summary: summary.open_question_count > 0,
        _ALL_TITLE: lambda _: True,
        **{title: create_status_filter(status) for status, title in STATUS_TITLES.items()},
        _FAILURE_TITLE: lambda _: False,
    }


class QueuePage(QWidget):
    findings_requested = Signal(object)
    """The ImageRecord."""

    def __init__(self, actions: ReviewActions, store: FindingStore) -> None:
        super().__init__()
        self._actions = actions
        self._state = state = actions.state
        self._store = store
        self.filter_box = create_combo_box("Show", on_change=self._apply_filters)
        self.annotator_box = create_combo_box("Annotator", on_change=self._apply_filters)
        self.table = RowTable[ImageRecord](
            [
                Column("Image", state.get_name),
                Column("Status", self._describe_status, "May be incomplete", get_color=self._get_status_color),
                Column("Count", self._get_count, "9,999", ","),
                Column("Findings", lambda record: len(store.findings.get(record, ())) or None, "999", ","),
                Column("Annotator", self._get_annotator, "Annotator"),
            ]
        )
        self._progress_label = create_label(role="muted")
        self.view = ImageView(actions.context)
        self.verdict_panel = VerdictPanel(actions, self.view, self.table.get_selected_rows)
        self.position_panel = PositionPanel(actions, self.view)
        self.assign_button = create_button("Assign…", self._assign_selected_images)
        footer = create_row(self._progress_label, None, self.assign_button)
        filters = create_row(self.filter_box, self.annotator_box, stretched=self.filter_box)
        self.findings_button = create_button("", lambda: self.findings_requested.emit(self.view.record), "G")
        self._guidelines_field = QPlainTextEdit(readOnly=True)
        self._guidelines_field.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._guidelines_field.setMinimumHeight(40)
        guidelines = create_column(create_label("Guidelines", "heading"), self._guidelines_field, spacing=6)
        panels = self.verdict_panel, self.findings_button, self.position_panel
        details = create_column(*panels, guidelines, stretched=guidelines, spacing=16)
        set_split_layout(
            self, {create_column(filters, self.table, footer): 540, create_column(self.view): 660, details: 270}
        )
        self.setFocusProxy(self.table)
        self.table.selectionModel().selectionChanged.connect(self.verdict_panel.update_labels)
        store.changed.connect(self._show_findings)
        self.table.current_changed.connect(self._show_current_image)
        self.verdict_panel.verdict_recorded.connect(self._advance)
        actions.record_reverted.connect(self.select_record)
        state.replaced.connect(self._apply_filters)
        for signal in (state.summaries_changed, state.project_changed, state.scan_finished):
            signal.connect(self._update_rows)
        self.view.annotation_changed.connect(self._show_findings)
        self._show_findings()

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._update_rows()

    def select_record(self, record: ImageRecord) -> None:
        self.table.select_first(lambda row: row == record)

    def _describe_status(self, record: ImageRecord) -> str:
        summary = self._state.summaries.get(record)
        return describe_status(summary) if summary else _FAILURE_TITLE

    def _get_status_color(self, record: ImageRecord) -> str:
        summary = self._state.summaries.get(record)
        return STATUS_COLORS[summary.status] if summary else _FAILURE_COLOR

    def _get_count(self, record: ImageRecord) -> int | None:
        summary = self._state.summaries.get(record)
        return summary.total_count if summary and summary.status is not Status.NEW else None

    def _get_annotator(self, record: ImageRecord) -> str | None:
        summary = self._state.summaries.get(record)
        return self._state.get_assignee(record) or (get_annotator(summary) if summary else None) or None

    def _list_annotators(self) -> list[str]:
        names = map(get_annotator, self._state.summaries.values())
        return sorted({*names, *self._state.project.assignments.values()} - {""})

    def _apply_filters(self) -> None:
        self.table.set_rows([])
        self._update_rows()
        self.table.setFocus()

    def _update_rows(self) -> None:
        """Add the images that match. Listed ones stay until the filter changes, so that a verdict remains visible."""
        if not self.isVisible():
            return
        state = self._state
        matches = {
            title: {summary.record for summary in filter(is_match, state.summaries.values())}
            for title, is_match in _create_filters(get_user_name(), state).items()
        }
        for title in _FILTERS_WITH_FAILURES:
            matches[title] |= state.failures.keys()
        fill_combo_box(self.filter_box, [(f"{title} ({len(records):,})", title) for title, records in matches.items()])
        fill_combo_box(self.annotator_box, [("Everyone", ""), *((name, name) for name in self._list_annotators())])
        listed, annotator = matches[self.filter_box.currentData()], self.annotator_box.currentData()
        if annotator:
            listed = {record for record in listed if self._get_annotator(record) == annotator}
        listed.update(self.table.rows)
        self.table.set_rows([record for record in state.records if record in listed])
        if self._guidelines_field.toPlainText() != state.project.guidelines:
            self._guidelines_field.setPlainText(state.project.guidelines)
        self._update_progress()

    def _update_progress(self) -> None:
        state, row_count = self._state, len(self.table.rows)
        text = f"{self.table.currentIndex().row() + 1:,} of {row_count:,}.  A: previous, D: next" if row_count else ""
        loading = f"Reading {len(state.summaries):,} of {len(state.records):,} images…"
        self._progress_label.setText(text if state.is_loaded else loading)
        if not row_count:
            hint = f"No image matches “{self.filter_box.currentData()}”.\nChoose another filter at the top left."
            self.view.show_placeholder(hint if state.is_loaded else "")

    def _show_findings(self) -> None:
        findings = self._store.findings.get(self.view.record, []) if self.view.record else []
        self.findings_button.set_title(f"Show {len(findings):,} probable error{'s' * (len(findings) > 1)}")
        self.findings_button.setVisible(bool(findings))
        self.view.show_findings([], findings)
        self.table.viewport().update()

    def _show_current_image(self) -> None:
        if record := self.table.get_current_row():
            self.view.show_image(record, next_record=self.table.get_next_row())
        self._update_progress()

    def _advance(self) -> None:
        next_index = self.table.rows.index(self.table.get_selected_rows()[-1]) + 1
        if next_index < len(self.table.rows):
            self.table.select_index(next_index)
        else:
            self.verdict_panel.block_approval()
            self._actions.context.post_message("That was the last image in this list.")

    def _assign_selected_images(self) -> None:
        if summaries := list(filter(None, map(self._state.summaries.get, self.table.get_selected_rows()))):
            prompt = f"Annotator of {len(summaries):,} selected images (empty for nobody):"
            name, is_accepted = QInputDialog.getItem(self, "Assign images", prompt, [*self._list_annotators(), ""])
            if is_accepted:
                project, description = self._state.project, f"Assigned {len(summaries):,} images to {name or 'nobody'}"
                self._actions.change_project(description, project, assign_images(project, summaries, name.strip()))
