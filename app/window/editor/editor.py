"""Connects the controllers of the current image, opens images and finishes them."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QObject, Qt
from PySide6.QtWidgets import QMessageBox

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.model import Status
from ....annotation.proposal import finish_annotation
from ..canvas.viewport import Point
from ..context import WindowContext
from .editor_canvas import EditorCanvas
from .exemplars import ExemplarController
from .files import FileController, LoadedDocument
from .image_list import ImageListPanel
from .image_loader import ImageLoader, ImagePreview
from .labels import LabelController
from .learning import LearningController
from .overlays import OverlayController
from .proposer import Proposer
from .quick_check_controller import QuickCheckController
from .session import EditorSession
from .sweep import Sweep


class Editor(QObject):
    """The panels and the menus take it; it knows none of them."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self.context = context
        self.session = session = EditorSession(context.directory_state)
        self.canvas = canvas = EditorCanvas(session)
        self.files = FileController(session)
        self.labels = LabelController(session, canvas)
        self.image_list = ImageListPanel(context, session)
        self.loader = ImageLoader(canvas, self._predict_next_record)
        self.exemplars = ExemplarController(session, self.loader)
        self.proposer = Proposer(
            context, session, self.exemplars.may_have_exemplars, lambda: canvas.viewport.box, self._predict_next_record
        )
        self.learning = LearningController(session, canvas)
        self.overlays = OverlayController(session, canvas)
        self.sweep = Sweep(session, canvas)
        self.checker = QuickCheckController(session, self.loader, self.learning, self.overlays)
        self.return_to_origin: Callable[[], object] | None = None
        """Set while the current image was requested by another workspace, to which finishing it returns."""
        self.loader.failed.connect(self.files.report_unreadable)
        self.image_list.record_requested.connect(self.open_record)
        self.files.image_renamed.connect(self.open_record)
        self.exemplars.pins_changed.connect(self.proposer.count_again)
        self.proposer.result_received.connect(self.exemplars.show_result)

    def open_record(self, record: ImageRecord, position: Point | None = None) -> None:
        """Show `record`, zoomed in on `position` if given."""
        self.canvas.setFocus()
        if record == self.session.record and self.canvas.pyramid is not None:
            self._focus_position(position)
            return
        read_preview = self.loader.create_preview_reader(record)

        def read_files() -> tuple[LoadedDocument, ImagePreview | None]:
            loaded = self.files.read_document(record)
            try:
                return loaded, read_preview(loaded.document.annotation)
            except FileError as error:
                return replace(loaded, read_only_reason=loaded.read_only_reason or str(error)), None

        def show_files(loaded: LoadedDocument, preview: ImagePreview | None) -> None:
            if preview:
                self.loader.show_image(record, loaded.document.annotation, preview)
            self.files.open_document(record, loaded)
            self._focus_position(position)

        self.loader.clear()
        self.files.suspend()
        if not self.image_list.queue:
            self.return_to_origin = None
        self.files.run_read(record, read_files, lambda result: show_files(*result))

    def close_image(self) -> None:
        self.loader.clear()
        self.files.suspend()
        self.files.open_empty_document(None)

    def open_neighbor(self, step: int) -> None:
        if record := self.image_list.get_neighbor(step):
            self.open_record(record)
        else:
            self.session.message_posted.emit(f"This is the {'last' if step > 0 else 'first'} image of the list.")

    def check_cell(self) -> None:
        if self.sweep.cells and self._check_proposal_settled():
            self.sweep.check_current_cell()

    def finish_image(self) -> None:
        """Accept the visible points, mark the image finished, and open the next one to label."""
        session, annotation = self.session, self.session.annotation
        if not session.check_editable() or not self._check_proposal_settled():
            return
        session.update_proposed()
        has_new_label = not set(annotation.objects.label_names) <= set(annotation.finished_labels)
        is_new_finish = not annotation.is_finished or has_new_label or len(session.proposed) > 0
        if not is_new_finish or annotation.status is Status.EXCLUDED:
            self._open_next_image()
        elif doubt := self._describe_unchecked_part():
            self._ask_to_finish(f"{doubt} Finish the image as it is?", QMessageBox.StandardButton.No)
        elif not any(session.counts.values()):
            self._ask_to_finish("No object is marked. Finish the image with count 0?", QMessageBox.StandardButton.Yes)
        else:
            self._accept_and_continue()

    def _focus_position(self, position: Point | None) -> None:
        if position is not None:
            self.canvas.focus_point(position)

    def _predict_next_record(self) -> ImageRecord | None:
        return self.image_list.get_neighbor(1) if self.session.is_complete else self.image_list.get_next_to_label()

    def _check_proposal_settled(self) -> bool:
        """Return whether points may be confirmed as complete. The hint bar says why not."""
        if self.loader.is_blank:
            return False
        if self.proposer.is_running:
            self.session.message_posted.emit("Still counting. Wait for it, or press Esc to cancel it.")
        return not self.proposer.is_running

    def _describe_unchecked_part(self) -> str:
        if self.proposer.is_interrupted:
            return "Counting did not complete, so objects may be missing."
        checked_cells = set(self.session.annotation.checked_cells)
        cells = self.sweep.list_cells() if checked_cells and not self.session.is_complete else []
        if checked_cells.issuperset(cells):
            return ""
        return f"Only {len(checked_cells.intersection(cells))} of {len(cells)} cells of the sweep are checked."

    def _ask_to_finish(self, question: str, default_button: QMessageBox.StandardButton) -> None:
        buttons, record = QMessageBox.StandardButton, self.session.record
        box = QMessageBox(QMessageBox.Icon.Question, "Finish Image", question, buttons.Yes | buttons.No, self.canvas)
        box.button(buttons.Yes).setText("&Finish")
        box.button(buttons.No).setText("&Keep Working")
        box.setDefaultButton(default_button)
        box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        box.accepted.connect(lambda: self._accept_and_continue() if record == self.session.record else None)
        box.open()

    def _accept_and_continue(self) -> None:
        session = self.session
        labels = session.project.labels or [session.active_label]
        session.apply_edit(finish_annotation(session.annotation, session.proposal, labels=labels))
        self._open_next_image()

    def _open_next_image(self) -> None:
        record = self.image_list.get_next_to_label()
        if self.return_to_origin and not (record and self.image_list.queue):
            self.return_to_origin()
        elif record:
            self.open_record(record)
        else:
            self.sweep.stop()
            self.session.message_posted.emit("Every image of the list is done.")
