"""Requests proposals for the current image and encodes the next image ahead."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, QTimer, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.errors import FileError
from ....annotation.model import Annotation, Status
from ..background import BackgroundExecutor
from ..canvas.viewport import Box
from ..context import WindowContext
from ..worker.client import WorkerRequest
from .carry_over import ExemplarCarrier
from .session import EditorSession

if TYPE_CHECKING:
    from ....annotation.proposal import Proposal

BACKGROUND_WORDS_SETTING = "background_words"


class Proposer(QObject):
    state_changed = Signal()
    proposal_replaced = Signal()
    """`original` changed."""

    def __init__(
        self,
        context: WindowContext,
        session: EditorSession,
        carrier: ExemplarCarrier,
        get_visible_box: Callable[[], Box],
        get_next_record: Callable[[], ImageRecord | None],
    ) -> None:
        super().__init__()
        self._context, self._session, self._carrier = context, session, carrier
        self._get_visible_box, self._get_next_record = get_visible_box, get_next_record
        self.original: Proposal | None = None
        """The model's complete proposal, before rescoring."""
        self.is_enabled = False
        self.progress = 0.0
        self.failure = ""
        self._was_finished = False
        self._request: WorkerRequest | None = None
        self._prefetch: tuple[ImageRecord, WorkerRequest] | None = None
        self._executor = BackgroundExecutor("calibration")
        # The timer merges the triggers of one event, and runs after the edit is painted.
        self._timer = QTimer(self, singleShot=True, interval=20)
        self._timer.timeout.connect(self._send_request)
        session.image_opened.connect(self._start_image)
        session.edited.connect(self._resume_if_reopened)
        session.boxes_changed.connect(self.request_proposal)
        carrier.inherited_changed.connect(self.request_if_incomplete)

    @property
    def is_running(self) -> bool:
        return self._request is not None or self._timer.isActive()

    def request_if_incomplete(self) -> None:
        if self._session.is_complete or self._session.annotation.status is Status.EXCLUDED:
            self._discard_proposal()
        else:
            self.request_proposal()

    def request_proposal(self) -> None:
        session = self._session
        is_other_tools_work = session.is_complete and not session.annotation.is_finished
        is_editable = self.is_enabled and session.record is not None and not session.read_only_reason
        if not is_editable or is_other_tools_work or not self._carrier.can_propose:
            self._discard_proposal()
            return
        self.cancel_request()
        self._timer.start()
        self.state_changed.emit()

    def cancel_request(self) -> None:
        """Stop the running request. The points that are already shown stay."""
        self._timer.stop()
        if self._request is not None:
            self._request.cancel()
        self._request, self.progress, self.failure = None, 0.0, ""
        self.state_changed.emit()

    def record_finished(self, annotation: Annotation) -> None:
        """Recalibrate the prediction intervals with the errors that the user corrected in `annotation`."""
        from ....inference.calibration import record_observations

        model_path, directory = self._context.model_path, self._context.directory
        record, proposal = self._session.record, self.original
        if record and directory and proposal is not None:
            self._executor.submit(
                lambda: record_observations(model_path, directory, record, proposal, annotation),
                on_error=self._context.post_message,
            )

    def shut_down(self) -> None:
        self.is_enabled = False
        self._timer.stop()
        self._executor.shut_down(finish_queued=True)

    def _discard_proposal(self) -> None:
        self.cancel_request()
        self._set_original(None)
        if self._session.proposal is not None:
            self._session.set_proposal(None)

    def _set_original(self, proposal: Proposal | None) -> None:
        self.original = proposal
        self.proposal_replaced.emit()

    def _resume_if_reopened(self) -> None:
        was_finished, self._was_finished = self._was_finished, self._session.annotation.is_finished
        if was_finished and not self._was_finished and self.original is None:
            self.request_if_incomplete()

    def _start_image(self) -> None:
        self._was_finished = self._session.annotation.is_finished
        if self._prefetch and self._prefetch[0] != self._session.record:
            self._prefetch[1].cancel()
        self._prefetch = None
        self._set_original(None)
        self.request_if_incomplete()

    def _send_request(self) -> None:
        assert self._session.record is not None
        self._request = request = self._context.worker.propose(
            self._session.record,
            self._session.annotation,
            self._carrier.carried,
            viewport=self._get_visible_box(),
            background_words=self._context.read_list_setting(BACKGROUND_WORDS_SETTING),
        )
        request.partial_received.connect(self._show_partial_proposal)
        request.value_received.connect(self._show_proposal)
        request.finished.connect(self._finish_request)
        request.failed.connect(self._report_failure)

    def _show_partial_proposal(self, proposal: Proposal) -> None:
        self.progress = proposal.progress
        # A complete proposal stays until its successor is complete, so that points do not vanish and return.
        if self.original is None:
            self._session.set_proposal(proposal)
        self.state_changed.emit()

    def _show_proposal(self, proposal: Proposal) -> None:
        from ....inference.calibration import load_calibration

        if self._context.directory is not None:
            try:
                calibration = load_calibration(self._context.model_path, self._context.directory, proposal.calibration)
                proposal = replace(proposal, calibration=calibration)
            except FileError as error:
                self._context.post_message(str(error))
        self._session.set_proposal(proposal)
        self._set_original(proposal)

    def _finish_request(self) -> None:
        self._request = None
        self.state_changed.emit()
        if self._prefetch:
            self._prefetch[1].cancel()
        if record := self._get_next_record():
            exemplars = self._carrier.add_model_exemplars(self._context.active_exemplars)
            self._prefetch = record, self._context.worker.prepare_image(record, exemplars)

    def _report_failure(self, message: str) -> None:
        self._request, self.failure = None, message
        self.state_changed.emit()
