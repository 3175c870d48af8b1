"""The Annotate workspace: lays out the editor's panels, and follows the open directory."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QByteArray
from PySide6.QtWidgets import QSplitter, QStackedWidget, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.model import Status, get_user_name
from ....annotation.project import Completeness
from ..context import WindowContext
from ..notices import NoticeBar
from ..tasks import WindowTimer
from ..theme import STATUS_TITLES
from ..widgets.layout import create_column, create_panel
from .commands import EditorCommands
from .editor import Editor
from .hint_bar import HintBar
from .side_panel import SidePanel
from .size_dialogs import ScaleDialog


class AnnotateWorkspace(QWidget):
    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self.context = context
        self._state = context.directory_state
        self._is_active = False
        self.editor = editor = Editor(context)
        self._session = editor.session
        self.notices = NoticeBar()
        self.hint_bar = HintBar(editor)
        self.side_panel = SidePanel(editor)
        self.commands = EditorCommands(editor, self.side_panel)
        # Deferred, because a request for a specific image often follows a change of directory.
        self._first_image_timer = WindowTimer(self, 0, self._open_first_image)
        self._pages = QStackedWidget()
        self._splitter = QSplitter(childrenCollapsible=True)
        self._lay_out()
        self._connect_signals()

    def _lay_out(self) -> None:
        column = create_column(self.hint_bar, self.notices, self.editor.canvas, stretched=self.editor.canvas, spacing=0)
        self._pages.addWidget(create_panel(column, 0))
        self._pages.addWidget(self.editor.checker.view)
        for widget in (self.editor.image_list, self._pages, self.side_panel):
            self._splitter.addWidget(widget)
        self._splitter.setStretchFactor(1, 1)
        self._splitter.setCollapsible(1, False)
        self._splitter.setSizes([250, 900, 300])
        if isinstance(state := self.context.settings.value("editor/splitter"), QByteArray):
            self._splitter.restoreState(state)
        self.setLayout(create_column(self._splitter))
        self.setFocusProxy(self.editor.canvas)

    def _connect_signals(self) -> None:
        state, canvas = self._state, self.editor.canvas
        self.context.closing.connect(self._close)
        state.replaced.connect(self._leave_directory)
        state.opened.connect(self._list_records)
        state.summaries_changed.connect(self._follow_other_images)
        for signal in (state.project_changed, state.summaries_changed, state.scan_finished):
            signal.connect(self._load_project)
        for signal in (canvas.pointer_moved, canvas.view_changed):
            signal.connect(state.postpone_scan)
        canvas.line_drawn.connect(lambda start, end: ScaleDialog(self._session, (start, end), self).open())
        self.editor.checker.toggled.connect(self._show_quick_check)
        self.editor.labels.rewrite_started.connect(self._suspend_for_rewrite)
        self.editor.labels.rewrite_ended.connect(self._resume_after_rewrite)
        self.editor.image_list.search_field.left.connect(canvas.setFocus)
        self.editor.proposer.state_changed.connect(self._show_notices)
        self._session.changed.connect(self._show_notices)
        self._session.image_opened.connect(self._remember_image)

    def set_active(self, is_active: bool) -> None:
        """While another workspace is shown, the editor holds no lock and runs no proposal."""
        if is_active == self._is_active:
            return
        self._is_active = self.editor.proposer.is_enabled = is_active
        if is_active:
            self.editor.canvas.setFocus()
            self.editor.files.resume()
            if self._session.record and self._session.is_loading:
                self.editor.open_record(self._session.record)
            self.editor.exemplars.reload_pins()
            self.editor.proposer.request_if_missing()
            self._first_image_timer.start()
        else:
            self.editor.return_to_origin = None
            self.editor.checker.stop()
            self._set_queue(())
            self._state.flush_edits()
            self.editor.files.suspend()
            self.editor.proposer.cancel_request()

    def open_check_queue(self, records: Sequence[ImageRecord]) -> None:
        """Show only what is needed to check counts by eye. Finishing an image opens the next of `records`."""
        self._set_queue(records)
        self.editor.open_record(records[0])

    def _set_queue(self, records: Sequence[ImageRecord]) -> None:
        if records or self.editor.image_list.queue:
            self.editor.image_list.queue = records
            self.editor.image_list.arrange_rows()
            self.editor.image_list.setVisible(not records)
            self.side_panel.set_simplified(bool(records))
            self.commands.set_simplified(bool(records))

    def _show_quick_check(self, is_shown: bool) -> None:
        self._pages.setCurrentIndex(int(is_shown))
        (self.editor.checker.view if is_shown else self.editor.canvas).setFocus()

    def _close(self) -> None:
        self.context.settings.setValue("editor/splitter", self._splitter.saveState())
        self.set_active(False)

    def _load_project(self) -> None:
        previous_settings = self._get_count_settings()
        self._session.load_projects()
        if self._get_count_settings() != previous_settings:
            self.editor.proposer.count_again()

    def _get_count_settings(self) -> object:
        project, image_project = self._session.project, self._session.image_project
        return project.match, project.background_words, image_project.size_ranges, image_project.scale_line

    def _follow_other_images(self, records: list[ImageRecord]) -> None:
        """What a user checks in another workspace teaches the count here too."""
        if not self._is_active and set(records) - {self._session.record}:
            self.editor.proposer.count_again()

    def _leave_directory(self) -> None:
        self.editor.close_image()
        self.editor.image_list.reset()
        self.editor.exemplars.clear()
        self.editor.exemplars.reload_pins()

    def _list_records(self) -> None:
        self.editor.image_list.arrange_rows()
        self._first_image_timer.start()

    def _remember_image(self) -> None:
        if self._session.record is not None:
            self.context.settings.setValue(
                self.context.get_directory_key("last_image"), str(self._session.record.image_path)
            )

    def _open_first_image(self) -> None:
        if self._is_active and self.isEnabled() and self._session.record is None and (records := self._state.records):
            # MaskCount 0.1 wrote the key "image", by which the migration recognizes its directories.
            settings, get_key = self.context.settings, self.context.get_directory_key
            name = settings.value(get_key("last_image"), settings.value(get_key("image")))
            self.editor.open_record(next((record for record in records if str(record.image_path) == name), records[0]))

    def _suspend_for_rewrite(self) -> None:
        self.setEnabled(False)
        self.editor.close_image()
        self.editor.files.forget_documents()
        self._session.message_posted.emit("Changing the label in every image…")

    def _resume_after_rewrite(self, outcome: str) -> None:
        self.setEnabled(True)
        self.editor.exemplars.clear()
        self.editor.exemplars.reload_pins()
        self._open_first_image()
        self._session.message_posted.emit(outcome)

    def _answer_completeness(self, is_complete: bool) -> None:
        self._state.update_project(lambda project: replace(project, external_files_complete=is_complete))
        self.editor.proposer.request_if_incomplete()

    def _describe_review_state(self) -> str:
        session, annotation = self._session, self._session.annotation
        if annotation.status in (Status.NEEDS_REWORK, Status.EXCLUDED) and annotation.events:
            event = annotation.events[-1]
            return f"{STATUS_TITLES[annotation.status]}: {event.reason or 'no reason given'} ({event.author})"
        assignee = self._state.get_assignee(session.record) if session.record else None
        return f"This image is assigned to {assignee}." if assignee and assignee != get_user_name() else ""

    def _show_notices(self) -> None:
        session, notices = self._session, self.notices
        notices.set_notice("read-only", session.read_only_reason)
        notices.set_notice("review", self._describe_review_state())
        notices.set_notice(
            "proposal", self.editor.proposer.failure, {"Try again": self.editor.proposer.request_proposal}
        )
        # The question stays until it is answered, so that the canvas does not move during an edit.
        if session.image_project.external_files_complete is not None or session.record is None:
            notices.set_notice("external", "")
        elif session.annotation.status is Status.EXTERNAL and not session.annotation.is_imported_complete:
            question = "This directory has files from another tool. Do they mark every object?"
            if session.image_project.get_completeness(session.annotation) is Completeness.HINTS:
                question += " This one may hold only hints."
            answers = {
                "Yes, they are complete": partial(self._answer_completeness, True),
                "No, find the rest": partial(self._answer_completeness, False),
            }
            notices.set_notice("external", question, answers)
