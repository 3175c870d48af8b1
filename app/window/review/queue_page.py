"""The review queue: a filtered list of images, the displayed image and its verdict."""

from collections.abc import Callable

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QComboBox, QInputDialog, QPlainTextEdit, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.model import Status, get_user_name
from ....inference.review.assignments import assign_images
from ....inference.review.summary import ImageSummary
from ..theme import STATUS_COLORS, STATUS_TITLES, create_label
from .history import ReviewHistory
from .image_view import ImageView
from .position_panel import PositionPanel
from .state import ReviewState
from .table import Column, RowTable
from .verdict_panel import VerdictPanel
from .widgets import KeyButton, create_column, create_row, set_split_layout

type _Filter = Callable[[ImageSummary], bool]

_FAILURE_TITLE, _FAILURE_COLOR = "Unreadable", "#d93025"
_ALL_TITLE = "All images"


def _create_filters(user_name: str) -> dict[str, _Filter]:
    def is_waiting(summary: ImageSummary) -> bool:
        event = summary.last_event
        is_own_first_round = summary.next_round == 2 and event is not None and event.author == user_name
        return summary.next_round is not None and summary.status is not Status.NEEDS_REWORK and not is_own_first_round

    def create_status_filter(status: Status) -> _Filter:
        return lambda summary: summary.status is status

    return {
        "Waiting for my review": is_waiting,
        "Waiting for round 1": lambda summary: summary.next_round == 1 and summary.status is not Status.NEEDS_REWORK,
        "Waiting for round 2": lambda summary: summary.next_round == 2,
        "Open comments or flags": lambda summary: summary.open_question_count > 0,
        _ALL_TITLE: lambda _: True,
        **{title: create_status_filter(status) for status, title in STATUS_TITLES.items()},
        _FAILURE_TITLE: lambda _: False,
    }


