"""Rescores the unconfirmed points in the background after each edit."""

from collections import OrderedDict
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QObject, QTimer, Signal

from ....annotation.regions import mask_points_in_boxes
from ..background import BackgroundExecutor
from ..canvas.viewport import Box
from .editor_canvas import EditorCanvas
from .proposer import Proposer
from .session import EditorSession

if TYPE_CHECKING:
    from ....annotation.proposal import Proposal

# Undoing further back than this computes the scores again instead of restoring them.
_RETAINED_REVISION_COUNT = 100
_CURSOR_RADIUS_IN_SIDES = 1.5


class Rescorer(QObject):
    rescored = Signal(object, object)
    """The (N, 2) points that appeared and the (M, 2) points that disappeared."""

    def __init__(self, session: EditorSession, proposer: Proposer, canvas: EditorCanvas) -> None:
        super().__init__()
        self._session, self._proposer, self._canvas = session, proposer, canvas
        self._proposals: OrderedDict[int, Proposal] = OrderedDict()
        """Document revision -> the proposal that was shown with it."""
        self._worked_boxes: list[Box] = []
        self._edited_view: Box | None = None
        self._executor = BackgroundExecutor("rescoring")
        self._timer = QTimer(self, singleShot=True, interval=25)
        self._timer.timeout.connect(self._start_rescoring)
        session.image_opened.connect(self._start_image)
        session.edited.connect(self._handle_edit)
        proposer.proposal_replaced.connect(self._start_proposal)

    @property
    def is_idle(self) -> bool:
        return self._executor.is_idle and not self._timer.isActive()

    def cancel_rescoring(self) -> None:
        self._timer.stop()
        self._executor.cancel_all()

    def shut_down(self) -> None:
        self._timer.stop()
        self._executor.shut_down()

    def _start_image(self) -> None:
        self._worked_boxes, self._edited_view = [], None

    def _start_proposal(self) -> None:
        self.cancel_rescoring()
        self._proposals.clear()
        if self._proposer.original is not None:
            self._remember_proposal()
            annotation = self._session.annotation
            if len(annotation.rejected) or not annotation.objects.is_box.all():
                self._timer.start()

    def _remember_proposal(self) -> None:
        if self._session.proposal is not None:
            self._proposals[self._session.document.revision] = self._session.proposal
        while len(self._proposals) > _RETAINED_REVISION_COUNT:
            self._proposals.popitem(last=False)

    def _handle_edit(self, is_new: bool) -> None:
        self.cancel_rescoring()
        if is_new:
            self._track_worked_area()
        if self._proposer.original is None:
            return
        remembered = self._proposals.get(self._session.document.revision)
        if remembered is not None:
            self._session.restore_proposal(remembered)
            return
        if not is_new:
            self._session.restore_proposal(self._proposer.original)
        self._remember_proposal()
        if not self._session.annotation.is_finished:
            self._timer.start()

    def _track_worked_area(self) -> None:
        """A magnified view that the user edited in and then left counts as worked through."""
        viewport, (width, height) = self._canvas.viewport, self._canvas.image_size
        if self._edited_view and not mask_points_in_boxes(np.array([viewport.center]), [self._edited_view])[0]:
            self._worked_boxes.append(self._edited_view)
            self._edited_view = None
        x1, y1, x2, y2 = viewport.box
        if self._edited_view is None and (x2 - x1) * (y2 - y1) < width * height / 2:
            self._edited_view = viewport.box

    def _get_cursor_boxes(self) -> list[Box]:
        if self._canvas.cursor_point is None:
            return []
        x, y = self._canvas.cursor_point
        radius = _CURSOR_RADIUS_IN_SIDES * self._session.get_object_side()
        return [(x - radius, y - radius, x + radius, y + radius)]

    def _start_rescoring(self) -> None:
        original, current, annotation = self._proposer.original, self._session.proposal, self._session.annotation
        protected_boxes = [*self._worked_boxes, *self._get_cursor_boxes()]
        if original is None or current is None:
            return

        def rescore_candidates() -> Proposal:
            from ....inference.rescoring import rescore_proposal

            return rescore_proposal(original, annotation, current=current, protected_boxes=protected_boxes)

        self._executor.submit(rescore_candidates, self._show_result)

    def _show_result(self, rescored: Proposal) -> None:
        current = self._session.proposal
        if current is None:
            return
        # The cursor may have moved since the request, and the user may have selected points.
        is_kept = mask_points_in_boxes(current.points, self._get_cursor_boxes())
        is_kept |= np.isin(current.points @ (1, 1j), self._session.selection.proposed.centers @ (1, 1j))
        self._session.update_proposed()
        before = self._session.proposed.centers @ (1, 1j)
        self._session.set_proposal(
            replace(
                rescored,
                scores=np.where(is_kept, current.scores, rescored.scores),
                label_indices=np.where(is_kept, current.label_indices, rescored.label_indices),
            )
        )
        self._remember_proposal()
        after = self._session.proposed.centers @ (1, 1j)
        appeared, disappeared = np.setdiff1d(after, before), np.setdiff1d(before, after)
        if len(appeared) or len(disappeared):
            self.rescored.emit(*(np.column_stack([points.real, points.imag]) for points in (appeared, disappeared)))
