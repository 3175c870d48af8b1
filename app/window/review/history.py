"""Every change that the workspace makes to a file, with undo and redo."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from PySide6.QtCore import QObject, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.errors import MaskCountError
from ....annotation.model import Annotation
from ....annotation.project import Project, apply_project_change
from ....inference.review.changes import Edit, FileChange, StaleFileError, edit_annotation_file, revert_change
from .state import ReviewState

_MAX_STEP_COUNT = 500


@dataclass(frozen=True)
class _Step:
    description: str
    file_changes: tuple[FileChange, ...] = ()
    projects: tuple[Project, Project] | None = None
    """Before and after."""


class ReviewHistory(QObject):
    changed = Signal()
    record_reverted = Signal(object)

    def __init__(self, state: ReviewState) -> None:
        super().__init__()
        self._state, self._context = state, state.context
        self.undo_steps: list[_Step] = []
        self.redo_steps: list[_Step] = []
        state.cleared.connect(self._clear)

    def edit_annotations(
        self, description: str, edits: Sequence[tuple[ImageRecord, Edit]], expected: Annotation | None = None
    ) -> bool:
        """Apply `edits` as one undo step and return whether all succeeded. See `edit_annotation_file`."""
        self._context.flush_edits()
        changes, errors = [], []
        for record, edit in edits:
            try:
                changes.append(edit_annotation_file(record, edit, expected=expected, project=self._state.project))
            except MaskCountError as error:
                errors.append(error)
        if changes:
            self._push_step(_Step(description, tuple(changes)))
        self._announce_changes([record for record, _ in edits], errors)
        return not errors

    def change_project(self, description: str, old: Project, new: Project) -> bool:
        try:
            project = apply_project_change(old, new)
        except MaskCountError as error:
            self._state.refresh()
            self._state.error_reported.emit(f"Not saved: {error}")
            return False
        self._push_step(_Step(description, projects=(old, new)))
        self._state.set_project(project)
        return True

    def undo(self) -> None:
        self._revert_step(self.undo_steps, self.redo_steps, "Undone")

    def redo(self) -> None:
        self._revert_step(self.redo_steps, self.undo_steps, "Redone")

    def _revert_step(self, source: list[_Step], target: list[_Step], verb: str) -> None:
        if not source:
            return
        self._context.flush_edits()
        step = source.pop()
        inverse, errors = _Step(step.description), []
        deferred: list[FileChange] = []
        for change in reversed(step.file_changes):
            try:
                inverse = replace(inverse, file_changes=(*inverse.file_changes, revert_change(change)))
            except MaskCountError as error:
                errors.append(error)
                # A lock or a write failure can pass, so the change stays revertible. A newer edit is permanent.
                if not isinstance(error, StaleFileError):
                    deferred.insert(0, change)
        if deferred:
            source.append(_Step(step.description, tuple(deferred)))
        if step.projects:
            inverse = replace(inverse, projects=step.projects[::-1])
            try:
                self._state.set_project(apply_project_change(*step.projects[::-1]))
            except MaskCountError as error:
                inverse, errors = _Step(step.description), [error]
        if inverse.file_changes or inverse.projects:
            target.append(inverse)
            self._context.post_message(f"{verb}: {step.description}")
        self.changed.emit()
        self._announce_changes([change.record for change in step.file_changes], errors)
        if inverse.file_changes:
            self.record_reverted.emit(inverse.file_changes[-1].record)

    def _announce_changes(self, records: Sequence[ImageRecord], errors: Sequence[MaskCountError]) -> None:
        for record in dict.fromkeys(records):
            self._context.reload_annotation(record)
        if errors:
            others = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
            self._state.error_reported.emit(f"Not changed: {errors[0]}{others}")

    def _push_step(self, step: _Step) -> None:
        self.undo_steps, self.redo_steps = [*self.undo_steps, step][-_MAX_STEP_COUNT:], []
        self._context.post_message(step.description)
        self.changed.emit()

    def _clear(self) -> None:
        self.undo_steps, self.redo_steps = [], []
        self.changed.emit()