class QueuePage(QWidget):
    findings_requested = Signal(object)
    """The ImageRecord."""

    def __init__(self, state: ReviewState, history: ReviewHistory) -> None:
        super().__init__()
        self._state, self._history = state, history
        self._filters = _create_filters(get_user_name())
        self.filter_box, self.annotator_box = QComboBox(maxVisibleItems=20), QComboBox()
        for title in self._filters:
            self.filter_box.addItem(title, title)
        self.annotator_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.annotator_box.setMinimumContentsLength(10)
        self.table = RowTable(
            [
                Column("Image", lambda record: state.project.get_image_name(record)),
                Column("Status", self._describe_status, "Needs rework", get_color=self._get_status_color),
                Column("Count", self._get_count, "9,999", ","),
                Column("Annotator", self._get_annotator, "Annotator"),
            ]
        )
        self._progress_label = create_label(role="muted")
        self.view = ImageView(state)
        self.verdict_panel = VerdictPanel(state, history, self.view)
        self.position_panel = PositionPanel(state, history, self.view)
        self.assign_button = KeyButton("Assign…", self._assign_selected_images)
        footer = create_row(self._progress_label, None, self.assign_button)
        filters = create_row(self.filter_box, self.annotator_box, stretched=self.filter_box)
        self.findings_button = KeyButton("", lambda: self.findings_requested.emit(self.view.record), "G")
        self._guidelines_field = QPlainTextEdit(readOnly=True)
        self._guidelines_field.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._guidelines_field.setMinimumHeight(40)
        guidelines = create_column(create_label("Guidelines", "heading"), self._guidelines_field)
        guidelines.setSpacing(6)
        details = create_column(self.verdict_panel, self.findings_button, self.position_panel, guidelines)
        details.setSpacing(16)
        details.setStretchFactor(guidelines, 1)
        set_split_layout(
            self, {create_column(filters, self.table, footer): 420, create_column(self.view): 700, details: 270}
        )
        self.setFocusProxy(self.table)
        self.filter_box.currentIndexChanged.connect(self._apply_filters)
        self.annotator_box.currentIndexChanged.connect(self._apply_filters)
        self.table.current_changed.connect(self._show_current_image)
        self.verdict_panel.verdict_recorded.connect(self._advance)
        history.record_reverted.connect(self.select_record)
        state.cleared.connect(self._apply_filters)
        state.summaries_changed.connect(self._update_rows)
        state.project_changed.connect(self._update_rows)
        state.project_changed.connect(lambda: self._guidelines_field.setPlainText(state.project.guidelines))
        self.view.annotation_changed.connect(self._update_findings_button)
        self._update_findings_button()

    def select_record(self, record: ImageRecord) -> None:
        if record in self.table.rows:
            self.table.select_index(self.table.rows.index(record))

    def shut_down(self) -> None:
        self.view.shut_down()

    def _describe_status(self, record: ImageRecord) -> str:
        summary = self._state.summaries.get(record)
        if summary is None:
            return _FAILURE_TITLE
        if summary.status is Status.EXTERNAL:
            return "Other tool"
        return "Round 1 done" if summary.next_round == 2 else STATUS_TITLES[summary.status]

    def _get_status_color(self, record: ImageRecord) -> str:
        summary = self._state.summaries.get(record)
        return STATUS_COLORS[summary.status] if summary else _FAILURE_COLOR

    def _get_count(self, record: ImageRecord) -> int | None:
        summary = self._state.summaries.get(record)
        return summary.total_count if summary and summary.status is not Status.NEW else None

    def _get_annotator(self, record: ImageRecord) -> str | None:
        summary = self._state.summaries.get(record)
        return self._state.project.get_assignee(record) or (summary.annotator if summary else None) or None

    def _list_annotators(self) -> list[str]:
        names = {summary.annotator for summary in self._state.summaries.values()}
        return sorted({*names, *self._state.project.assignments.values()} - {""})

    def _apply_filters(self) -> None:
        self.table.set_rows([])
        self._update_rows()
        self.table.setFocus()

    def _update_rows(self) -> None:
        """Add the images that match. Listed ones stay until the filter changes, so that a verdict remains visible."""
        state, title, annotator = self._state, self.filter_box.currentData(), self.annotator_box.currentData()
        summaries = state.summaries.values()
        matching = {summary.record for summary in filter(self._filters[title], summaries)}
        if title in (_ALL_TITLE, _FAILURE_TITLE):
            matching |= state.failures.keys()
        if annotator:
            matching = {record for record in matching if self._get_annotator(record) == annotator}
        if not matching.issubset(self.table.rows):
            matching.update(self.table.rows)
            self.table.set_rows([record for record in state.context.records if record in matching])
        self.table.viewport().update()
        for index, (name, is_match) in enumerate(self._filters.items()):
            count = sum(map(is_match, summaries)) + len(state.failures) * (name in (_ALL_TITLE, _FAILURE_TITLE))
            self.filter_box.setItemText(index, f"{name} ({count:,})")
        with QSignalBlocker(self.annotator_box):
            names = self._list_annotators()
            if ["Everyone", *names] != [self.annotator_box.itemText(i) for i in range(self.annotator_box.count())]:
                self.annotator_box.clear()
                for name in ("", *names):
                    self.annotator_box.addItem(name or "Everyone", name)
                self.annotator_box.setCurrentIndex(max(self.annotator_box.findData(annotator), 0))
        self._update_progress()

    def _update_progress(self) -> None:
        state, row_count = self._state, len(self.table.rows)
        text = f"{self.table.currentIndex().row() + 1:,} of {row_count:,}.  A: previous, D: next" if row_count else ""
        loading = f"Reading {len(state.summaries):,} of {len(state.context.records):,} images…"
        self._progress_label.setText(text if state.is_loaded else loading)
        if not row_count:
            hint = f"No image matches “{self.filter_box.currentData()}”.\nChoose another filter at the top left."
            self.view.show_placeholder(hint if state.is_loaded else "")

    def _update_findings_button(self) -> None:
        summary = self._state.summaries.get(self.view.record) if self.view.record else None
        finding_count = len(summary.findings) if summary else 0
        self.findings_button.set_title(f"Show {finding_count:,} probable error{'s' * (finding_count > 1)}")
        self.findings_button.setVisible(finding_count > 0)

    def _show_current_image(self) -> None:
        if record := self.table.get_current_row():
            self.view.show_image(record, next_record=self.table.get_next_row())
        self._update_progress()

    def _advance(self) -> None:
        if self.table.get_next_row():
            self.table.move_selection(1)
        else:
            self.verdict_panel.block_approval()
            self._state.context.post_message("That was the last image in this list.")

    def _assign_selected_images(self) -> None:
        if records := self.table.get_selected_rows():
            prompt = f"Annotator of {len(records):,} selected images (empty for nobody):"
            name, is_accepted = QInputDialog.getItem(self, "Assign images", prompt, [*self._list_annotators(), ""])
            if is_accepted:
                project, description = self._state.project, f"Assigned {len(records):,} images to {name or 'nobody'}"
                self._history.change_project(description, project, assign_images(project, records, name.strip()))
