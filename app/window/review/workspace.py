"""The Review workspace: its pages and undo."""

from functools import partial
from typing import override

from PySide6.QtCore import Qt
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from ....annotation.dataset import ImageRecord
from ....inference.review.qualification import QualificationGrade
from ..context import WindowContext
from ..tasks import WindowTimer
from ..theme import create_label, escape_tooltip
from ..widgets.controls import add_shortcut, create_button, create_tab_bar
from ..widgets.layout import create_column, create_panel, create_row
from .actions import ReviewActions
from .compare_page import ComparePage
from .contact_sheet_page import ContactSheetPage
from .finding_store import FindingStore
from .findings_page import FindingsPage
from .project_page import ProjectPage
from .queue_page import QueuePage
from .statistics_page import StatisticsPage

_REFRESH_INTERVAL_MILLISECONDS = 30_000


class ReviewWorkspace(QWidget):
    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._state = state = context.directory_state
        self.review_actions = actions = ReviewActions(context)
        self.store = FindingStore(context)
        self.queue_page = QueuePage(actions, self.store)
        self.findings_page = FindingsPage(actions, self.store)
        self.contact_sheet_page = ContactSheetPage(actions, self.queue_page.table.get_current_row)
        self.compare_page = ComparePage(actions)
        self.statistics_page = StatisticsPage(state)
        self.project_page = ProjectPage(actions)
        pages = {
            "Queue": self.queue_page,
            "Findings": self.findings_page,
            "Contact sheet": self.contact_sheet_page,
            "Compare": self.compare_page,
            "Statistics": self.statistics_page,
            "Project": self.project_page,
        }
        self._tabs = create_tab_bar(pages)
        self._pages = QStackedWidget()
        for index, page in enumerate(pages.values()):
            self._tabs.setTabToolTip(index, f"Key: {index + 1}")
            self._pages.addWidget(page)
            add_shortcut(self._pages, (str(index + 1),), partial(self.show_page, page))
        self._undo_button = create_button("Undo", actions.undo, "Ctrl+Z")
        self._redo_button = create_button("Redo", actions.redo, "Ctrl+Y", "Ctrl+Shift+Z")
        header = create_row(
            self._tabs, None, create_button("Refresh", state.refresh, "F5"), self._undo_button, self._redo_button
        )
        header.setContentsMargins(8, 2, 8, 0)
        self._content = create_panel(create_column(header, self._pages, stretched=self._pages), 0)
        self._placeholder = create_label(
            "Open a directory of annotated images to review it: File > Open directory.", "muted"
        )
        self._placeholder.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.setLayout(create_column(self._content, self._placeholder))
        self._refresh_timer = WindowTimer(self, _REFRESH_INTERVAL_MILLISECONDS, state.refresh, repeats=True)
        self._tabs.currentChanged.connect(self._show_page_at)
        self.project_page.team_panel.test_graded.connect(self._show_grade)
        self.queue_page.findings_requested.connect(self._show_findings)
        state.history_changed.connect(self._update_history_buttons)
        state.replaced.connect(self._show_content)
        self._update_history_buttons()
        self._show_content()

    def show_page(self, page: QWidget) -> None:
        self._tabs.setCurrentIndex(self._pages.indexOf(page))

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self.store.set_active(True)
        self._refresh_timer.start()
        self._show_page_at(self._tabs.currentIndex())

    @override
    def hideEvent(self, event: QHideEvent) -> None:
        self.store.set_active(False)
        self._refresh_timer.stop()

    def _show_content(self) -> None:
        self._content.setVisible(self._state.path is not None)
        self._placeholder.setVisible(self._state.path is None)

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

    def _update_history_buttons(self) -> None:
        history = self._state.history
        for button, description in (
            (self._undo_button, history.undo_description),
            (self._redo_button, history.redo_description),
        ):
            button.setEnabled(description is not None)
            button.setToolTip(escape_tooltip(description) if description else "")
