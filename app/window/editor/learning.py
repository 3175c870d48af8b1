"""Applies the learner after each edit, in the background, except where the user works."""

from dataclasses import replace

import numpy as np
from PySide6.QtCore import QObject

from ....annotation.edits import remove_unconfirmed_objects
from ....annotation.model import Annotation
from ....annotation.objects import make_square_boxes
from ....annotation.regions import mask_points_in_boxes
from ..canvas.viewport import Box
from ..tasks import BackgroundTask, WindowTimer
from .editor_canvas import EditorCanvas
from .session import EditorSession
from .snapshot import Snapshot, find_changes

_CURSOR_RADIUS_IN_SIDES = 1.5


def _update_snapshot(snapshot: Snapshot, annotation: Annotation, boxes: list[Box], threshold: float) -> Snapshot:
    """Return `snapshot` as learned from `annotation`. The candidates in `boxes` keep their scores from now on."""
    assert snapshot.result is not None
    current, learned = snapshot.proposal, snapshot.result.update(remove_unconfirmed_objects(annotation)).proposal
    assert learned is not None
    is_frozen = mask_points_in_boxes(current.points, boxes)
    if snapshot.is_frozen is not None:
        is_frozen |= snapshot.is_frozen
    proposal = replace(
        learned,
        scores=np.where(is_frozen, current.scores, learned.scores),
        label_indices=np.where(is_frozen, current.label_indices, learned.label_indices),
    )
    baseline = current if snapshot.baseline is None else snapshot.baseline
    changes = find_changes(annotation, *(replace(version, threshold=threshold) for version in (baseline, proposal)))
    return replace(snapshot, proposal=proposal, is_frozen=is_frozen, baseline=baseline, changes=changes)


class LearningController(QObject):
    def __init__(self, session: EditorSession, canvas: EditorCanvas) -> None:
        super().__init__()
        self._session = session
        self._canvas = canvas
        self._worked_boxes: list[Box] = []
        """Areas that the next update freezes."""
        self._edited_view: Box | None = None
        self._task = BackgroundTask("learning")
        self._timer = WindowTimer(self, 25, self._start_update)
        session.image_opened.connect(self._start_image)
        session.edited.connect(self._handle_edit)
        session.snapshot_outdated.connect(self._schedule_update)

    @property
    def is_running(self) -> bool:
        return self._task.is_running or self._timer.isActive()

    def _cancel_update(self) -> None:
        self._timer.stop()
        self._task.cancel()

    def _schedule_update(self) -> None:
        self._task.cancel()
        self._timer.start()

    def _start_image(self) -> None:
        self._cancel_update()
        self._worked_boxes = []
        self._edited_view = None

    def _handle_edit(self, is_new: bool) -> None:
        """A magnified view that the user edited in and then left counts as worked through."""
        self._cancel_update()
        if not is_new or self._session.snapshot is None:
            return
        self._worked_boxes += self._get_cursor_boxes()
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

    def _start_update(self) -> None:
        session = self._session
        snapshot, annotation, proposal = session.snapshot, session.annotation, session.proposal
        if snapshot is None or snapshot.result is None or proposal is None or annotation.is_finished:
            return
        boxes = [*self._worked_boxes, *self._get_cursor_boxes()]
        self._task.submit(
            lambda: _update_snapshot(snapshot, annotation, boxes, proposal.threshold),
            lambda updated: self._show_update(snapshot, updated),
        )

    def _show_update(self, source: Snapshot, updated: Snapshot) -> None:
        # The cursor may have moved onto a point that would change, or the user may have selected one.
        selected = make_square_boxes(self._session.selection.proposed.centers, 1.0).tolist()
        boxes = [*self._get_cursor_boxes(), *map(tuple, selected)]
        changes = updated.changes
        changed_points = np.concatenate([changes.added, changes.removed, changes.relabelled])
        assert updated.is_frozen is not None
        unfrozen_points = updated.proposal.points[~updated.is_frozen]
        is_conflict = all(mask_points_in_boxes(points, boxes).any() for points in (changed_points, unfrozen_points))
        if is_conflict or source is not self._session.snapshot:
            self._worked_boxes += boxes if is_conflict else []
            self._start_update()
        else:
            self._worked_boxes = []
            self._session.set_snapshot(updated)
