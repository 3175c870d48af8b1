"""Adding, renaming, merging and removing the labels of the directory."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QObject, Signal
from PySide6.QtWidgets import QWidget

from ....annotation import edits
from ....annotation.dataset import ImageRecord
from ....annotation.history import EditHistory, StepResult
from ....annotation.labels import LabelSet, normalize_label
from ....annotation.objects import DEFAULT_LABEL
from ..tasks import BackgroundTask
from ..widgets.dialogs import ask_text
from .session import EditorSession


class LabelController(QObject):
    rewrite_started = Signal()
    """Annotation files are about to be rewritten, so the current image must be closed."""
    rewrite_ended = Signal(str)
    """A sentence on the outcome."""

    def __init__(self, session: EditorSession, dialog_parent: QWidget) -> None:
        super().__init__()
        self._state = session.state
        self._session = session
        self._dialog_parent = dialog_parent
        self.history = EditHistory()
        self.rename_record: ImageRecord | None = None
        """The image in which Ctrl+Z reaches back into `history`."""
        self._task = BackgroundTask("labels", finishes_queued=True)
        session.state.replaced.connect(self.history.clear)
        session.edited.connect(self._ask_first_label)

    def add_label(self) -> None:
        ask_text(self._dialog_parent, "Add Label", "Name of the label:", self._activate_new_label)

    def rename_label(self, old_name: str) -> None:
        prompt = f"New name of “{old_name}” in every image. The name of another label merges the two:"
        ask_text(
            self._dialog_parent, "Rename Label", prompt, lambda name: self._rename_everywhere(old_name, name), old_name
        )

    def remove_label(self) -> None:
        """Remove the active label from the list, unless an image has objects of it."""
        label = self._session.active_label
        counts = [summary.counts for record, summary in self._state.summaries.items() if record != self._session.record]
        if any(count.get(label) for count in (self._session.counts, *counts)):
            self._session.message_posted.emit(f"Delete, relabel or merge the objects labelled “{label}” first.")
        else:
            self._state.update_project(
                lambda project: replace(project, labels=tuple(other for other in project.labels if other != label))
            )

    def undo_rename(self) -> None:
        if self.history.undo_description:
            self._rewrite_files(self.history.undo, "Undone: ")

    def redo_rename(self) -> None:
        if self.history.redo_description:
            self._rewrite_files(self.history.redo, "Done: ")

    @property
    def _is_unnamed(self) -> bool:
        """Whether nothing in the directory says what is being counted."""
        return self._session.labels == (DEFAULT_LABEL,) and not self._session.project.labels

    def _list_labels(self, *labels: str) -> None:
        self._state.update_project(lambda project: replace(project, labels=tuple(LabelSet((*project.labels, *labels)))))

    def _activate_new_label(self, name: str) -> None:
        session = self._session
        is_placeholder = self._is_unnamed and not any(session.counts.values())
        name = LabelSet(session.labels).get_spelling(name)
        self._list_labels(*(() if is_placeholder else session.labels), name)
        session.activate_label(name)

    def _ask_first_label(self, is_new_edit: bool) -> None:
        session, record = self._session, self._session.record
        if not (is_new_edit and self._is_unnamed and session.count_drawn_boxes(DEFAULT_LABEL)):
            return
        if any(summary.total_count for other, summary in self._state.summaries.items() if other != record):
            return

        def name_label(name: str) -> None:
            session.set_snapshot(None)
            session.apply_edit(edits.rename_label(session.annotation, DEFAULT_LABEL, normalize_label(name)), merge=True)
            self._list_labels(name)
            session.activate_label(LabelSet(session.labels).get_spelling(name))

        prompt = "What are you counting? For example: tomato"
        ask_text(self._dialog_parent, "Label", prompt, name_label, on_cancel=lambda: self._list_labels(DEFAULT_LABEL))

    def _rename_everywhere(self, old_name: str, new_name: str) -> None:
        index = self._state.index
        if index is not None and normalize_label(new_name) != old_name:
            self._rewrite_files(lambda: self.history.rename_label(index, old_name, new_name), "Done: ")

    def _rewrite_files(self, run_step: Callable[[], StepResult | None], prefix: str) -> None:
        index, store = self._state.index, self._state.store
        if index is None or self._task.is_running:
            return

        def run_on_current_files() -> StepResult:
            store.flush()
            result = run_step() or StepResult("")
            index.refresh(result.records)
            return result

        def announce_result(result: StepResult) -> None:
            self._state.announce_step(result)
            has_failed = result.errors and not (result.records or result.project)
            self.rewrite_ended.emit("No label was changed." if has_failed else f"{prefix}{result.description}.")

        self.rename_record = self._session.record
        self.rewrite_started.emit()
        self._task.submit(run_on_current_files, announce_result, self.rewrite_ended.emit)
