"""The Review workspace: its pages, undo, and the banner for failures."""

from functools import partial
from typing import override

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QStackedWidget, QTabBar, QWidget

from ....annotation.dataset import ImageRecord
from ....inference.review.qualification import QualificationGrade
from ..context import WindowContext
from ..theme import create_label, escape_tooltip
from .compare_page import ComparePage
from .contact_sheet_page import ContactSheetPage
from .findings_page import FindingsPage
from .history import ReviewHistory
from .project_page import ProjectPage
from .queue_page import QueuePage
from .state import ReviewState
from .statistics_page import StatisticsPage
from .widgets import KeyButton, add_shortcut, create_column, create_panel, create_row

_REFRESH_INTERVAL_MILLISECONDS = 30_000


class ReviewWorkspace(QWidget):
    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._context = context
        self.state = state = ReviewState(context)
        self.history = history = ReviewHistory(state)
        self.queue_page = QueuePage(state, history)
        self.findings_page = FindingsPage(state, history)
        self.contact_sheet_page = ContactSheetPage(state, history, self.queue_page.table.get_current_row)
        self.compare_page = ComparePage(state)
        self.statistics_page = StatisticsPage(state)
        self.project_page = ProjectPage(state, history)
        pages = {
            "Queue": self.queue_page,
            "Findings": self.findings_page,
            "Contact sheet": self.contact_sheet_page,
            "Compare": self.compare_page,
            "Statistics": self.statistics_page,
            "Project": self.project_page,
        }
        self._tabs, self._pages = QTabBar(drawBase=False, expanding=False), QStackedWidget()
        self._tabs.setProperty("role", "workspaces")
        self._tabs.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        for index, (title, page) in enumerate(pages.items()):
            self._tabs.addTab(title)
            self._tabs.setTabToolTip(index, f"Key: {index + 1}")
            self._pages.addWidget(page)
            add_shortcut(self._pages, (str(index + 1),), partial(self.show_page, page))
        self._undo_button = KeyButton("Undo", history.undo, "Ctrl+Z")
        self._redo_button = KeyButton("Redo", history.redo, "Ctrl+Y", "Ctrl+Shift+Z")
        self.error_label = create_label(role="warning", is_wrapped=True)
        close_button = KeyButton("Close", self._hide_error, "Esc")
        self._error_banner = create_panel(create_row(self.error_label, close_button, stretched=self.error_label), 6)
        header = create_row(
            self._tabs, None, KeyButton("Refresh", state.refresh, "F5"), self._undo_button, self._redo_button
        )
        header.setContentsMargins(8, 2, 8, 0)
        self._content = create_panel(create_column(header, self._pages, self._error_banner, stretched=self._pages), 0)
        self._placeholder = create_label(
            "Open a directory of annotated images to review it: File > Open directory.", "muted"
        )
        self._placeholder.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setLayout(create_column(self._content, self._placeholder))
        self._refresh_timer = QTimer(self, interval=_REFRESH_INTERVAL_MILLISECONDS)
        self._refresh_timer.timeout.connect(self._refresh_if_loaded)
        self._tabs.currentChanged.connect(self._show_page_at)
        self.project_page.team_panel.test_graded.connect(self._show_grade)
        self.queue_page.findings_requested.connect(self._show_findings)
        state.error_reported.connect(self._show_error)
        history.changed.connect(self._update_history_buttons)
        context.directory_changed.connect(self._open_directory)
        context.annotation_saved.connect(state.reload_record)
        self._open_directory()

    def show_page(self, page: QWidget) -> None:
        self._tabs.setCurrentIndex(self._pages.indexOf(page))

    def shut_down(self) -> None:
        self._refresh_timer.stop()
        self._context.directory_changed.disconnect(self._open_directory)
        self._context.annotation_saved.disconnect(self.state.reload_record)
        pages = self.queue_page, self.findings_page, self.contact_sheet_page, self.compare_page, self.project_page
        for page in pages:
            page.shut_down()
        self.state.shut_down()

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._context.flush_edits()
        self.state.refresh()
        self._refresh_timer.start()
        self._show_page_at(self._tabs.currentIndex())

    @override
    def hideEvent(self, event: QHideEvent) -> None:
        self._refresh_timer.stop()

    def _refresh_if_loaded(self) -> None:
        if self.state.is_loaded:
            self.state.refresh()

    def _open_directory(self) -> None:
        self.state.clear()
        self.project_page.discard_edits()
        self._content.setVisible(self._context.directory is not None)
        self._placeholder.setVisible(self._context.directory is None)
        if self.isVisible():
            self.state.refresh()

    def _show_page_at(self, index: int) -> None:
        self._pages.setCurrentIndex(index)
        if page := self._pages.currentWidget():
            page.setFocus()

    def _show_findings(self, record: ImageRecord) -> None:
        self.show_page(self.findings_page)
        self.findings_page.select_record(record)

    def _show_grade(self, grade: QualificationGrade) -> None:
        result = grade.result
        note = (
            f"{result.annotator} {'passed' if result.is_passed else 'failed'}: "
            f"F1 {result.f1:.3f}, mean count error {result.relative_error:.1%}."
        )
        self.compare_page.show_comparisons(grade.comparisons, "the reference", result.annotator, note)
        self.show_page(self.compare_page)

    def _show_error(self, message: str) -> None:
        self.error_label.setText(message)
        self._error_banner.show()

    def _hide_error(self) -> None:
        self.error_label.clear()
        self._error_banner.hide()

    def _update_history_buttons(self) -> None:
        self._hide_error()
        for button, steps in (
            (self._undo_button, self.history.undo_steps),
            (self._redo_button, self.history.redo_steps),
        ):
            button.setEnabled(bool(steps))
            button.setToolTip(escape_tooltip(steps[-1].description) if steps else "")
