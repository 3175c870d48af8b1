"""Requests counts of the current image from the worker, and has the next image counted ahead."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QObject, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.edits import remove_unconfirmed_objects
from ....annotation.model import Status
from ....annotation.proposal import Proposal, accept_candidates
from ....inference.questions import find_other_match_candidates
from ....inference.result import ImageResult
from ..canvas.viewport import Box
from ..context import WindowContext
from ..tasks import WindowTimer
from ..worker.client import WorkerTask
from ..worker.process import Priority, count_image, prefetch_image
from .session import EditorSession
from .snapshot import Snapshot, is_match_warning


class Proposer(QObject):
    state_changed = Signal()
    result_received = Signal(object)
    """The ImageResult."""

    def __init__(
        self,
        context: WindowContext,
        session: EditorSession,
        may_have_exemplars: Callable[[], bool],
        get_visible_box: Callable[[], Box],
        get_next_record: Callable[[], ImageRecord | None],
    ) -> None:
        super().__init__()
        self._session = session
        self._may_have_exemplars = may_have_exemplars
        self._get_visible_box = get_visible_box
        self._get_next_record = get_next_record
        self.is_enabled = False
        self.progress = 0.0
        self.failure = ""
        self._is_result_pending = False
        self._was_complete = False
        self._task = WorkerTask(
            context.worker,
            self._show_result,
            self._report_failure,
            self._count_ahead,
            self._show_partial_proposal,
            Priority.PROPOSAL,
        )
        self._prefetch_task = WorkerTask(context.worker, priority=Priority.PREFETCH)
        self._prefetched_record: ImageRecord | None = None
        # The timer merges the triggers of one event, and runs after the edit is painted.
        self._timer = WindowTimer(self, 20, self._send_request)
        session.image_opened.connect(self._start_image)
        session.edited.connect(self._follow_edit)
        session.boxes_changed.connect(self._follow_boxes)
        context.directory_state.model_changed.connect(self._follow_model)
        context.directory_state.scan_finished.connect(self._request_unless_interrupted)

    @property
    def is_running(self) -> bool:
        return self._task.is_running or self._timer.isActive()

    @property
    def is_interrupted(self) -> bool:
        """Whether the last request failed or was cancelled, so that objects may be missing."""
        return self._is_result_pending and not self.is_running

    def count_again(self) -> None:
        """Replace the count, whose settings or training data have changed; if disabled, on the next request."""
        self._session.forget_snapshots()
        self.request_if_incomplete()

    def request_if_missing(self) -> None:
        if not self._session.has_current_count and not self.is_running:
            self.request_if_incomplete()

    def _follow_model(self) -> None:
        """A model that is fine-tuned in the background must not move the points that the user is correcting."""
        if not (self._session.has_current_count and self._session.has_corrections):
            self.count_again()

    def request_if_incomplete(self) -> None:
        if self._session.is_complete or self._session.annotation.status is Status.EXCLUDED:
            self._withdraw_request()
        else:
            self.request_proposal()

    def request_proposal(self) -> None:
        session = self._session
        self._withdraw_request()
        is_imported = session.is_complete and not session.annotation.is_finished
        if not self.is_enabled or session.record is None or session.read_only_reason or is_imported:
            return
        if self._may_have_exemplars():
            self._is_result_pending = True
            self._timer.start()
            self.state_changed.emit()
        elif session.snapshot is not None:
            session.set_snapshot(None)

    def cancel_request(self) -> None:
        """Stop the running request. The points that are already shown stay."""
        self._timer.stop()
        self._task.cancel()
        self.progress = 0.0
        self.failure = ""
        self.state_changed.emit()

    def _withdraw_request(self) -> None:
        self._is_result_pending = False
        self.cancel_request()

    def _follow_boxes(self) -> None:
        if self._session.has_current_count:
            self._withdraw_request()
        else:
            self.request_proposal()

    def _request_unless_interrupted(self) -> None:
        if not self.is_interrupted:
            self.request_if_missing()

    def _follow_edit(self, is_new: bool) -> None:
        """Undo can return to a revision that was left before its count arrived."""
        was_complete, self._was_complete = self._was_complete, self._session.is_complete
        if not is_new or (was_complete and not self._was_complete):
            self._request_unless_interrupted()

    def _start_image(self) -> None:
        self._was_complete = self._session.is_complete
        if self._prefetched_record != self._session.record:
            self._prefetch_task.cancel()
        self.request_if_incomplete()

    def _send_request(self) -> None:
        session = self._session
        assert session.record is not None
        # A finished image is counted only for a label that it lacks; the other labels' candidates stay hidden.
        annotation = replace(session.annotation, status=Status.DRAFT) if session.is_complete else session.annotation
        self._task.start(count_image, session.record, annotation, self._get_visible_box())

    def _show_partial_proposal(self, proposal: Proposal) -> None:
        self.progress = proposal.progress
        # A complete proposal stays until its successor is complete, so that points do not vanish and return.
        if self._session.snapshot is None or self._session.snapshot.result is None:
            self._session.set_snapshot(Snapshot(proposal))
        self.state_changed.emit()

    def _show_result(self, result: ImageResult | None) -> None:
        """A change of the boxes cancels the request, so `result` is that of the current ones."""
        session, previous, inputs = self._session, self._session.snapshot, self._session.count_inputs
        self._is_result_pending = False
        if result is None or result.proposal is None:
            session.set_snapshot(None)
            return
        # What a box changes is highlighted once the user has begun to correct; the first boxes change everything.
        is_highlighted = previous and previous.inputs not in (None, inputs) and session.has_corrections
        baseline = previous.proposal if previous and is_highlighted else None
        is_asked = any(map(is_match_warning, result.warnings))
        other_rows = find_other_match_candidates(session.annotation, result.proposal) if is_asked else slice(0)
        other_points = result.proposal.points[other_rows]
        session.set_snapshot(
            Snapshot(result.proposal, result, inputs, baseline=baseline, other_match_points=other_points)
        )
        if session.annotation.status is Status.UNREVIEWED:
            self._replace_unreviewed_points(result.proposal)
        if is_highlighted or result.annotation != session.annotation:
            session.snapshot_outdated.emit()
        self.result_received.emit(result)

    def _replace_unreviewed_points(self, proposal: Proposal) -> None:
        """Show the points that `count` would write now, instead of adding them to those of an earlier run."""
        session = self._session
        recounted = accept_candidates(remove_unconfirmed_objects(session.annotation), proposal)
        if len(session.proposed) or recounted.counts != session.annotation.counts:
            session.load_annotation(recounted)

    def _count_ahead(self) -> None:
        self.state_changed.emit()
        self._prefetch_task.cancel()
        self._prefetched_record = self._get_next_record()
        if self._prefetched_record:
            self._prefetch_task.start(prefetch_image, self._prefetched_record)

    def _report_failure(self, message: str) -> None:
        self.failure = message
        self.state_changed.emit()
