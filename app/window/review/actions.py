"""The workspace's changes to files, each a step of the directory's history with a message in the status bar."""

from collections.abc import Callable, Mapping

from PySide6.QtCore import QObject, Signal

from ....annotation.dataset import ImageRecord
from ....annotation.history import StepResult
from ....annotation.model import Annotation
from ....annotation.project import Project
from ....annotation.store import Edit
from ..context import WindowContext


class ReviewActions(QObject):
    record_reverted = Signal(object)

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self.context = context
        self.state = context.directory_state

    def edit_annotations(
        self,
        description: str,
        edits: Mapping[ImageRecord, Edit],
        expected: Mapping[ImageRecord, Annotation] | None = None,
    ) -> bool:
        """Return whether all `edits` succeeded."""
        return self._report_result(self.state.edit_annotations(edits, description, expected))

    def change_project(self, description: str, old: Project, new: Project) -> bool:
        return self._report_result(self.state.announce_step(self.state.history.change_project(description, old, new)))

    def undo(self) -> None:
        self._revert_step(self.state.history.undo, "Undone: ")

    def redo(self) -> None:
        self._revert_step(self.state.history.redo, "Redone: ")

    def _revert_step(self, revert: Callable[[], StepResult | None], prefix: str) -> None:
        self.state.flush_edits()
        if result := revert():
            self._report_result(self.state.announce_step(result), prefix)
            if result.records:
                self.record_reverted.emit(result.records[-1])

    def _report_result(self, result: StepResult, prefix: str = "") -> bool:
        if not result.errors:
            self.context.post_message(prefix + result.description)
        return not result.errors
