"""The status of the displayed image, and the actions that change it."""

from collections.abc import Callable

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QInputDialog, QWidget

from ....annotation.model import Annotation, Status, StatusEvent
from ....inference.review import workflow
from ....inference.review.changes import Edit
from ..theme import STATUS_TITLES, create_label
from .history import ReviewHistory
from .image_view import ImageView
from .state import ReviewState
from .widgets import ENTER_KEYS, KeyButton, create_column, create_row, format_time

_EXCLUSION_REASONS = ("Out of focus", "Too dark or too bright", "Duplicate", "Wrong subject")
_MAX_EVENT_COUNT = 6


def describe_event(event: StatusEvent, annotation: Annotation) -> str:
    text = f"{STATUS_TITLES[event.status]} by {event.author}, {format_time(event.time)}"
    if event.status is Status.APPROVED:
        text = f"{event.reason.capitalize() or 'Approved'}: {event.author}, {format_time(event.time)}"
        return text if event.shapes_hash == annotation.shapes_hash else f"{text} (edited since)"
    return f"{text}: {event.reason:.200}" if event.reason else text


class VerdictPanel(QWidget):
    verdict_recorded = Signal()

    def __init__(self, state: ReviewState, history: ReviewHistory, view: ImageView) -> None:
        super().__init__()
        self._state, self._history, self._view = state, history, view
        self.status_label = create_label(role="heading", is_wrapped=True)
        self._counts_label = create_label(is_wrapped=True)
        self.events_label = create_label(role="muted", is_wrapped=True)
        self.approve_button = KeyButton("Approve", self._approve, *ENTER_KEYS, is_primary=True)
        self._rework_button = KeyButton("Rework…", self._request_rework, "R")
        self._exclude_button = KeyButton("Exclude…", self._toggle_exclusion, "X")
        buttons = create_row(self._rework_button, self._exclude_button)
        self.setLayout(
            create_column(self.approve_button, buttons, self.status_label, self._counts_label, self.events_label)
        )
        view.annotation_changed.connect(self._update_labels)
        state.project_changed.connect(self._update_labels)
        self._update_labels()

    def block_approval(self) -> None:
        """Keep a repeated key from approving the same image's second round, until the view changes."""
        self.approve_button.setEnabled(False)

    def _update_labels(self) -> None:
        annotation, round_count = self._view.annotation, self._state.project.review_round_count
        self.setEnabled(annotation is not None)
        if annotation is None:
            if self._view.record is None:
                for label in (self.status_label, self._counts_label, self.events_label):
                    label.clear()
            return
        next_round = workflow.get_next_round(annotation, round_count)
        self.approve_button.setEnabled(next_round is not None)
        self.approve_button.set_title(
            f"Approve round {next_round} of 2" if next_round and round_count > 1 else "Approve"
        )
        self._rework_button.setEnabled(annotation.status not in (Status.NEW, Status.EXCLUDED))
        self._exclude_button.set_title("Include" if annotation.status is Status.EXCLUDED else "Exclude…")
        note = ": not ready for review" if annotation.status in (Status.NEW, Status.DRAFT) else ""
        self.status_label.setText(STATUS_TITLES[annotation.status] + note)
        counts = [f"{count:,} {label:.60}" for label, count in list(annotation.counts.items())[:10]]
        self._counts_label.setText(", ".join(counts) or "No objects")
        events = [event for event in reversed(annotation.events) if event.author][:_MAX_EVENT_COUNT]
        self.events_label.setText("\n".join(describe_event(event, annotation) for event in events))

    def _record_verdict(self, verb: str, create_edit: Callable[[], Edit | None]) -> None:
        # The view can change while `create_edit` shows a dialog.
        record, annotation = self._view.record, self._view.annotation
        if record and annotation and (edit := create_edit()):
            description = f"{verb} {record.image_path.name}"
            if self._history.edit_annotations(description, [(record, edit)], annotation):
                self.verdict_recorded.emit()

    def _approve(self) -> None:
        round_count = self._state.project.review_round_count
        self._record_verdict(
            "Approved", lambda: lambda annotation: workflow.approve_annotation(annotation, round_count)
        )

    def _request_rework(self) -> None:
        def create_edit() -> Edit | None:
            reason, is_accepted = QInputDialog.getText(self, "Request rework", "What should the annotator change?")
            return (lambda annotation: workflow.request_rework(annotation, reason)) if is_accepted else None

        self._record_verdict("Requested rework of", create_edit)

    def _toggle_exclusion(self) -> None:
        def create_edit() -> Edit | None:
            reason, is_accepted = QInputDialog.getItem(self, "Exclude image", "Reason:", _EXCLUSION_REASONS)
            return (lambda annotation: workflow.exclude_annotation(annotation, reason)) if is_accepted else None

        if self._view.annotation and self._view.annotation.status is Status.EXCLUDED:
            self._record_verdict("Included", lambda: workflow.restore_annotation)
        else:
            self._record_verdict("Excluded", create_edit)
