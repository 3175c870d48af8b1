"""The Annotate workspace: assembles the editor's parts, and opens and finishes images."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QByteArray, QTimer
from PySide6.QtWidgets import QSplitter, QVBoxLayout, QWidget

from ....annotation.dataset import ImageRecord
from ....annotation.document import AnnotationDocument
from ....annotation.errors import FileError
from ....annotation.model import Annotation, Status, get_user_name
from ....annotation.project import Project, read_project
from ..canvas.viewport import Point
from ..context import WindowContext
from ..notices import NoticeBar
from ..theme import STATUS_TITLES
from .carry_over import ExemplarCarrier
from .commands import EditorCommands
from .editor_canvas import EditorCanvas
from .files import FileController
from .hint_bar import HintBar
from .image_list import ImageListPanel
from .image_loader import ImageLoader
from .overlays import OverlayController
from .prompts import Prompts
from .proposer import Proposer
from .rescorer import Rescorer
from .session import EditorSession
from .side_panel import SidePanel
from .spot_navigator import SpotNavigator
from .sweep import Sweep


class AnnotateWorkspace(QWidget):
    def __init__(self, context: WindowContext, window_notices: NoticeBar) -> None:
        """`window_notices` shows the notices about saving, which must be visible in every workspace."""
        super().__init__()
        self.context = context
        self.return_to_origin: Callable[[], object] | None = None
        """Set while the current image was requested by another workspace, to which finishing it returns."""
        self._is_active = False
        self._warned_record: ImageRecord | None = None
        self.session = session = EditorSession()
        self.canvas = canvas = EditorCanvas(session)
        self.files = FileController(session)
        self.image_list = ImageListPanel(
            context, session, lambda: self.carrier.add_model_exemplars(context.active_exemplars)
        )
        self.loader = ImageLoader(self._predict_next_record)
        self.carrier = ExemplarCarrier(context, session, self.loader)
        self.proposer = Proposer(context, session, self.carrier, lambda: canvas.viewport.box, self._predict_next_record)
        self.rescorer = Rescorer(session, self.proposer, canvas)
        self.overlays = OverlayController(session, canvas)
        self.sweep = Sweep(session, canvas)
        self.spot_navigator = SpotNavigator(session, canvas)
        self.prompts = Prompts(self)
        self.notices = NoticeBar()
        self.hint_bar = HintBar(session, canvas, self.proposer, self.carrier, self.sweep)
        self.side_panel = SidePanel(self)
        self.commands = EditorCommands(self)
        # Deferred, because a request for a specific image often follows a change of directory.
        self._first_image_timer = QTimer(self, singleShot=True, interval=0)
        self._first_image_timer.timeout.connect(self._open_first_image)
        self._splitter = QSplitter(childrenCollapsible=True)
        self._lay_out()
        self._connect_signals()
        self.files.notice_changed.connect(window_notices.set_notice)

    def _lay_out(self) -> None:
        middle = QWidget()
        column = QVBoxLayout(middle)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addWidget(self.hint_bar)
        column.addWidget(self.notices)
        column.addWidget(self.canvas, 1)
        for widget in (self.image_list, middle, self.side_panel):
            self._splitter.addWidget(widget)
        self._splitter.setStretchFactor(1, 1)
        self._splitter.setCollapsible(1, False)
        self._splitter.setSizes([250, 900, 300])
        if isinstance(state := self.context.settings.value("editor/splitter"), QByteArray):
            self._splitter.restoreState(state)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._splitter)
        self.setFocusProxy(self.canvas)

    def _connect_signals(self) -> None:
        context, canvas = self.context, self.canvas
        context.directory_changed.connect(self._load_directory)
        context.flush_requested.connect(self.files.store.flush)
        context.reload_requested.connect(self.files.reload_annotation)
        self.files.saved.connect(context.annotation_saved)
        self.loader.full_image_loaded.connect(lambda: canvas.set_image(self.loader.full_pixels, keep_view=True))
        self.image_list.record_requested.connect(self.open_record)
        self.image_list.search_field.left.connect(canvas.setFocus)
        canvas.comment_requested.connect(self.prompts.add_comment)
        canvas.pointer_moved.connect(self.image_list.model.postpone_loading)
        canvas.view_changed.connect(self.image_list.model.postpone_loading)
        self.rescorer.rescored.connect(canvas.flash_changes)
        self.rescorer.rescored.connect(
            lambda appeared, disappeared: context.post_message(
                f"Learned from your corrections: {len(appeared)} added, {len(disappeared)} removed."
            )
        )
        self.session.changed.connect(self._show_notices)
        self.proposer.state_changed.connect(self._show_notices)

    def set_active(self, is_active: bool) -> None:
        """While another workspace is shown, the editor holds no lock and runs no proposal."""
        if is_active == self._is_active:
            return
        self._is_active = is_active
        self.proposer.is_enabled = is_active
        if not is_active:
            self.return_to_origin = None
            self.files.store.flush()
            self.files.suspend()
            self.proposer.cancel_request()
            return
        self.canvas.setFocus()
        self._load_project()
        self.files.resume()
        self._first_image_timer.start()
        if self.proposer.original is None:
            self.proposer.request_if_incomplete()

    def open_record(self, record: ImageRecord, position: Point | None = None) -> None:
        """Show `record`, zoomed in on `position` if given."""
        if record != self.session.record or self.canvas.pyramid is None:
            self.carrier.finish_image()
            self.files.suspend()
            document, failure = self.files.read_document(record)
            annotation, view_size = document.annotation, self.canvas.size() * self.devicePixelRatioF()
            try:
                pixels = self.loader.load_image(record, annotation, (view_size.width(), view_size.height()))
            except FileError as error:
                pixels, failure = None, failure or str(error)
            self.canvas.set_image(pixels, annotation.image_size)
            self._warned_record = self.return_to_origin = None
            self.files.open_document(record, document, failure)
            self.context.settings.setValue(self.context.get_directory_key("image"), str(record.image_path))
        self.canvas.setFocus()
        if position is not None:
            self.canvas.focus_point(position)

    def open_neighbor(self, step: int) -> None:
        if record := self.image_list.get_neighbor(step):
            self.open_record(record)
        else:
            self.session.message_posted.emit(f"This is the {'last' if step > 0 else 'first'} image of the list.")

    def check_proposal_settled(self) -> bool:
        """Return whether points may be confirmed as complete, and tell the user if not."""
        if self.proposer.is_running:
            self.session.message_posted.emit("Still counting. Wait for it, or press Esc to cancel it.")
        return not self.proposer.is_running

    def finish_image(self) -> None:
        """Accept the visible points, mark the image finished, and open the next one to label."""
        from ....annotation.proposal import finish_annotation

        session = self.session
        if not session.check_editable() or not self.check_proposal_settled():
            return
        session.update_proposed()
        has_new_label = not set(session.annotation.objects.label_names) <= set(session.annotation.finished_labels)
        is_new_finish = not session.annotation.is_finished or has_new_label or len(session.proposed) > 0
        if is_new_finish and session.annotation.status is not Status.EXCLUDED:
            is_partial = session.proposal is not None and session.proposal.progress < 1
            if (is_partial or not any(session.counts.values())) and self._warned_record != session.record:
                self._warned_record = session.record
                cause = "Only part of the image was counted" if is_partial else "No object is marked"
                session.message_posted.emit(f"{cause}. Press Enter again to finish it as it is.")
                return
            labels = session.project.labels if session.project else ()
            finished = finish_annotation(session.annotation, session.proposal, labels=labels or [session.active_label])
            session.apply_edit(finished)
            self.proposer.record_finished(finished)
        if self.return_to_origin:
            self.return_to_origin()
        elif record := self.image_list.get_next_to_label():
            self.open_record(record)
        else:
            self.sweep.stop()
            session.message_posted.emit("Every image of the list is done. Model ▸ Improve Model learns from them.")

    def shut_down(self) -> None:
        self.context.settings.setValue("editor/splitter", self._splitter.saveState())
        self.side_panel.display_panel.save_settings()
        self._first_image_timer.stop()
        for part in (self.files, self.proposer, self.rescorer, self.overlays, self.loader, self.image_list):
            part.shut_down()

    def _predict_next_record(self) -> ImageRecord | None:
        if self.session.is_complete:
            return self.image_list.get_neighbor(1)
        return self.image_list.get_next_to_label()

    def _load_project(self) -> None:
        if self.context.directory is not None:
            try:
                self.session.set_project(read_project(self.context.directory))
                self.notices.set_notice("project", "")
            except FileError as error:
                self.session.set_project(Project(self.context.directory))
                self.notices.set_notice("project", str(error))

    def _load_directory(self) -> None:
        self.loader.clear()
        self.canvas.set_image(None)
        self.files.suspend()
        self.files.open_document(None, AnnotationDocument(Annotation((1, 1))), "")
        self._load_project()
        self.image_list.load_directory()
        self._first_image_timer.start()

    def _open_first_image(self) -> None:
        if self._is_active and self.session.record is None and self.context.records:
            records, name = self.context.records, self.context.settings.value(self.context.get_directory_key("image"))
            self.open_record(next((record for record in records if str(record.image_path) == name), records[0]))

    def _answer_completeness(self, is_complete: bool) -> None:
        self.prompts.change_project(lambda project: replace(project, external_files_complete=is_complete))
        self.image_list.refresh()
        self.proposer.request_if_incomplete()

    def _describe_review_state(self) -> str:
        session, annotation = self.session, self.session.annotation
        if annotation.status in (Status.NEEDS_REWORK, Status.EXCLUDED) and annotation.events:
            event = annotation.events[-1]
            return f"{STATUS_TITLES[annotation.status]}: {event.reason or 'no reason given'} ({event.author})"
        assignee = session.project.get_assignee(session.record) if session.project and session.record else None
        return f"This image is assigned to {assignee}." if assignee and assignee != get_user_name() else ""

    def _show_notices(self) -> None:
        session, notices = self.session, self.notices
        notices.set_notice("read-only", session.read_only_reason)
        notices.set_notice("review", self._describe_review_state())
        notices.set_notice("proposal", self.proposer.failure, {"Try again": self.proposer.request_proposal})
        is_unanswered = session.project is not None and session.project.external_files_complete is None
        question = "This directory has files from another tool. Do they mark every object?"
        answers = {
            "Yes, they are complete": partial(self._answer_completeness, True),
            "No, find the rest": partial(self._answer_completeness, False),
        }
        # The question stays until it is answered, so that the canvas does not move during an edit.
        if not is_unanswered or session.record is None:
            notices.set_notice("external", "")
        elif session.annotation.status is Status.EXTERNAL:
            notices.set_notice("external", question, answers)
